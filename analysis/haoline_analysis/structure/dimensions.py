"""Recognise what each input dimension stands for, and give it a size from the scenario."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from haoline_analysis.base import text
from haoline_analysis.base.errors import HaolineError, nearest
from haoline_analysis.base.notes import About, Note
from haoline_analysis.graph import FLOAT_BITS, Axis, Dim, Port, Shape
from haoline_analysis.scenario import Scenario

DEFAULTS = {Axis.BATCH: 1, Axis.SEQUENCE: 128, Axis.PAST: 0, Axis.HEIGHT: 224, Axis.WIDTH: 224, Axis.OTHER: 1}
AUDIO_SAMPLES = 16_000  # one second of speech
FLAGS = {
    Axis.BATCH: "--batch-size",
    Axis.SEQUENCE: "--sequence",
    Axis.PAST: "--past",
    Axis.HEIGHT: "--resolution",
    Axis.WIDTH: "--resolution",
}

_NAMED = [
    (re.compile(r"total|past.*\+|\+.*past"), Axis.TOTAL),
    (re.compile(r"past|cache|^kv_"), Axis.PAST),
    (re.compile(r"batch|^(n|b|bs)$"), Axis.BATCH),
    (re.compile(r"height|^h$|_h$|^rows$"), Axis.HEIGHT),
    (re.compile(r"width|^w$|_w$|^cols$"), Axis.WIDTH),
    (re.compile(r"seq|len|token|time|frame|sample|step|phoneme|^[tls]$"), Axis.SEQUENCE),
    (re.compile(r"channel|^c$"), Axis.OTHER),
]
_CACHE_INPUT = re.compile(r"past|(key|value|kv)_?cache", re.I)
_STATE_INPUT = re.compile(r"state$|^[hc][0n]?$", re.I)
_AUDIO_INPUT = re.compile(r"audio|wav|input_values|pcm", re.I)


class Slot(NamedTuple):
    """One dynamic dimension of one input."""

    port: str
    position: int
    axis: Axis
    symbol: str  # slots that share it have one size
    default: int
    limits: tuple[int, int] | None


class Binding(NamedTuple):
    """Concrete input shapes, the size that each axis took, and which of those were assumed."""

    shapes: Mapping[str, Shape]
    sizes: Mapping[Axis, int]
    notes: Sequence[Note]


def _is_image(port: Port) -> bool:
    return port.dims is not None and len(port.dims) in (4, 5) and not _CACHE_INPUT.search(port.name)


def _spatial(dims: Sequence[int | Dim]) -> tuple[int, int]:
    """Positions of height and width."""
    last = dims[-1]
    second = dims[1]
    few_last = isinstance(last, int) and last <= 4
    few_second = isinstance(second, int) and second <= 4
    open_middle = isinstance(last, int) and isinstance(dims[-3], Dim) and isinstance(dims[-2], Dim)
    end = len(dims) - 1 if (few_last and not few_second) or open_middle else len(dims)
    return end - 2, end - 1


def _by_position(port: Port, dims: Sequence[int | Dim], position: int, has_cache: bool) -> Axis:
    if _CACHE_INPUT.search(port.name) and len(dims) >= 3:
        return Axis.PAST if position >= len(dims) - 2 else Axis.BATCH
    if position == 0 or (_STATE_INPUT.search(port.name) and len(dims) == 3 and isinstance(dims[0], int)):
        return Axis.BATCH
    if "mask" in port.name.lower():
        return Axis.TOTAL if has_cache and position == len(dims) - 1 else Axis.SEQUENCE
    if _is_image(port):
        height, width = _spatial(dims)
        return {height: Axis.HEIGHT, width: Axis.WIDTH}.get(position, Axis.OTHER)
    first_open = next(index for index, dim in enumerate(dims) if index and isinstance(dim, Dim))
    return Axis.SEQUENCE if position == first_open else Axis.OTHER


def _slots(inputs: Sequence[Port]) -> Iterator[Slot]:
    has_cache = any(_CACHE_INPUT.search(port.name) for port in inputs)
    seen: dict[str, Axis] = {}
    for port in inputs:
        for position, dim in enumerate(port.dims or ()):
            if not isinstance(dim, Dim):
                continue
            named = next((axis for pattern, axis in _NAMED if pattern.search(dim.name.lower())), None)
            axis = seen.get(dim.name) or named or _by_position(port, port.dims or (), position, has_cache)
            if axis is Axis.PAST and "encoder" in f"{port.name} {dim.name}".lower():
                axis = Axis.SEQUENCE  # a cross-attention cache does not grow
            if dim.name:
                seen[dim.name] = axis
            audio = axis is Axis.SEQUENCE and port.dtype in FLOAT_BITS and _AUDIO_INPUT.search(port.name)
            usual = AUDIO_SAMPLES if audio else DEFAULTS.get(axis, 0)
            default = usual if dim.default is None else dim.default
            yield Slot(port.name, position, axis, dim.name or f"{port.name}[{position}]", default, dim.limits)


def _fixed(inputs: Sequence[Port]) -> dict[Axis, int]:
    """Sizes that the first input with any shape bakes in."""
    port = next((port for port in inputs if port.dims and len(port.dims) > 1), None)
    if port is None or port.dims is None:
        return {}
    positions = {Axis.BATCH: 0}
    if _is_image(port):
        positions[Axis.HEIGHT], positions[Axis.WIDTH] = _spatial(port.dims)
    elif len(port.dims) == 2 and port.dtype in ("int32", "int64"):
        positions[Axis.SEQUENCE] = 1
    return {axis: size for axis, position in positions.items() if isinstance(size := port.dims[position], int)}


class Dimensions:
    """The dynamic and fixed dimensions of a model's inputs."""

    def __init__(self, inputs: Sequence[Port]) -> None:
        self.inputs = {port.name: port for port in inputs}
        self.slots = list(_slots(inputs))
        self.dynamic = {slot.axis for slot in self.slots}
        self.fixed = {axis: size for axis, size in _fixed(inputs).items() if axis not in self.dynamic}

    def limits(self, axis: Axis) -> tuple[int, int] | None:
        return next((slot.limits for slot in self.slots if slot.axis is axis and slot.limits), None)

    def resized(self, scenario: Scenario, changes: Mapping[Axis, int]) -> Scenario:
        """Return the scenario with some axes changed, in its explicit shapes too."""
        before = self.bind(scenario).sizes
        sizes = {**before, **changes}
        if Axis.TOTAL in self.dynamic and changes.keys() & {Axis.SEQUENCE, Axis.PAST}:
            changes = {**changes, Axis.TOTAL: sizes.get(Axis.PAST, 0) + sizes.get(Axis.SEQUENCE, self._new_tokens())}
        shapes = {name: list(dims) for name, dims in scenario.shapes.items()}
        for slot in self.slots:
            if slot.port in shapes and slot.axis in changes:
                shapes[slot.port][slot.position] = changes[slot.axis]
        resolution = scenario.resolution
        if changes.keys() & {Axis.HEIGHT, Axis.WIDTH}:
            resolution = (sizes[Axis.HEIGHT], sizes[Axis.WIDTH])
        return replace(
            scenario,
            batch_size=changes.get(Axis.BATCH, scenario.batch_size),
            sequence=changes.get(Axis.SEQUENCE, scenario.sequence),
            past=changes.get(Axis.PAST, scenario.past),
            resolution=resolution,
            shapes=shapes,
        )

    def is_image(self) -> bool:
        """Tell whether a resolution can be chosen."""
        sides = {Axis.HEIGHT, Axis.WIDTH}
        return bool(sides & self.dynamic) and sides <= self.dynamic | self.fixed.keys()

    def at_height(self, native: Mapping[Axis, int], height: int, multiple: int = 32) -> dict[Axis, int]:
        """Size an image to this height, with the native aspect ratio as nearly as whole multiples allow."""
        width = max(multiple, round(native[Axis.WIDTH] * height / native[Axis.HEIGHT] / multiple) * multiple)
        wanted = {Axis.HEIGHT: height, Axis.WIDTH: native[Axis.WIDTH] if height == native[Axis.HEIGHT] else width}
        return {axis: size for axis, size in wanted.items() if axis in self.dynamic}

    def admits(self, sizes: Mapping[Axis, int]) -> bool:
        return all((span := self.limits(axis)) is None or span[0] <= size <= span[1] for axis, size in sizes.items())

    def bind(self, scenario: Scenario) -> Binding:
        asked = self._asked(scenario)
        by_symbol, sizes = self._from_shapes(scenario.shapes, asked)
        assumed: dict[Axis | str, Note] = {}
        # Totals go last, since they are the sum of two other axes.
        for slot in sorted(self.slots, key=lambda slot: slot.axis is Axis.TOTAL):
            if slot.symbol in by_symbol:
                pass
            elif slot.axis is Axis.TOTAL:
                by_symbol[slot.symbol] = sizes.get(Axis.PAST, 0) + sizes.get(Axis.SEQUENCE, self._new_tokens())
            elif slot.axis is Axis.OTHER:
                by_symbol[slot.symbol] = slot.default
                assumed[slot.symbol] = Note(
                    About.SIZES, f"Dimension {slot.symbol} is taken as {slot.default} (set it with --shape)."
                )
            else:
                if slot.axis not in sizes:
                    sizes[slot.axis] = slot.default
                    assumed[slot.axis] = Note(
                        About.SIZES,
                        f"{slot.axis.title()} is dynamic and taken as {slot.default} (set it with {FLAGS[slot.axis]}).",
                    )
                by_symbol[slot.symbol] = self._in_proportion(slot, sizes[slot.axis])
            if slot.limits and not slot.limits[0] <= by_symbol[slot.symbol] <= slot.limits[1]:
                raise HaolineError(
                    f"Dimension {slot.position} of {slot.port} takes sizes {slot.limits[0]} to {slot.limits[1]}, "
                    f"not {by_symbol[slot.symbol]}. Choose one in that range, or rebuild the model."
                )
        open_sizes = {(slot.port, slot.position): by_symbol[slot.symbol] for slot in self.slots}
        shapes = {name: tuple(dims) for name, dims in scenario.shapes.items()}
        for name, port in self.inputs.items():
            if name not in shapes and port.dims is not None:
                shapes[name] = tuple(d if isinstance(d, int) else open_sizes[name, i] for i, d in enumerate(port.dims))
            elif name not in shapes:
                assumed[name] = Note(
                    About.SIZES, f"Input {name} declares no shape, so what follows it is unknown (give --shape)."
                )
        return Binding(shapes, self.fixed | sizes, tuple(assumed.values()))

    def _in_proportion(self, slot: Slot, size: int) -> int:
        """An engine's inputs each have a range, such as an image and a map of half its size. The first one leads."""
        first = next(other for other in self.slots if other.axis is slot.axis)
        if not (slot.limits and first.limits and first.default):
            return size
        if slot.default == first.default:
            return size
        low, high = slot.limits
        return min(max(round(size * slot.default / first.default), low), high)

    def _new_tokens(self) -> int:
        return self.fixed.get(Axis.SEQUENCE, DEFAULTS[Axis.SEQUENCE])

    def _asked(self, scenario: Scenario) -> dict[Axis, int]:
        height, width = scenario.resolution or (None, None)
        given = (scenario.batch_size, scenario.sequence, scenario.past, height, width)
        asked = {axis: size for axis, size in zip(FLAGS, given, strict=True) if size is not None}
        for axis, size in asked.items():
            if axis in self.fixed and size != self.fixed[axis]:
                raise HaolineError(
                    f"The model fixes its {axis} at {self.fixed[axis]}, so it cannot be {size}. "
                    f"Drop {FLAGS[axis]}, or export the model with a dynamic {axis}."
                )
            if not self.inputs:
                raise HaolineError(
                    f"The file shows no inputs, so {FLAGS[axis]} cannot apply. "
                    "Drop it; or add --trace, or export the model as ONNX, to get its data flow."
                )
            if axis not in self.fixed and axis not in self.dynamic:
                raise HaolineError(
                    f"No input has a {axis} dimension ({self._declared()}). Drop {FLAGS[axis]}, or use --shape."
                )
        return asked

    def _from_shapes(
        self, shapes: Mapping[str, Sequence[int]], asked: Mapping[Axis, int]
    ) -> tuple[dict[str, int], dict[Axis, int]]:
        """The symbols and axes that explicit shapes settle, for the other inputs to follow."""
        for name, dims in shapes.items():
            self._check_shape(name, dims)
        by_symbol: dict[str, int] = {}
        sizes = dict(asked)
        for slot in self.slots:
            if slot.port not in shapes:
                continue
            size = shapes[slot.port][slot.position]
            if asked.get(slot.axis, size) != size:
                raise HaolineError(
                    f"--shape gives {slot.port} a {slot.axis} of {size}, but {FLAGS[slot.axis]} says "
                    f"{asked[slot.axis]}. Drop one of them."
                )
            by_symbol.setdefault(slot.symbol, size)
            if slot.axis is not Axis.OTHER:
                sizes.setdefault(slot.axis, size)
        return by_symbol, sizes

    def _check_shape(self, name: str, dims: Sequence[int]) -> None:
        if name not in self.inputs:
            guess = nearest(name, self.inputs)
            remedy = f"Did you mean {guess}?" if guess else f"Its inputs are: {self._declared()}."
            raise HaolineError(f"The model has no input named {name}. {remedy}")
        port = self.inputs[name]
        if port.dims is not None and (
            len(dims) != len(port.dims)
            or any(isinstance(want, int) and want != got for want, got in zip(port.dims, dims, strict=True))
        ):
            raise HaolineError(
                f"Input {name} is declared {text.shape(port.declared)}, which {text.shape(dims)} does not match. "
                "Keep its rank and fixed sizes."
            )

    def _declared(self) -> str:
        return text.listing([f"{port.name} {text.shape(port.declared)}" for port in self.inputs.values()], 4) or "none"
