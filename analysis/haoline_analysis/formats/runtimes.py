"""Which runtime runs which format, and what a format's `session` module offers to a benchmark."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from haoline_analysis.base import child
from haoline_analysis.base.errors import HaolineError, nearest
from haoline_analysis.graph import Graph


class Session:
    """A loaded model. It exists only in a child process."""

    runtime: str  # with its version
    provider: str
    on_gpu = False
    copies_apart = False  # whether `upload` and `download` move data to and from a device
    remark: str | None = None

    def __init__(self, path: Path, provider: str | None, threads: int | None) -> None:
        raise NotImplementedError

    def upload(self, inputs: Mapping[str, Any]) -> None:
        self.inputs: Any = inputs

    def compute(self) -> None:
        """Returns once the device has finished."""
        raise NotImplementedError

    def download(self) -> list[Any]:
        raise NotImplementedError

    def profile(self, runs: int, path: Path) -> None:
        """Write a trace that `formats.traces` reads, if the runtime has a profiler."""


def chosen(provider: str | None, available: list[str], runtime: str) -> str:
    """The first is the default."""
    if provider is None:
        return available[0]
    wanted = provider.lower().removesuffix("executionprovider")
    if found := next((name for name in available if name.lower() == wanted), None):
        return found
    guess = nearest(wanted, available)
    raise HaolineError(
        f"{runtime} has no {provider} provider here; " + (f"try {guess}" if guess else f"it has {', '.join(available)}")
    )


@dataclass(frozen=True)
class Runtime:
    session: str  # the module and class, inside this package
    packages: tuple[str, ...]  # any one will do
    extra: str
    runs_code: bool
    like: str  # the estimate's nearest runtime


_RUNTIMES = {
    "onnx": Runtime("onnx.session:OnnxSession", ("onnxruntime",), "bench", False, "onnxruntime"),
    "tflite": Runtime(
        "tflite.session:LiteSession",
        ("tensorflow", "ai_edge_litert", "tflite_runtime"),
        "tensorflow",
        False,
        "compiled",
    ),
    "pt2": Runtime("pytorch.session:TorchSession", ("torch",), "torch", True, "eager"),
    "tensorflow": Runtime("tensorflow.session:TensorFlowSession", ("tensorflow",), "tensorflow", True, "eager"),
    "tensorrt": Runtime("tensorrt.session:EngineSession", ("tensorrt",), "tensorrt", True, "tensorrt"),
}


def runtime_for(graph: Graph, allow_code: bool) -> Runtime:
    runtime = _RUNTIMES.get(graph.format)
    if runtime is None or not graph.is_runnable:
        raise HaolineError(
            f"{graph.path.name} ({graph.label}) cannot be run. "
            "Export it as ONNX, TFLite, .pt2, a SavedModel or an engine."
        )
    if runtime.runs_code and not allow_code:
        raise HaolineError(f"Loading {graph.path.name} can run code from the file. If you trust it, add --allow-code.")
    if not any(map(child.is_installed, runtime.packages)):
        child.require(runtime.packages[0], runtime.extra)
    return runtime
