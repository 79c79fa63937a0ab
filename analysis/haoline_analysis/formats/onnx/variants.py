"""Write a variant of an ONNX model, and measure how far variants' outputs agree."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from haoline_analysis.base import child, files, scratch
from haoline_analysis.base.errors import HaolineError, WriteError
from haoline_analysis.bench.inputs import ports_of
from haoline_analysis.compare.agreement import Agreement
from haoline_analysis.formats.onnx.judge import check_inputs, judge
from haoline_analysis.report import Report

_RUNNER = f"{__package__}.runner"


def _need_onnx(reports: Sequence[Report | None], flag: str) -> None:
    if not all(report and report.model.graph.format == "onnx" for report in reports):
        raise HaolineError(f"{flag} works on ONNX models only. Drop it, or name ONNX files.")
    if not all(report.model.dimensions.fits_the_file(report.binding.shapes) for report in filter(None, reports)):
        raise HaolineError(f"{flag} runs the files as they are, and they cannot take these sizes. Drop --rebuild.")
    child.require("onnxruntime", "bench")


def write_variant(report: Report, recipe: str, inputs: Path | None = None) -> Path:
    """Write a converted copy of a model beside the original, under a name that is free.

    `inputs` are those that it will be tried on.
    """
    found = re.fullmatch(r"fp16|int8|prune\s*=\s*(0?\.\d*[1-9]\d*)", recipe.strip().lower())
    if not found:
        raise HaolineError(f"--try {recipe!r} is unknown. Use fp16, int8, or a share to prune such as prune=0.5.")
    _need_onnx([report], "--try")
    source = report.model.original.graph.path
    if inputs:  # refused before anything is written
        check_inputs(inputs, ports_of(report))
    if not os.access(source.parent, os.W_OK):
        raise WriteError(source.parent, "the folder is read-only", "Copy the model to a writable one.")
    with scratch.folder(source.parent) as folder:
        draft = folder / "draft.onnx"
        request = {"source": str(source), "target": str(draft), "recipe": float(found[1]) if found[1] else found[0]}
        try:
            child.run(_RUNNER, request)
        except HaolineError as error:
            raise HaolineError(
                f"The variant could not be made: {error}. Check that the model has its weights and is under 2 GB."
            ) from None
        return files.publish_new(draft, source.with_name(f"{source.stem}.{'pruned' if found[1] else found[0]}.onnx"))


def agreements(reports: Sequence[Report | None], inputs: Path | None) -> list[Agreement]:
    """Run the variants, and measure how closely each agrees with the first."""
    _need_onnx(reports, "--run")
    base, *others = (report for report in reports if report)
    baseline = base.model.original.graph.path
    found = [judge(baseline, other.model.original.graph.path, ports_of(base), inputs=inputs) for other in others]
    return [each.anonymous() for each in found] if base.model.is_redacted else found
