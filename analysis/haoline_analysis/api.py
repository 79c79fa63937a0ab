"""Load a model, and analyse it under a scenario."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from haoline_analysis import formats
from haoline_analysis.base import text
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.config.settings import Settings
from haoline_analysis.config.triage import Triage, TriageFile
from haoline_analysis.costs.compute import Costs
from haoline_analysis.costs.footprint import footprint
from haoline_analysis.formats.options import Options
from haoline_analysis.hardware.choice import choose_device
from haoline_analysis.hardware.estimate import estimate
from haoline_analysis.hardware.tensorrt import choose_tensorrt, reads_in_tensorrt
from haoline_analysis.model import Model
from haoline_analysis.report import Measured, Profiled, Report
from haoline_analysis.risks import find_risks
from haoline_analysis.risks.custom import Rule, read_rules
from haoline_analysis.scenario import Scenario

PathLike = str | os.PathLike[str]


def load(
    source: PathLike | Any,
    *,
    example_inputs: Any = None,
    trace: bool = False,
    source_model: PathLike | None = None,
    redact_names: bool = False,
) -> Model:
    """Read a model's structure, not its weights.

    `source` is a file or folder, or a live torch.nn.Module with `example_inputs`. `trace` allows PyTorch code to be
    run, in a child process. `source_model` is the ONNX model that an engine was built from.
    """
    if isinstance(source, str | os.PathLike):
        if example_inputs is not None:
            raise HaolineError("example_inputs is for a live module. Drop it.")
        model = load_file(Path(source), Options(trace=trace, source=Path(source_model) if source_model else None))
    else:
        from haoline_analysis.formats.pytorch.trace import of_module

        model = Model(of_module(source, example_inputs))
    return model.redacted() if redact_names else model


def load_file(path: Path, options: Options, progress: Callable[[str], object] = lambda stage: None) -> Model:
    """`progress` is told the name of each stage as it starts."""
    progress("Reading the file")
    graph = formats.read(path, options)
    with formats.explained(path):  # some damage shows only once the shapes are worked out
        return Model(graph, progress)


def analyze(
    model: Model,
    scenario: Scenario | None = None,
    *,
    profile: PathLike | None = None,
    rules: Iterable[PathLike] = (),
    triage: PathLike | Triage | None = None,
    settings: Settings | None = None,
) -> Report:
    """Analyse a model under a scenario. No file is read that is not named here.

    `profile` is a profiler's trace, `rules` are YAML files, and `triage` is a file of decisions.
    """
    scenario = scenario or Scenario()
    _check_tensorrt(model, scenario)
    if not isinstance(triage, Triage | None):
        triage = TriageFile(model.graph.path, Path(triage)).read()
    own = [rule for path in rules for rule in read_rules(Path(path))]
    report = _analyze(model, scenario, None, None, settings or Settings(), own, triage or Triage())
    if profile is None:
        return report
    from haoline_analysis.jobs.diagnose import with_trace

    return with_trace(report, Path(profile))


def reanalyze(report: Report, scenario: Scenario) -> Report:
    """The same model, evidence and settings under another scenario."""
    evidence = (report.measured, report.profiled, report.settings, report.rules, report.triage)
    return _analyze(report.model, scenario, *evidence)


def _analyze(
    model: Model,
    scenario: Scenario,
    measured: Measured | None,
    profiled: Profiled | None,
    settings: Settings,
    rules: Sequence[Rule],
    triage: Triage,
) -> Report:
    device, remarks = choose_device(scenario.hardware, model.graph.engine)
    if (gpus := model.graph.gpus) > 1:
        device = device.times(gpus)
        remarks += (f"It is split across {gpus} GPUs, taken as one with no time lost between them.",)
    runtime = _runtime(model, scenario)
    if runtime == "tensorrt" and reads_in_tensorrt(model.graph):
        remarks += tuple(choose_tensorrt(scenario, settings, model.graph.engine).remarks())
    binding = model.dimensions.bind(scenario)
    costs = model.costs(binding.shapes)
    found = estimate(model, binding, costs, device, scenario.precision, runtime)
    assumptions = (
        *binding.assumptions,
        *settings.remarks(scenario),
        *remarks,
        *found.assumptions,
        *costs.assumptions,
        *_gaps(model, costs, measured),
        *model.graph.notes,
    )
    sizes = footprint(model.flow, costs, model.ownership, model.lifetimes, scenario.precision)
    report = Report(
        model, scenario, binding, costs, sizes, found, assumptions, measured, settings, rules, triage, profiled
    )
    report = replace(report, assumptions=(*assumptions, *filter(None, [report.stale_profile])))
    return replace(report, risks=find_risks(report))


def _check_tensorrt(model: Model, scenario: Scenario) -> None:
    if scenario.tensorrt is None:
        return
    if scenario.runtime != "tensorrt":
        raise HaolineError(f"--tensorrt does not apply to the {scenario.runtime} runtime. Drop it, or drop --runtime.")
    if not reads_in_tensorrt(model.graph):
        raise HaolineError("--tensorrt checks ONNX models and engines. Drop it, or export the model as ONNX.")


def _runtime(model: Model, scenario: Scenario) -> str:
    if model.graph.engine is None:
        return scenario.runtime or "eager"
    for flag, refused in (("precision", scenario.precision), ("runtime", scenario.runtime not in (None, "tensorrt"))):
        if refused:
            raise HaolineError(
                f"An engine's {flag} is fixed when it is built. Drop --{flag}, or open the ONNX model it came from."
            )
    return "tensorrt"


def _gaps(model: Model, costs: Costs, measured: Measured | None) -> Iterator[str]:
    if costs.conflicts:
        index = min(costs.conflicts)
        yield (
            f"These input sizes do not suit {model.name_of(index)} ({costs.conflicts[index].rstrip('.')}), "
            "so what follows it is unknown. Try other sizes."
        )
    if measured and measured.unmatched and model.graph.nodes:
        yield f"{text.plural(measured.unmatched, 'row')} of {measured.path.name} matched no layer."
