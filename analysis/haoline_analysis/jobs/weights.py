"""Read a model's weights, or write a variant of them and measure it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from haoline_analysis.jobs.request import Request
from haoline_analysis.weights.survey import Survey, survey


def survey_file(path: Path, request: Request, rank_by: str, prune: float, advance: Callable[[float], object]) -> Survey:
    """Read every weight's values. `advance` is told the share that is done."""
    return survey(request.open(path), None, rank_by, prune, advance)


def write_variant(path: Path, request: Request, recipe: str, inputs: Path | None = None) -> Path:
    """Write the fp16, int8 or pruned variant of an ONNX model beside it, and give its path."""
    from haoline_analysis.formats.onnx import variants

    return variants.write_variant(request.report(path), recipe, inputs)
