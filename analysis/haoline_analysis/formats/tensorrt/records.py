"""Find the tensors, layers, layer parameters and optimization profile in an engine's body.

Each part is cross-checked alone. One that fails is returned as unread, never guessed.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from haoline_analysis.formats.tensorrt import stream
from haoline_analysis.formats.tensorrt.layers import Binding, Layer, Tensor
from haoline_analysis.formats.tensorrt.stream import BYTE, CLOSE, I32, OPEN, U32, U64, Buffer, String, pattern
from haoline_analysis.graph import Shape

_DTYPES = dict(enumerate(["fp32", "fp16", "int8", "int32", "bool", "uint8", "fp8", "bf16", "int64", "int4", "fp4"]))

_TENSOR = pattern(OPEN, BYTE, b".", OPEN, I32, b"(.{4})", BYTE, b".")
_AFTER_STRIDES = pattern(I32, b".{4}", CLOSE)
_BINDING = pattern(OPEN, I32, b".{4}", OPEN, I32, rb"([\x00\x01])\x00{3}", U32, b"(.{4})")
_LAYER_END = pattern(OPEN, I32, rb"..\x00\x80")
_LIST = pattern(U64, rb"(.{8})\x01\x80", OPEN, rb"\1")
_LIST_BYTES = 26
_EMPTY_LIST = b"\x08\x80\x01\x00" + bytes(8)  # only its count
_PROFILE = pattern(rb"\x01\x80", OPEN, rb"\x03\x00{7}")
_PORT_TAIL = 16  # the flags and closers between one port and whatever follows it
_SECOND_PROFILE = " [profile "


class Body:
    def __init__(self, data: Buffer, start: int, end: int) -> None:
        self._data, self._end = data, end
        self._strings: list[String] = []
        self._tables: list[tuple[int, int]] = []
        for at, length in stream.char_arrays(data, start, end):
            if string := stream.string_at(data, at, length):
                self._strings.append(string)
            else:
                self._tables.append((at, length))
        self.name = self._strings[0].text if self._strings else ""
        self.profiles: list[list[tuple[Shape, Shape, Shape]]] = []  # each input's min, opt and max
        self._dtypes: dict[str, str | None] = {}
        self._bindings: dict[int, Binding] = {}
        for string in self._strings:
            self._tensor(string)

    def _tensor(self, string: String) -> None:
        data = self._data
        head = _TENSOR.match(data, string.end)
        strides = head and stream.integers(data, head.end(), 16)
        gap = strides and _AFTER_STRIDES.match(data, strides[1])
        dims = gap and stream.dims(data, gap.end())
        if not head or not dims:
            return
        dtype = self._dtypes[string.text] = _DTYPES.get(stream.i32(head[1]))
        if (binding := _BINDING.match(data, dims[1])) and _SECOND_PROFILE not in string.text:
            self._bindings[stream.i32(binding[2])] = Binding(Tensor(string.text, dtype, dims[0]), binding[1] == b"\0")

    def read(self) -> tuple[list[Binding], list[Layer] | None, bool]:
        """The bindings, the layers of the first profile, and whether the layers have their parameters."""
        layers = self._layers()
        table = self._parameters(len(layers)) if layers else None
        bindings = [self._bindings[index] for index in sorted(self._bindings)]
        if layers and table:
            layers = [replace(x, fields={**x.fields, **own}) for x, own in zip(layers, table[0], strict=True)]
        if layers and _SECOND_PROFILE not in layers[0].name:
            layers = [layer for layer in layers if not self._in_later_profile(layer)]
        after = table[1] if table else self._strings[-1].end if self._strings else self._end
        return self._with_profile(bindings, after), layers, table is not None

    @staticmethod
    def _in_later_profile(layer: Layer) -> bool:
        return any(_SECOND_PROFILE in name for name in (layer.name, *(t.name for t in (*layer.inputs, *layer.outputs))))

    def _layers(self) -> list[Layer] | None:
        layers, strings = [], self._strings
        for position, string in enumerate(strings):
            if not position or not _LAYER_END.match(self._data, string.end):
                continue
            has_metadata = strings[position - 1].end == string.start
            at = position - has_metadata
            outputs = self._ports(at, strings[at].start)
            inputs = outputs and self._ports(at - len(outputs[0]), outputs[1])
            if not outputs or not inputs:
                return None
            fields = {"Metadata": string.text} if has_metadata else {}
            layers.append(Layer(strings[at].text, inputs[0], outputs[0], fields))
        return layers or None

    def _ports(self, before: int, end: int) -> tuple[list[Tensor], int] | None:
        """The list of ports that ends at a position, read backwards, and where it starts."""
        data, ports = self._data, list[Tensor]()
        while True:
            head = _LIST.match(data, max(end - _LIST_BYTES, 0))
            if head and stream.u64(head[1], 0) == len(ports):
                return ports, head.start()
            if not ports and data[end - len(_EMPTY_LIST) : end] == _EMPTY_LIST:
                return ports, end - len(_EMPTY_LIST)
            before -= 1
            if before < 0:
                return None
            string = self._strings[before]
            origin = stream.dims(data, string.end)
            extent = origin and stream.dims(data, origin[1])
            if not extent or not 0 <= end - extent[1] <= _PORT_TAIL:
                return None
            ports.insert(0, Tensor(string.text, self._dtypes.get(string.text), extent[0]))
            end = string.start

    def _parameters(self, count: int) -> tuple[list[dict[str, Any]], int] | None:
        """A table of characters, cut into one slice a layer by the offsets that follow it."""
        for at, length in reversed(self._tables):
            found = stream.integers(self._data, at + length, count + 1)
            if not found or not length:
                continue
            offsets = found[0]
            if len(offsets) == count + 1 and offsets[0] == 0 and offsets[-1] == length:
                return [_fields(self._data[at + a : at + b]) for a, b in pairwise(offsets)], found[1]
        return None

    def _with_profile(self, bindings: Sequence[Binding], start: int) -> list[Binding]:
        """Inputs have three dims records, in binding order; outputs have none that parse."""
        triples: list[tuple[Shape, Shape, Shape]] = []
        for found in _PROFILE.finditer(self._data, start, min(self._end, start + (1 << 20))):
            low = stream.dims(self._data, found.end())
            best = low and stream.dims(self._data, low[1])
            high = best and stream.dims(self._data, best[1])
            if low and best and high:
                triples.append((low[0], best[0], high[0]))
        inputs = [binding for binding in bindings if binding.is_input]
        if len(triples) < len(inputs) or not all(map(_admits, inputs, triples)):
            return list(bindings)
        groups = [triples[at : at + len(inputs)] for at in range(0, len(triples), len(inputs) or 1)]
        self.profiles = [group for group in groups if len(group) == len(inputs) and all(map(_admits, inputs, group))]
        remaining = iter(triples)
        return [replace(binding, profile=next(remaining)) if binding.is_input else binding for binding in bindings]


def _admits(binding: Binding, profile: tuple[Shape, Shape, Shape]) -> bool:
    dims = binding.tensor.dims or ()
    return all(len(shape) == len(dims) for shape in profile) and all(
        0 <= low <= best <= high and (dim < 0 or low == dim == high)
        for dim, low, best, high in zip(dims, *profile, strict=True)
    )


def _fields(raw: bytes) -> dict[str, Any]:
    words = raw.decode("utf-8", "replace").split("\0")
    return {key: _parsed(value) for key, value in zip(words[::2], words[1::2], strict=False)}


def _parsed(value: str) -> Any:
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value
