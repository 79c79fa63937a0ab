"""Attach what was measured to a report."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from haoline_analysis import formats
from haoline_analysis.api.analysis import reanalyze
from haoline_analysis.api.logged_gpu import ran_where_built, unlisted_gpu
from haoline_analysis.bench.result import Benchmark
from haoline_analysis.formats import traces
from haoline_analysis.graph import Graph, Shape
from haoline_analysis.hardware.built_for import built_for
from haoline_analysis.model import Model
from haoline_analysis.report import Measured, Profiled, Report
from haoline_analysis.scenario import Scenario
from haoline_analysis.traces.attribution import input_shapes
from haoline_analysis.traces.diagnosis import Diagnosis, diagnose, traced_device
from haoline_analysis.traces.observation import Observation
from haoline_analysis.traces.trace import Trace, of_log
from haoline_analysis.traces.trtexec import matching
from haoline_analysis.traces.trtexec.run import Run


def as_traced(report: Report, trace: Trace) -> tuple[Report, bool]:
    """Move to the sizes and the device that a trace records, unless others were chosen; say if the device is known."""
    scenario = report.scenario
    model = report.model
    engine = model.graph.engine
    if not (scenario.shapes or scenario.batch_size or scenario.sequence or scenario.resolution or scenario.past):
        scenario = replace(scenario, shapes=_traced_shapes(trace, model))
    if scenario.hardware is None and not ran_where_built(trace.log, engine) and (device := traced_device(trace)):
        scenario = replace(scenario, hardware=device.id)
    if trace.log and engine is None:
        scenario = _as_built(scenario, trace.log.run)
    knows_device = bool(scenario.hardware or (engine and engine.compute_capability))
    if logged := scenario.hardware is None and unlisted_gpu(trace.log, engine):
        knows_device = built_for(logged) is not None
    if logged or scenario != report.scenario:
        report = reanalyze(report, scenario, trace.log)
    return report, knows_device


def _traced_shapes(trace: Trace, model: Model) -> dict[str, Shape]:
    """Under the names that the report shows."""
    if trace.log:
        shapes: Mapping[str, Shape] = matching.input_shapes(trace.log.run, model.original.graph)
    else:
        shapes = input_shapes(trace, model.original)
    return {model.input_aliases[name]: shape for name, shape in shapes.items()}


def _as_built(scenario: Scenario, run: Run) -> Scenario:
    """A source model is estimated as the engine that the log measured: under TensorRT, in its narrowest type."""
    allowed = (run.precision or "").lower().split("+")
    precision = next((name for name in ("int8", "fp16", "bf16") if name in allowed), None)
    return replace(scenario, runtime=scenario.runtime or "tensorrt", precision=scenario.precision or precision)


def with_evidence(report: Report, path: Path, found: Diagnosis | None, result: Benchmark | None = None) -> Report:
    """Add a diagnosis, a benchmark or both. `path` is the trace that was diagnosed."""
    measured = _node_times(report, path, found) if found else None
    return _with(report, measured, Profiled(found, result, report.binding.shapes))


def _node_times(report: Report, path: Path, found: Diagnosis) -> Measured | None:
    if found.unit == "layer":
        return replace(formats.read_profile(path, report.model.original.graph), path=found.path)
    if (times := found.attribution.node_ms) is None:
        return None
    operators = found.attribution.operators
    loose = [operator for operator in operators if operator.node is None and operator.time_ms]
    return Measured(found.path, times, sum(operator.time_ms for operator in operators), found.inferences, len(loose))


def _with(report: Report, measured: Measured | None, profiled: Profiled) -> Report:
    return reanalyze(replace(report, measured=measured, profiled=profiled), report.scenario)


def with_trace(report: Report, path: Path) -> Report:
    """Add the trace or trtexec log that --profile names."""
    trace = of_model(traces.read_trace(path), report.model)
    report, knows_device = as_traced(report, trace)
    found = diagnose(Observation(trace), report, None, knows_device)
    if trace.log:
        measured = _logged_layers(trace.log.run, found.path, report.model.original.graph)
    else:
        measured = _node_times(report, path, found)
    # Where the user chose other sizes than the trace records, it is stale from the start.
    shapes = {**report.binding.shapes, **_traced_shapes(trace, report.model)}
    return _with(report, measured, Profiled(found, None, shapes, is_the_model=path == report.model.original.graph.path))


def _logged_layers(run: Run, path: Path, graph: Graph) -> Measured | None:
    if graph.engine is None or not run.layer_times:
        return None
    measured = matching.measure_layers(path, run.layer_times, run.profiled_inferences, graph)
    return measured if measured.unmatched < len(run.layer_times) else None


def of_model(trace: Trace, model: Model) -> Trace:
    """Turn a trtexec log to the run that is of this model, with what is left in doubt."""
    graph = model.original.graph
    if trace.log is None or trace.path == graph.path:
        return trace
    log = matching.for_model(trace.path, trace.log, graph)
    log = replace(log, doubts=list(matching.doubts(log.run, graph)))
    return replace(of_log(trace.path, log), notes=list(matching.caveats(log.run, graph, model.is_redacted)))
