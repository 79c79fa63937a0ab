"""A torch.export program in eager PyTorch. Loading one unpickles parts of the file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_leaves, tree_unflatten

from haoline_analysis.formats import runtimes

_WARM_UP = 2


class TorchSession(runtimes.Session):
    def __init__(self, path: Path, provider: str | None, threads: int | None) -> None:
        self.runtime = f"PyTorch {torch.__version__}"
        available = ["CUDA", "CPU"] if torch.cuda.is_available() else ["CPU"]
        self.provider = runtimes.chosen(provider, available, "PyTorch")
        self.on_gpu = self.copies_apart = self.provider == "CUDA"
        self.device = "cuda:0" if self.on_gpu else "cpu"
        if threads:
            torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        with path.open("rb") as stream:
            self.program = move_to_device_pass(torch.export.load(stream), self.device)
        self.module = self.program.module()
        self.specs = [spec.arg for spec in self.program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
        self.dtypes = {node.name: getattr(node.meta.get("val"), "dtype", None) for node in self.program.graph.nodes}

    def _wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def upload(self, inputs: Mapping[str, Any]) -> None:
        leaves = [
            torch.from_numpy(inputs[arg.name]).to(self.device, self.dtypes[arg.name])
            if arg.name in inputs
            else arg.value
            for arg in self.specs
        ]
        self.args, self.kwargs = tree_unflatten(leaves, self.program.call_spec.in_spec)
        self._wait()

    def compute(self) -> None:
        self.outputs = self.module(*self.args, **self.kwargs)
        self._wait()

    def download(self) -> list[Any]:
        tensors = (leaf.cpu() for leaf in tree_leaves(self.outputs) if torch.is_tensor(leaf))
        return [(tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy() for tensor in tensors]

    def profile(self, runs: int, path: Path) -> None:
        with torch.profiler.profile(
            schedule=torch.profiler.schedule(wait=0, warmup=_WARM_UP, active=runs, repeat=1),
            on_trace_ready=lambda done: done.export_chrome_trace(str(path)),
        ) as profiler:
            for _ in range(_WARM_UP + runs):
                self.compute()
                profiler.step()
