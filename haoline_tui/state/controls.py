"""The sliders: what each shows, and the scenario that moving it gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from haoline_analysis import HaolineError, Report, Scenario
from haoline_analysis.base import releases
from haoline_analysis.graph import Axis
from haoline_analysis.hardware.catalog import devices
from haoline_analysis.hardware.choice import choose_device
from haoline_analysis.hardware.device import Device
from haoline_analysis.hardware.tensorrt import choose_tensorrt, reads_in_tensorrt
from haoline_analysis.scenario import PRECISIONS, RUNTIMES, parse_resolution

_AS_SAVED = "file"
_STOPS = {
    Axis.BATCH: [2**power for power in range(11)],
    Axis.SEQUENCE: [1, 8, 16, 32, 64, 128, 256, 384, 512, *(2**power for power in range(10, 18))],
    Axis.PAST: [0, *(2**power for power in range(7, 18))],
    Axis.HEIGHT: [32, 64, 96, 128, 160, 192, 224, 256, 320, 384, 448, 512, 640, 768, 1024, 1280, 1536, 2048],
}


@dataclass(frozen=True)
class Control:
    name: str
    key: str  # steps forward; in upper case, back. Empty where the row of sliders is the only way
    stops: Sequence[str]
    position: int
    choose: Callable[[str], Scenario]  # from one of the stops, or from a value typed in
    is_scale: bool = False  # ordered, so drawn as a track, and it does not wrap around
    fixed: str = ""  # why it cannot move

    @property
    def value(self) -> str:
        return self.stops[self.position]

    def stepped(self, steps: int) -> str:
        target = self.position + steps
        return self.stops[max(0, min(target, len(self.stops) - 1)) if self.is_scale else target % len(self.stops)]


class Controls:
    """`scenario` is the one asked for last, which runs ahead of the report on the screen."""

    def __init__(self, report: Report) -> None:
        self.dimensions = report.model.dimensions
        self.is_engine = report.model.graph.engine is not None
        self.scenario = report.scenario
        self._first = report
        # The starting device may be detected or come from a file, so it is chosen again by the same words.
        self._hardware: dict[str, str | None] = {name: name for name in devices()}
        self._hardware[report.estimate.device.id] = report.scenario.hardware

    def adopt(self, report: Report) -> None:
        self.scenario = report.scenario
        self._hardware[report.estimate.device.id] = report.scenario.hardware

    def on_device(self, device: Device | str) -> Scenario:
        name = device if isinstance(device, str) else device.id
        if name not in self._hardware:
            found = choose_device(name, None)[0].id
            self._hardware.setdefault(found, name)
            name = found
        return replace(self.scenario, hardware=self._hardware[name])

    def all(self) -> list[Control]:
        scenario = self.scenario
        sizes = self.dimensions.bind(scenario).sizes
        names = list(self._hardware)
        position = list(self._hardware.values()).index(scenario.hardware)
        found = [Control("Device", "d", names, position, self.on_device), self._precision(), self._runtime()]
        for name, key, axis in (("Batch", "b", Axis.BATCH), ("Sequence", "t", Axis.SEQUENCE), ("Past", "o", Axis.PAST)):
            if axis in sizes:
                found.append(self._length(name, key, axis, sizes[axis]))
        if Axis.HEIGHT in sizes and Axis.WIDTH in sizes:
            found.append(self._resolution(sizes))
        if reads_in_tensorrt(self._first.model.graph) and (self.is_engine or scenario.runtime == "tensorrt"):
            found.append(self._tensorrt())
        return found

    def _tensorrt(self) -> Control:
        engine = self._first.model.graph.engine
        start = choose_tensorrt(self._first.scenario, self._first.settings, engine)
        current = choose_tensorrt(self.scenario, self._first.settings, engine)
        versions = sorted({*releases.KNOWN, start.numbers, current.numbers})

        def choose(value: str) -> Scenario:
            # The starting version may be an engine's own, from before any that can be named.
            return replace(self.scenario, tensorrt=self._first.scenario.tensorrt if value == str(start) else value)

        return Control("TensorRT", "", list(map(releases.spelled, versions)), versions.index(current.numbers), choose)

    def _built_in(self, name: str, key: str, value: str) -> Control:
        return Control(
            name,
            key,
            [value],
            0,
            lambda _: self.scenario,
            fixed=f"An engine's {name.lower()} is fixed when it is built.",
        )

    def _precision(self) -> Control:
        if self.is_engine:
            shares = self._first.estimate.flops_by_type()
            return self._built_in(
                "Precision", "p", "+".join(sorted(shares, key=lambda n: -shares[n])[:2]) or "as built"
            )
        stops = [_AS_SAVED, *PRECISIONS]

        def choose(value: str) -> Scenario:
            return replace(self.scenario, precision=None if value.lower() == _AS_SAVED else value.lower())

        return Control("Precision", "p", stops, stops.index(self.scenario.precision or _AS_SAVED), choose)

    def _runtime(self) -> Control:
        if self.is_engine:
            return self._built_in("Runtime", "r", "tensorrt")
        position = RUNTIMES.index(self.scenario.runtime or "eager")
        return Control("Runtime", "r", RUNTIMES, position, lambda value: replace(self.scenario, runtime=value.lower()))

    def _sizes(self, axis: Axis, current: int) -> list[int]:
        own = {current, self._first.binding.sizes[axis], *(self.dimensions.limits(axis) or ())}
        return sorted(size for size in own.union(_STOPS[axis]) if self.dimensions.admits({axis: size}))

    def _length(self, name: str, key: str, axis: Axis, current: int) -> Control:
        def choose(value: str) -> Scenario:
            if not (digits := value.replace(",", "")).isdecimal():
                raise HaolineError(f"{name} takes a whole number, not {value!r}.")
            return self.dimensions.resized(self.scenario, {axis: int(digits[:20])})

        if axis not in self.dimensions.dynamic:
            return Control(name, key, [f"{current:,}"], 0, choose, fixed=_fixed_by_model(name))
        stops = self._sizes(axis, current)
        return Control(name, key, [f"{size:,}" for size in stops], stops.index(current), choose, is_scale=True)

    def _resolution(self, sizes: Mapping[Axis, int]) -> Control:
        def choose(value: str) -> Scenario:
            height, width = parse_resolution(value)
            return self.dimensions.resized(self.scenario, {Axis.HEIGHT: height, Axis.WIDTH: width})

        current = (sizes[Axis.HEIGHT], sizes[Axis.WIDTH])
        native = self._first.binding.sizes
        if not self.dimensions.is_image():
            return Control(
                "Resolution", "z", ["{}×{}".format(*current)], 0, choose, fixed=_fixed_by_model("Resolution")
            )
        scaled = [
            {**sizes, **self.dimensions.at_height(native, h)} for h in {*_STOPS[Axis.HEIGHT], native[Axis.HEIGHT]}
        ]
        stops = sorted({current, *((s[Axis.HEIGHT], s[Axis.WIDTH]) for s in scaled if self.dimensions.admits(s))})
        return Control("Resolution", "z", [f"{h}×{w}" for h, w in stops], stops.index(current), choose, is_scale=True)


def _fixed_by_model(name: str) -> str:
    return f"The model fixes its {name.lower()}. Export it with that dimension dynamic to vary it."
