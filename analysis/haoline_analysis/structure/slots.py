"""Recognise what each input dimension stands for."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from haoline_analysis.graph import FLOAT_BITS, Axis, Dim, Port

DEFAULTS = {Axis.BATCH: 1, Axis.SEQUENCE: 128, Axis.PAST: 0, Axis.HEIGHT: 224, Axis.WIDTH: 224, Axis.OTHER: 1}
AUDIO_SAMPLES = 16_000  # one second of speech

_NAMED = [
    (re.compile(r"total|past.*\+|\+.*past"), Axis.TOTAL),
    (re.compile(r"past|cache|^kv_"), Axis.PAST),
    (re.compile(r"batch|^(n|b|bs)$"), Axis.BATCH),
    (re.compile(r"height|^h$|_h$|^rows$"), Axis.HEIGHT),
    (re.compile(r"width|^w$|_w$|^cols$"), Axis.WIDTH),
    (re.compile(r"seq|len|token|time|frame|sample|step|phoneme|^[tls]$"), Axis.SEQUENCE),
    (re.compile(r"channel|^c$|(feature|feat|hidden|embed|embedding)_(size|dim)$|^(n|num)_(mel|feat)"), Axis.OTHER),
]
# Names that an exporter made up say nothing about which sizes differ.
_MADE_UP = re.compile(r"^$|^unk_|^[sdu]\d+$|dynamic_axes|dynamicdimension|dim_?\d+$")
_CACHE_INPUT = re.compile(r"past|(key|value|kv)_?cache", re.I)
_STATE_INPUT = re.compile(r"state$|^[hc][0n]?$", re.I)
_AUDIO_INPUT = re.compile(r"audio|wav|input_values|pcm", re.I)
_COMPANION_INPUT = re.compile(r"mask|position|type_ids|segment|past|cache", re.I)  # as long as another input
_COUNT_INPUT = re.compile(r"len(gth)?s?$", re.I)  # one number for each sample
_MOST_COLOURS = 4


class Slot(NamedTuple):
    """One dimension of one input, whose size can be chosen."""

    port: str
    position: int
    axis: Axis
    symbol: str  # slots that share it have one size
    default: int
    limits: tuple[int, int] | None
    is_suggested: bool = False  # the default is the file's own
    is_settled: bool = False  # the weights take no other size than the default
    is_lifted: bool = False  # the file fixes it, and a rebuild may change it


def _is_image(port: Port) -> bool:
    return port.dims is not None and len(port.dims) in (4, 5) and not _CACHE_INPUT.search(port.name)


def _spatial(dims: Sequence[int | Dim]) -> tuple[int, int]:
    """Positions of height and width."""
    last = dims[-1]
    second = dims[1]
    few_last = isinstance(last, int) and last <= _MOST_COLOURS
    few_second = isinstance(second, int) and second <= _MOST_COLOURS
    open_middle = isinstance(last, int) and isinstance(dims[-3], Dim) and isinstance(dims[-2], Dim)
    end = len(dims) - 1 if (few_last and not few_second) or open_middle else len(dims)
    return end - 2, end - 1


def _by_name(dim: Dim) -> Axis | None:
    return next((axis for pattern, axis in _NAMED if pattern.search(dim.name.lower())), None)


def _by_position(port: Port, dims: Sequence[int | Dim], position: int, has_cache: bool) -> Axis:
    if isinstance(dims[position], int):
        return Axis.OTHER
    if _CACHE_INPUT.search(port.name) and len(dims) >= 3:
        return Axis.PAST if position >= len(dims) - 2 else Axis.BATCH
    if position == 0 or (_STATE_INPUT.search(port.name) and len(dims) == 3 and isinstance(dims[0], int)):
        return Axis.BATCH
    if "mask" in port.name.lower():
        return Axis.TOTAL if has_cache and position == len(dims) - 1 else Axis.SEQUENCE
    if _is_image(port):
        height, width = _spatial(dims)
        return {height: Axis.HEIGHT, width: Axis.WIDTH}.get(position, Axis.OTHER)
    lengths = [n for n, dim in enumerate(dims) if n and isinstance(dim, Dim) and _by_name(dim) is not Axis.OTHER]
    return Axis.SEQUENCE if position == lengths[0] else Axis.OTHER


def _symbol(port: Port, position: int, dim: Dim) -> str:
    return dim.name or f"{port.name}[{position}]"


def _features_filled(port: Port, settled: Mapping[str, int]) -> list[int | Dim]:
    """A size that the weights settle is a count of features, unless it is an image's side or tokens' number."""
    dims = list(port.dims or ())
    for position, dim in enumerate(dims):
        if isinstance(dim, Dim) and (size := settled.get(_symbol(port, position, dim))):
            is_side = _is_image(port) and size > _MOST_COLOURS
            if len(dims) > 2 and not is_side:
                dims[position] = size
    return dims


def _declared_slots(inputs: Sequence[Port], settled: Mapping[str, int]) -> Iterator[Slot]:
    has_cache = any(_CACHE_INPUT.search(port.name) for port in inputs)
    seen: dict[str, Axis] = {}
    for port in inputs:
        dims = _features_filled(port, settled)
        for position, dim in enumerate(port.dims or ()):
            if not isinstance(dim, Dim):
                continue
            axis = seen.get(dim.name) or _by_name(dim) or _by_position(port, dims, position, has_cache)
            if axis in (Axis.PAST, Axis.TOTAL) and "encoder" in f"{port.name} {dim.name}".lower():
                axis = Axis.SEQUENCE  # what cross-attention reads does not grow
            if dim.name:
                seen[dim.name] = axis
            symbol = _symbol(port, position, dim)
            default = settled.get(symbol, dim.default)
            if default is None:
                is_audio = axis is Axis.SEQUENCE and port.dtype in FLOAT_BITS and _AUDIO_INPUT.search(port.name)
                default = AUDIO_SAMPLES if is_audio else DEFAULTS.get(axis, 0)
            is_suggested = dim.default not in (None, DEFAULTS.get(axis))
            yield Slot(port.name, position, axis, symbol, default, dim.limits, is_suggested, symbol in settled)


def _is_encoder(slot: Slot) -> bool:
    return "encoder" in slot.port.lower()


def open_slots(inputs: Sequence[Port], settled: Mapping[str, int], tied: Collection[str]) -> list[Slot]:
    """List the dimensions that the file leaves open.

    One length is the sequence. Any with another name is a length of its own, unless its symbol is among `tied`.
    """
    slots = list(_declared_slots(inputs, settled))
    lengths = [slot for slot in slots if slot.axis is Axis.SEQUENCE]
    if not lengths:
        return slots
    leaders = [slot for slot in lengths if not _COMPANION_INPUT.search(slot.port)]
    own = [slot for slot in leaders if not _is_encoder(slot)] or lengths
    main = next((slot for slot in own if slot.symbol == "sequence"), own[0])
    encoder = next((slot for slot in (*leaders, *lengths) if _is_encoder(slot)), main)
    led = {slot.symbol for slot in leaders}

    def owner(slot: Slot) -> Slot:
        if slot.symbol not in led:
            return encoder if _is_encoder(slot) else main
        is_unnamed = slot.symbol == f"{slot.port}[{slot.position}]" or _MADE_UP.search(slot.symbol.lower())
        return main if is_unnamed and not _is_encoder(slot) else slot

    def separated(slot: Slot) -> Slot:
        leader = owner(slot)
        if leader.symbol == main.symbol or leader.symbol in tied:
            return slot
        return slot._replace(axis=Axis.LENGTH, symbol=leader.symbol, default=leader.default)

    return [separated(slot) if slot.axis is Axis.SEQUENCE else slot for slot in slots]


def _fixed_positions(port: Port) -> dict[Axis, int]:
    dims = port.dims or ()
    positions = {Axis.BATCH: 0}
    if _is_image(port):
        positions[Axis.HEIGHT], positions[Axis.WIDTH] = _spatial(dims)
    elif len(dims) == 2 and (port.dtype in ("int32", "int64") or "mask" in port.name.lower()):
        positions[Axis.SEQUENCE] = 1
    return positions


def fixed_sizes(inputs: Sequence[Port]) -> dict[Axis, int]:
    """Give the sizes that the first input with any shape bakes in."""
    port = next((port for port in inputs if port.dims and len(port.dims) > 1), None)
    if port is None or port.dims is None:
        return {}
    positions = _fixed_positions(port)
    return {axis: size for axis, position in positions.items() if isinstance(size := port.dims[position], int)}


def lifted_slots(inputs: Sequence[Port], fixed: Mapping[Axis, int]) -> Iterator[Slot]:
    """List every place where an input has one of the `fixed` sizes."""
    for port in inputs:
        dims = port.dims or ()
        if not dims or (len(dims) == 1 and not _COUNT_INPUT.search(port.name)):
            continue
        positions = _fixed_positions(port)
        if dims[0] != fixed.get(Axis.BATCH) and fixed.get(Axis.BATCH) in dims[:-1]:
            positions = {Axis.BATCH: dims.index(fixed[Axis.BATCH])}  # a state or a cache, with its layers first
        for axis, position in positions.items():
            if dims[position] == fixed.get(axis):
                yield Slot(port.name, position, axis, f"{port.name}[{position}]", fixed[axis], None, is_lifted=True)
