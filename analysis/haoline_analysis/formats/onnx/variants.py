"""Measure how far the outputs of an ONNX model's variants agree."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from haoline_analysis.base import child
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.bench.inputs import ports_of
from haoline_analysis.compare.agreement import Agreement
from haoline_analysis.formats.onnx.judge import judge
from haoline_analysis.report import Report


def refuse_unrunnable(reports: Sequence[Report | None], flag: str) -> None:
    """Refuse, in the name of a flag, models that ONNX Runtime cannot be given."""
    if not all(report and report.model.graph.format == "onnx" for report in reports):
        raise HaolineError(f"{flag} works on ONNX models only. Drop it, or name ONNX files.")
    if not all(report.model.dimensions.fits_the_file(report.binding.shapes) for report in filter(None, reports)):
        raise HaolineError(f"{flag} runs the files as they are, and they cannot take these sizes. Drop --rebuild.")
    child.require("onnxruntime", "bench")


def agreements(reports: Sequence[Report | None], inputs: Path | None) -> list[Agreement]:
    """Run the variants, and measure how closely each agrees with the first."""
    refuse_unrunnable(reports, "--run")
    base, *others = (report for report in reports if report)
    baseline = base.model.original.graph.path
    found = [judge(baseline, other.model.original.graph.path, ports_of(base), inputs=inputs) for other in others]
    return [each.anonymous() for each in found] if base.model.is_redacted else found
