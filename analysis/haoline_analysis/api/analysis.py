"""Put a report together from a model, a scenario and what is known about them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from haoline_analysis.api.logged_gpu import unlisted_gpu
from haoline_analysis.base import text
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.base.notes import About, Note
from haoline_analysis.config.settings import Settings
from haoline_analysis.config.triage import Triage
from haoline_analysis.costs.compute import Costs
from haoline_analysis.costs.footprint import footprint
from haoline_analysis.hardware import catalog, scaling
from haoline_analysis.hardware.choice import choose_device, choose_logged
from haoline_analysis.hardware.device import Device
from haoline_analysis.hardware.estimate import Estimate, estimate
from haoline_analysis.hardware.runtimes import choose_runtime
from haoline_analysis.hardware.serving.choice import check_serving
from haoline_analysis.hardware.tensorrt import choose_tensorrt, reads_in_tensorrt
from haoline_analysis.model import Model
from haoline_analysis.report import Measured, Profiled, Report
from haoline_analysis.risks import find_risks
from haoline_analysis.risks.custom import Rule
from haoline_analysis.scenario import GGUF_MIXES, Scenario
from haoline_analysis.structure.dimensions import Binding

if TYPE_CHECKING:
    from haoline_analysis.traces.trtexec.run import Log

_LEAST_PROFILED = 0.8  # of the FLOPs, for layer times to stand for the whole model


def first_report(model: Model, scenario: Scenario, settings: Settings, rules: Sequence[Rule], triage: Triage) -> Report:
    """Analyse a model that has not been measured."""
    _check_tensorrt(model, scenario)
    if scenario.quantization and scenario.precision:
        raise HaolineError("--quantization and --precision both say how the weights are stored. Drop one of them.")
    return _report(model, scenario, settings, rules, triage, None, None)


def reanalyze(report: Report, scenario: Scenario, log: Log | None = None) -> Report:
    """Analyse the same model, evidence and settings under another scenario. `log` is one not yet attached."""
    if report.measured and report.profiled and report.anchor is None:
        report = _anchored(report, report.measured, report.profiled)
    evidence = (report.measured, report.profiled, log or _log(report))
    return _report(report.model, scenario, report.settings, report.rules, report.triage, *evidence)


def _log(report: Report) -> Log | None:
    return report.profiled.diagnosis.log if report.profiled and report.profiled.diagnosis else None


def _anchored(report: Report, measured: Measured, profiled: Profiled) -> Report:
    """Estimate the run that was profiled. That was of the file as it is, whatever a rebuild supposes."""
    model = report.model.as_stored
    engine = model.graph.engine
    scenario = Scenario(
        hardware=report.scenario.hardware,
        precision=None if engine else report.scenario.precision,
        runtime=report.scenario.runtime,
        cuda_graphs=report.scenario.cuda_graphs,
        shapes=profiled.shapes if model.dimensions.fits_the_file(profiled.shapes) else {},
    )
    gpu_name = profiled.diagnosis and profiled.diagnosis.gpu_name
    if report.model.is_rebuilt and engine and engine.compute_capability:
        scenario = replace(scenario, hardware=None)
    elif gpu_name and not engine and not catalog.is_named(report.estimate.device, gpu_name):
        named = [device.id for device in catalog.devices().values() if catalog.is_named(device, gpu_name)]
        scenario = replace(scenario, hardware=next(iter(named), scenario.hardware))
    binding = model.dimensions.bind(scenario)
    costs = model.costs(binding.shapes)
    then = estimate(model, binding, costs, _device(model, scenario, _log(report))[0], scenario)
    profiled = replace(profiled, shapes=binding.shapes)
    if np.nansum(costs.flops[measured.node_ms >= 0]) < _LEAST_PROFILED * np.nansum(costs.flops):
        return replace(report, profiled=profiled)
    anchor = scaling.Anchor(measured.node_ms, measured.layer_sum_ms, then, binding.shapes, bool(scenario.cuda_graphs))
    return replace(report, measured=replace(measured, anchor=anchor), profiled=profiled)


def _report(
    model: Model,
    scenario: Scenario,
    settings: Settings,
    rules: Sequence[Rule],
    triage: Triage,
    measured: Measured | None,
    profiled: Profiled | None,
    log: Log | None = None,
) -> Report:
    model = model.under(scenario)
    check_serving(model, scenario)
    device, target_notes = _device(model, scenario, log)
    runtime = choose_runtime(model.graph, scenario)
    if (runtime == "tensorrt" or model.graph.engine) and reads_in_tensorrt(model.graph):
        target_notes += choose_tensorrt(scenario, settings, model.graph.engine).notes()
    if model.graph.engine and scenario.precision and not model.is_rebuilt:
        raise HaolineError("An engine's precision is fixed when it is built. Drop --precision, or add --rebuild.")
    binding = model.dimensions.bind(scenario)
    costs = model.costs(binding.shapes)
    found = scaling.as_rebuilt(estimate(model, binding, costs, device, scenario), model)
    if measured and measured.anchor and not measured.anchor.is_for(found, binding.shapes, scenario):
        found = scaling.scaled(found, measured.anchor)
    notes = (
        *_rebuild_notes(model, binding),
        *_quantization_notes(scenario),
        *binding.notes,
        *settings.notes(scenario),
        *target_notes,
        *found.notes,
        *costs.notes,
        *_gaps(model, costs, measured),
        *model.graph.notes,
    )
    sizes = footprint(model.flow, costs, model.ownership, model.lifetimes, scenario.precision)
    report = Report(model, scenario, binding, costs, sizes, found, notes, measured, settings, rules, triage, profiled)
    if stale := report.stale_profile:
        report = replace(report, notes=(*notes, Note(About.MEASUREMENT, stale)))
    return replace(report, risks=find_risks(report), as_it_is=_as_it_is(report))


def _as_it_is(report: Report) -> Estimate | None:
    """Estimate the same scenario without what only a rebuild allows."""
    if not report.model.is_rebuilt:
        return None
    model = report.model.as_stored
    scenario = model.without_rebuild(report.scenario)
    if model.graph.engine and model.graph.engine.compute_capability:
        scenario = replace(scenario, hardware=None)
    binding = model.dimensions.bind(scenario)
    found = estimate(model, binding, model.costs(binding.shapes), _device(model, scenario, _log(report))[0], scenario)
    return scaling.scaled(found, report.anchor) if report.anchor and report.is_scaled else found


def _quantization_notes(scenario: Scenario) -> Iterator[Note]:
    if scenario.quantization is None or scenario.precision:
        return
    rest = "The embedding, the head and the routers stay in 16 bits."
    if scenario.quantization in GGUF_MIXES:
        rest = "Each tensor has the type that llama.cpp would give it."
    yield Note(About.PRECISION, f"The weights are as if quantized to {scenario.quantization}, scales included. {rest}")


def _rebuild_notes(model: Model, binding: Binding) -> Iterator[Note]:
    if model.is_rebuilt and model.graph.engine:
        yield Note(
            About.SIZES,
            "This is the engine as if built again, from its own layers. A real build may fuse and tune them otherwise.",
        )
    elif not model.dimensions.fits_the_file(binding.shapes):
        yield Note(
            About.SIZES,
            "This is the model as if exported again at these sizes, which the file as it is does not take. "
            "Its weights are counted as they are.",
        )


def _device(model: Model, scenario: Scenario, log: Log | None) -> tuple[Device, list[Note]]:
    if scenario.hardware is None and (logged := unlisted_gpu(log, model.graph.engine)):
        device, remarks = choose_logged(logged, model.graph.engine)
    else:
        device, remarks = choose_device(scenario.hardware, model.graph.engine)
    return device, [Note(About.DEVICE, remark) for remark in remarks]


def _check_tensorrt(model: Model, scenario: Scenario) -> None:
    if scenario.tensorrt is None:
        return
    if scenario.runtime != "tensorrt":
        raise HaolineError(f"--tensorrt does not apply to the {scenario.runtime} runtime. Drop it, or drop --runtime.")
    if not reads_in_tensorrt(model.graph):
        raise HaolineError("--tensorrt checks ONNX models and engines. Drop it, or export the model as ONNX.")


def _gaps(model: Model, costs: Costs, measured: Measured | None) -> Iterator[Note]:
    if costs.conflicts:
        index = min(costs.conflicts)
        yield (
            Note(
                About.SIZES,
                f"These input sizes do not suit {model.name_of(index)} ({costs.conflicts[index].rstrip('.')}), "
                "so what follows it is unknown. Try other sizes.",
            )
        )
    if measured and measured.unmatched and model.graph.nodes:
        rows = text.plural(measured.unmatched, "row")
        yield Note(About.MEASUREMENT, f"No layer matched {rows} of the profile.", (measured.path.name,))
