"""Write a variant of an ONNX model, and measure how far variants' outputs agree."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from haoline_analysis.base import child, files
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.bench.inputs import ports_of
from haoline_analysis.graph import PRODUCTS, Function, Kind
from haoline_analysis.report import Report

_RUNNER = f"{__package__}.runner"


def _need_onnx(reports: Sequence[Report | None], flag: str) -> None:
    if not all(report and report.model.graph.format == "onnx" for report in reports):
        raise HaolineError(f"{flag} works on ONNX models only. Drop it, or name ONNX files.")
    child.require("onnxruntime", "bench")


def write_variant(report: Report, recipe: str) -> Path:
    """Write a converted copy of a model beside the original, under a name that is free."""
    found = re.fullmatch(r"fp16|int8|prune\s*=\s*(0?\.\d*[1-9]\d*)", recipe.strip().lower())
    if not found:
        raise HaolineError(f"--try {recipe!r} is unknown. Use fp16, int8, or a share to prune such as prune=0.5.")
    _need_onnx([report], "--try")
    source = report.model.original.graph.path
    target = files.write_new(source.with_name(f"{source.stem}.{'pruned' if found[1] else found[0]}.onnx"), "")
    try:
        with tempfile.TemporaryDirectory(dir=source.parent, prefix=".") as folder:
            draft = Path(folder, "draft.onnx")
            child.run(
                _RUNNER,
                {"source": str(source), "target": str(draft), "recipe": float(found[1]) if found[1] else found[0]},
            )
            os.replace(draft, target)  # noqa: PTH105
    except BaseException as error:
        target.unlink()
        if isinstance(error, HaolineError):
            raise HaolineError(
                f"The variant could not be made: {error}. Check that the model has its weights and is under 2 GB."
            ) from None
        raise
    return target


def agreement(reports: Sequence[Report | None], inputs: Path | None) -> list[dict[str, Any]]:
    """Run the variants, and measure how closely each agrees with the first."""
    _need_onnx(reports, "--run")
    live = [report for report in reports if report]
    model = live[0].model.original
    layers = [
        n
        for n in map(model.graph.nodes.__getitem__, model.walker.data)
        if n.kind in PRODUCTS or n.kind in (Kind.NORM, Kind.ACTIVATION) or n.function is Function.ADD
    ]
    request = {
        "paths": [str(report.model.original.graph.path) for report in live],
        "ports": ports_of(live[0]),
        "probes": [model.graph.tensors[node.outputs[0]] for node in layers],
        "inputs": inputs and str(inputs),
    }
    try:
        results: list[dict[str, Any]] = child.run(_RUNNER, request)
    except HaolineError as error:
        raise HaolineError(
            f"The models could not be run: {error}. Check their weights, and --inputs or the input sizes."
        ) from None
    for result in results:
        if result["first_divergence"] and live[0].model.is_redacted:
            result["first_divergence"]["layer"] = "a layer"
    return [result | {"inputs": "given inputs" if inputs else "seeded random inputs"} for result in results]
