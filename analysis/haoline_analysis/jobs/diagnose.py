"""From the files that a user names to a Diagnosis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from haoline_analysis import api, formats
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.bench.result import Benchmark
from haoline_analysis.exports import outline
from haoline_analysis.formats import traces
from haoline_analysis.hardware.telemetry import summarise
from haoline_analysis.model import Model
from haoline_analysis.report import Measured, Profiled, Report
from haoline_analysis.scenario import Scenario
from haoline_analysis.traces.attribution import input_shapes
from haoline_analysis.traces.diagnosis import Diagnosis, diagnose, no_trace, traced_device
from haoline_analysis.traces.observation import Observation
from haoline_analysis.traces.trace import Trace


def as_traced(report: Report, trace: Trace) -> tuple[Report, bool]:
    """At the sizes and on the device that the trace records, unless others were chosen; and if the device is known."""
    scenario, model = report.scenario, report.model
    if not (scenario.shapes or scenario.batch_size or scenario.sequence or scenario.resolution or scenario.past):
        aliases = dict(zip(model.original.dimensions.inputs, model.dimensions.inputs, strict=True))
        shapes = {aliases[name]: shape for name, shape in input_shapes(trace, model.original).items()}
        scenario = replace(scenario, shapes=shapes)
    if scenario.hardware is None and (device := traced_device(trace)):
        scenario = replace(scenario, hardware=device.id)
    knows_device = bool(scenario.hardware or (model.graph.engine and model.graph.engine.compute_capability))
    return report if scenario == report.scenario else api.reanalyze(report, scenario), knows_device


def with_evidence(report: Report, path: Path, found: Diagnosis | None, result: Benchmark | None = None) -> Report:
    """`path` is the trace that was diagnosed."""
    measured = None
    if found and found.unit == "layer":
        measured = replace(formats.read_profile(path, report.model.original.graph), path=found.path)
    elif found and (times := found.attribution.node_ms) is not None:
        loose = [o for o in found.attribution.operators if o.node is None and o.time_ms]
        total_ms = sum(operator.time_ms for operator in found.attribution.operators)
        measured = Measured(found.path, times, total_ms, found.inferences, len(loose))
    profiled = Profiled(found, result, report.binding.shapes)
    return api.reanalyze(replace(report, measured=measured, profiled=profiled), report.scenario)


def with_trace(report: Report, path: Path) -> Report:
    trace = traces.read_trace(path)
    report, knows_device = as_traced(report, trace)
    return with_evidence(report, path, diagnose(Observation(trace), report, None, knows_device))


def study(
    path: Path,
    model: Model | None,
    scenario: Scenario,
    inferences: int | None = None,
    step: str | None = None,
    telemetry: Path | None = None,
    columns: Sequence[str] = (),
) -> Diagnosis:
    """`path` is a trace, or a sensor log by itself."""
    samples = traces.read_samples(telemetry, columns) if telemetry else None
    trace = traces.read(path, () if telemetry else columns)
    if not isinstance(trace, Trace):
        if telemetry or model or inferences or step:
            raise HaolineError(f"{path} is a sensor log, not a trace. Name the trace first, and this as --telemetry.")
        samples, trace = trace, no_trace(path)
    seen, sensors = Observation(trace, inferences, step), summarise(samples) if samples else None
    if model is None:
        return diagnose(seen, telemetry=sensors)
    if seen.unit == "layer" and model.graph.engine:
        formats.read_profile(path, model.graph)  # refuses the profile of another engine
    report, knows_device = as_traced(api.analyze(model, scenario), trace)
    found = diagnose(seen, report, sensors, knows_device)
    setting = outline.scenario_line(report)
    taken = setting if knows_device else setting.partition(" · ")[2]
    note = f"The model is taken as: {taken}. The scenario flags change that."
    return replace(found, notes=[*found.notes, note])
