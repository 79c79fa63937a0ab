"""Run an ONNX original, so that its conversion can be judged. Runs in a child process."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

from haoline_analysis.base import child
from haoline_analysis.compare.values import Array
from haoline_analysis.formats.convert import feeds
from haoline_analysis.formats.convert.feeds import Json


def answer(request: Json) -> Json:
    """Record the original's outputs. It needs no first conversion."""
    reply = {"outputs": request["outputs"], "converter": None}
    if not child.is_installed("onnxruntime"):
        return reply | {"runtime": None, "groups": [], "unrunnable": "onnxruntime is not installed"}
    import onnxruntime

    from haoline_analysis.formats.onnx.judge.runnable import Runnable

    @functools.cache
    def opened() -> Runnable:
        return Runnable(Path(request["source"]), "original")

    def compute(arrays: Sequence[Array]) -> list[Array]:
        return list(opened().run(dict(zip(request["inputs"], arrays, strict=True)), request["outputs"]).values())

    return reply | {"runtime": f"ONNX Runtime {onnxruntime.__version__}"} | feeds.record(compute, request)
