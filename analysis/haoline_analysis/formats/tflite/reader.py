"""A TFLite flatbuffer, which stores every tensor's shape."""

from __future__ import annotations

import math
import mmap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tflite

from haoline_analysis.base import limits, text
from haoline_analysis.base.notes import About, Note
from haoline_analysis.formats.builder import Builder, Size, Sizes, scalar_in
from haoline_analysis.formats.options import Options
from haoline_analysis.formats.tflite import edgetpu, ops
from haoline_analysis.graph import ABSENT, FLOAT_BITS, NO_FACTS, Dim, Function, Graph, Kind, Location, NodeFacts

_DTYPES = {0: "fp32", 1: "fp16", 2: "int32", 3: "uint8", 4: "int64", 5: "string", 6: "bool", 7: "int16", 8: "complex64"}
_DTYPES |= {9: "int8", 10: "fp64", 17: "int4", 18: "bf16"}
_SCALAR_BYTES = 8


def _vector(item: Any, field: str) -> list[int]:
    length = getattr(item, f"{field}Length")()
    limits.check_count(length, "tensors")
    return [int(getattr(item, field)(position)) for position in range(length)]


def _scalar(dtype: str | None, buffer: Any) -> float | None:
    if buffer.DataLength() > _SCALAR_BYTES:
        return None
    return scalar_in(dtype, bytes(_vector(buffer, "Data")))


def read(path: Path, options: Options) -> Graph:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        model = tflite.Model.GetRootAs(data, 0)
        reader = _FlatbufferReader(model, path, len(data))
        others = model.SubgraphsLength() - 1
    builder = reader.builder
    verdicts = edgetpu.predict(builder)
    builder.nodes[:] = [
        replace(n, attributes={**n.attributes, "Edge TPU": v}) for n, v in zip(builder.nodes, verdicts, strict=True)
    ]
    notes = [Note(About.FILE, f"Only the first of {others + 1} subgraphs is counted.")] if others > 0 else []
    rules = [edgetpu.Prediction(verdicts, edgetpu.read_log(options.compiler_log) if options.compiler_log else None)]
    return builder.graph(path, "tflite", "TFLite", reader.outputs, notes=notes + reader.notes, rules=rules)


