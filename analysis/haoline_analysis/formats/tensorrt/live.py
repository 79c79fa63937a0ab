"""Ask the installed TensorRT to describe an engine. Runs in a child process: with no driver, it can crash."""

from __future__ import annotations

import json
import mmap
from pathlib import Path
from typing import Any

import tensorrt as trt

from haoline_analysis.base.errors import HaolineError


class _Messages(trt.ILogger):  # type: ignore[misc]
    """A failure to load is told only to the logger."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.errors: list[str] = []

    def log(self, severity: Any, msg: str) -> None:
        if severity in (trt.ILogger.Severity.ERROR, trt.ILogger.Severity.INTERNAL_ERROR):
            self.errors.append(msg)


def deserialized(path: Path, start: int, allow_host_code: bool) -> tuple[Any, object]:
    """The engine, and what must live as long as it does."""
    messages = _Messages()
    trt.init_libnvinfer_plugins(messages, "")
    runtime = trt.Runtime(messages)
    runtime.engine_host_code_allowed = allow_host_code
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    engine = runtime.deserialize_cuda_engine(memoryview(data)[start:])
    if not engine:
        raise HaolineError(messages.errors[0] if messages.errors else "it gave no reason")
    return engine, (runtime, messages)


def answer(request: dict[str, Any]) -> Any:
    """The same document as trtexec --exportLayerInfo. Only calls that 8.6, 10 and 11 all have are used."""
    engine, _owners = deserialized(Path(request["path"]), request["start"], bool(request["allow_host_code"]))
    inspector = engine.create_engine_inspector()
    context = engine.create_execution_context()
    if context:  # without one, dynamic sizes are -1 and formats are missing
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT and not engine.is_shape_inference_io(name):
                context.set_input_shape(name, engine.get_tensor_profile_shape(name, 0)[1])
        inspector.execution_context = context
    return json.loads(inspector.get_engine_information(trt.LayerInformationFormat.JSON), strict=False)
