"""An ONNX model in ONNX Runtime."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import onnxruntime

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.formats import runtimes

_SUFFIX = "ExecutionProvider"
_DEFAULTS = ("CUDA", "MIGraphX", "ROCM", "Dml", "CPU")
_ON_GPU = ("Tensorrt", "NvTensorRTRTX", *_DEFAULTS[:-1])


class OnnxSession(runtimes.Session):
    def __init__(self, path: Path, provider: str | None, threads: int | None) -> None:
        self.path = path
        self.threads = threads
        self.runtime = f"ONNX Runtime {onnxruntime.__version__}"
        # The Azure provider sends a model's inputs to a web service.
        self.installed = [n.removesuffix(_SUFFIX) for n in onnxruntime.get_available_providers() if "Azure" not in n]
        self.installed.sort(key=lambda name: _DEFAULTS.index(name) if name in _DEFAULTS else len(_DEFAULTS))
        self.provider = runtimes.chosen(provider, self.installed, "ONNX Runtime")
        self.session = self._open()
        if self.provider + _SUFFIX not in self.session.get_providers():
            if provider is not None:
                raise HaolineError(f"the {self.provider} provider did not start, for want of its driver or libraries")
            self.remark = f"The {self.provider} provider did not start, so the CPU ran it."
            self.provider = "CPU"
        self.on_gpu = self.provider in _ON_GPU

    def _open(self, profile: Path | None = None) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads or 0
        if profile:
            options.enable_profiling = True
            options.profile_file_prefix = str(profile.with_suffix(""))
        behind = ["CUDA"] if self.provider == "Tensorrt" and "CUDA" in self.installed else []
        chain = [name + _SUFFIX for name in dict.fromkeys([self.provider, *behind, "CPU"])]
        session = onnxruntime.InferenceSession(str(self.path), options, providers=chain)
        session.disable_fallback()
        return session

    def compute(self) -> None:
        self.outputs = self.session.run(None, self.inputs)

    def download(self) -> list[Any]:
        return list(self.outputs)

    def profile(self, runs: int, path: Path) -> None:
        del self.session  # so that two copies need not fit
        self.session = self._open(path)
        for _ in range(runs):
            self.compute()
        shutil.move(self.session.end_profiling(), path)