class _FlatbufferReader:
    def __init__(self, model: Any, path: Path, file_bytes: int) -> None:
        self.path = path
        self.model = model
        self.graph = model.Subgraphs(0)
        self.builder = Builder()
        self.file_bytes = file_bytes
        self.notes: list[Note] = []
        self._stored_sizes: dict[str, int] = {}
        self._tensors: dict[object, int] = {-1: ABSENT}
        for index in _vector(self.graph, "Inputs"):
            name, dtype, shape, signature = self._described(index)
            labels = ["batch", *(f"{name}[{axis}]" for axis in range(1, len(shape)))]
            dims = [
                size if open_ >= 0 else Dim(labels[n], size)
                for n, (size, open_) in enumerate(zip(shape, signature, strict=True))
            ]
            self._stored_sizes |= {dim.name: dim.default or 1 for dim in dims if isinstance(dim, Dim)}
            self._tensors[index] = self.builder.input(name, dtype, dims)
        if self._stored_sizes.keys() - {"batch"}:
            self.notes.append(
                Note(About.SIZES, "Apart from the batch, shapes are known only at the sizes that the file stores.")
            )
        limits.check_count(self.graph.OperatorsLength())
        for position in range(self.graph.OperatorsLength()):
            self._operator(self.graph.Operators(position))
        self.outputs = {
            self.builder.names[tensor]: tensor for tensor in map(self._tensor, _vector(self.graph, "Outputs"))
        }

    def _described(self, index: int) -> tuple[str, str | None, list[int], list[int]]:
        if not 0 <= index < self.graph.TensorsLength():
            raise IndexError("an op names a tensor that does not exist")
        tensor = self.graph.Tensors(index)
        limits.check_rank(tensor.ShapeLength())
        shape = _vector(tensor, "Shape")
        return (
            text.clean(tensor.Name() or b""),
            _DTYPES.get(tensor.Type()),
            shape,
            _vector(tensor, "ShapeSignature") or shape,
        )

    def _size(self, stored: int, axis: int) -> Size:
        """An open first size grows with the batch."""

        def size(sizes: Sizes) -> int | None:
            unchanged = all(sizes.get(name) == value for name, value in self._stored_sizes.items() if name != "batch")
            scale = 1 if axis else sizes.get("batch", 1) / self._stored_sizes.get("batch", 1)
            return (
                round(stored * scale)
                if unchanged
                and (not axis or len(self._stored_sizes) > 1 or sizes.get("batch") == self._stored_sizes.get("batch"))
                else None
            )

        return size

    def _tensor(self, index: int) -> int:
        if index not in self._tensors:
            name, dtype, shape, signature = self._described(index)
            number = self.graph.Tensors(index).Buffer()
            buffer = self.model.Buffers(number)
            if buffer.Offset() > 1 and buffer.Offset() + buffer.Size() > self.file_bytes:
                raise EOFError("it ends inside its weights")
            if buffer.DataLength() or buffer.Offset() > 1:
                key = ("buffer", number, tuple(shape))  # tensors can share one
                if key not in self._tensors:
                    learned = math.prod(shape) > 1 and (dtype in FLOAT_BITS or dtype in ("int8", "uint8", "int4"))
                    self._tensors[key] = self.builder.weight(
                        name, dtype, tuple(shape), learned, scalar=_scalar(dtype, buffer)
                    )
                    # The bindings give a vector's contents but not its position.
                    offset = buffer._tab.Vector(buffer._tab.Offset(4)) if buffer.DataLength() else buffer.Offset()
                    location = Location(self.path, offset, tuple(shape), len(shape) == 4 and shape[0] == 1)
                    weights = self.builder.weights
                    weights[self._tensors[key]] = replace(weights[self._tensors[key]], location=location)
                self._tensors[index] = self._tensors[key]
            else:
                dims = [
                    size if open_ >= 0 else self._size(size, n)
                    for n, (size, open_) in enumerate(zip(shape, signature, strict=True))
                ]
                self._tensors[index] = self.builder.tensor(name, dtype, dims)
        return self._tensors[index]

    def _operator(self, operator: Any) -> None:
        code = self.model.OperatorCodes(operator.OpcodeIndex())
        builder = self.builder
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        op = text.clean(code.CustomCode() or b"") or ops.NAMES.get(number, f"BUILTIN_{number}")
        kind = ops.kind_of(op)
        inputs, outputs = ([self._tensor(index) for index in _vector(operator, side)] for side in ("Inputs", "Outputs"))
        settings = ops.settings_of(op, operator)
        roles = {"x": 2, "weight": 1, "bias": 3} if kind is Kind.DECONV else {"x": 0, "weight": 1, "bias": 2}
        if kind in (Kind.CONV, Kind.DECONV, Kind.MATMUL, Kind.RECURRENT):
            for tensor in inputs[1:]:  # integer biases and lone ones are parameters too
                if tensor in builder.weights:
                    builder.weights[tensor] = replace(
                        builder.weights[tensor], parameters=math.prod(builder.weights[tensor].shape)
                    )
        function = ops.FUNCTIONS.get(op, Function.OTHER)
        if function is Function.DATA_SIZED:
            for tensor in outputs:
                self._forget_open_sizes(tensor)
        # Ops have no names. An output is named after the ops that were fused into it.
        name = builder.names[outputs[0]].partition(";")[0] if outputs else op
        builder.node(
            name,
            op,
            kind,
            inputs,
            outputs,
            scope=tuple(name.split("/")[:-1])[:32],
            function=function,
            roles=roles,
            facts=replace(self._facts(op, kind, inputs, settings), activation=ops.fused_activation(op, operator)),
            attributes={field: str(value) for field, value in settings.items()},
        )

    def _forget_open_sizes(self, tensor: int) -> None:
        known = self.builder.declared[tensor]
        shape = tuple(size if isinstance(size, int) else None for size in known.shape or ())
        self.builder.declared[tensor] = known._replace(shape=shape)

    def _facts(self, op: str, kind: Kind, inputs: Sequence[int], settings: dict[str, int]) -> NodeFacts:
        shapes = [None if tensor == ABSENT else self.builder.declared[tensor].shape for tensor in inputs]
        if kind in (Kind.CONV, Kind.DECONV):
            return NodeFacts(channel_axis=-1, groups=ops.groups_of(op, *shapes[:2]))
        if op == "SQUARE":
            return NodeFacts(scalar=2)
        if op == "FULLY_CONNECTED" and shapes[1] and isinstance(shapes[1][-1], int):
            return NodeFacts(inner=shapes[1][-1])
        if kind is Kind.RECURRENT:
            stored = [n for n, tensor in enumerate(inputs) if tensor in self.builder.weights]
            return NodeFacts(matrices=tuple(n for n in stored if len(shapes[n] or ()) == 2))
        if "FilterHeight" in settings:
            return NodeFacts(pool_window=settings["FilterHeight"] * settings["FilterWidth"])
        if kind is Kind.OPAQUE:
            return NodeFacts(hidden_weights=True)
        return NodeFacts(inner_axis=-2) if settings.get("AdjX") else NO_FACTS
