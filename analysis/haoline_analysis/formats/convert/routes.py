"""Which converters lead from one format to another."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto

from haoline_analysis.base import child
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.graph import Graph


class Target(StrEnum):
    ONNX = auto()
    TFLITE = auto()
    ENGINE = auto()


class Original(StrEnum):
    ONNX = auto()
    PROGRAM = auto()
    SCRIPT = auto()
    FACTORY = auto()
    SAVED_MODEL = auto()
    FROZEN = auto()
    KERAS = auto()
    TFLITE = auto()


SUFFIXES = {Target.ONNX: (".onnx",), Target.TFLITE: (".tflite",), Target.ENGINE: (".engine", ".plan", ".trt")}
PYTORCH = (Original.PROGRAM, Original.SCRIPT, Original.FACTORY)
TENSORFLOW = (Original.SAVED_MODEL, Original.FROZEN, Original.KERAS)

_ORIGINS = {
    "onnx": Original.ONNX,
    "pt2": Original.PROGRAM,
    "torchscript": Original.SCRIPT,
    "keras": Original.KERAS,
    "tflite": Original.TFLITE,
}


@dataclass(frozen=True)
class ConversionRoute:
    origin: Original
    target: Target

    @property
    def first_stop(self) -> Target | None:
        """What the original's own framework writes. None if the original is the ONNX file that the rest need."""
        if self.origin is Original.ONNX:
            return None
        if self.origin in TENSORFLOW and self.target is Target.TFLITE:
            return Target.TFLITE
        return Target.ONNX

    @property
    def takes_onnx2tf(self) -> bool:
        return self.target is Target.TFLITE and self.first_stop is not Target.TFLITE

    @property
    def runs_code(self) -> bool:
        return self.origin in (*PYTORCH, *TENSORFLOW)

    @property
    def worker(self) -> str:
        """The module that loads the original, runs it, and takes it to the first stop."""
        if self.origin is Original.ONNX:
            return f"{__package__}.from_onnx"
        return f"{__package__}.from_pytorch" if self.origin in PYTORCH else f"{__package__}.from_tensorflow"

    def require_packages(self) -> None:
        """Refuse a route whose first converter is not installed."""
        if self.origin is Original.ONNX:
            return
        framework = "torch" if self.origin in PYTORCH else "tensorflow"
        child.require(framework, framework)
        if self.first_stop is Target.ONNX and self.origin is not Original.SCRIPT:
            child.require("onnxscript" if self.origin in PYTORCH else "tf2onnx", "convert")


def _origin(graph: Graph) -> Original | None:
    if graph.format == "tensorflow":
        return Original.SAVED_MODEL if graph.is_runnable else Original.FROZEN
    return _ORIGINS.get(graph.format) if graph.is_runnable else None


def route_of(graph: Graph | None, target: Target) -> ConversionRoute:
    """Find the route from a file, or with None from a factory. Raises HaolineError if there is none."""
    if graph is None:
        return ConversionRoute(Original.FACTORY, target)
    origin = _origin(graph)
    if graph.format == "pytorch":
        raise HaolineError(
            f"{graph.title} holds weights, and no network to convert. "
            "Name the function that builds and loads it, as package.module:factory."
        )
    if origin is None:
        raise HaolineError(
            f"{graph.title} ({graph.label}) cannot be converted. Start from ONNX, .pt2, TorchScript, a PyTorch "
            "factory, a SavedModel, a frozen graph, Keras or TFLite."
        )
    if origin.value == target.value:
        remedy = "To change it, see haoline fix." if origin is Original.ONNX else "Convert the model that it came from."
        raise HaolineError(f"{graph.title} is {graph.label} already. {remedy}")
    if origin is not Original.SCRIPT and not (graph.inputs and graph.outputs):
        raise HaolineError(f"{graph.title} declares no inputs or no outputs. Save the whole model, once it is built.")
    if any(node.op == "edgetpu-custom-op" for node in graph.nodes):
        raise HaolineError(f"{graph.title} is compiled for the Edge TPU. Convert the file that it was compiled from.")
    return ConversionRoute(origin, target)
