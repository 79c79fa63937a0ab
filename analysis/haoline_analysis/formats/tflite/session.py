"""A TFLite model in the LiteRT or TensorFlow interpreter. Neither has a profiler that Python can reach."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from haoline_analysis.base import child
from haoline_analysis.formats import runtimes

_PACKAGE = next(filter(child.is_installed, ("ai_edge_litert", "tflite_runtime", "tensorflow")))
_module = importlib.import_module(
    _PACKAGE + (".lite.python.interpreter" if _PACKAGE == "tensorflow" else ".interpreter")
)


class LiteSession(runtimes.Session):
    def __init__(self, path: Path, provider: str | None, threads: int | None) -> None:
        self.runtime = f"TFLite in {_PACKAGE} {getattr(importlib.import_module(_PACKAGE), '__version__', '')}".strip()
        self.provider = runtimes.chosen(provider, ["CPU"], "TFLite")
        self.interpreter = _module.Interpreter(model_path=str(path), num_threads=threads or os.cpu_count())
        self.interpreter.allocate_tensors()
        self.ports = [port["index"] for port in self.interpreter.get_input_details()]
        self.results = [port["index"] for port in self.interpreter.get_output_details()]
        self._sized = False

    def upload(self, inputs: Mapping[str, Any]) -> None:
        pairs = list(zip(self.ports, inputs.values(), strict=True))
        if not self._sized:
            for index, value in pairs:
                self.interpreter.resize_tensor_input(index, value.shape)
            self.interpreter.allocate_tensors()
            self._sized = True
        for index, value in pairs:
            self.interpreter.set_tensor(index, value)

    def compute(self) -> None:
        self.interpreter.invoke()

    def download(self) -> list[Any]:
        return [self.interpreter.get_tensor(index) for index in self.results]
