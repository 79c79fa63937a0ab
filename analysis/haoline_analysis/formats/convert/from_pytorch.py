"""Run a PyTorch model, and export it with torch.onnx. Runs in a child process, and runs the model's code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.compare.values import Array
from haoline_analysis.formats.convert import feeds, written
from haoline_analysis.formats.convert.feeds import Json
from haoline_analysis.formats.convert.routes import Original
from haoline_analysis.formats.pytorch import tracer
from haoline_analysis.formats.pytorch.session import TorchSession


def answer(request: Json) -> Json:
    """Record the original's outputs and write it as ONNX, from one loading: a factory may give other weights twice."""
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    try:
        reply = _from_program(request) if request["origin"] == Original.PROGRAM else _from_module(request)
    except Exception as error:  # whatever the exporter or the model raises
        raise HaolineError(f"torch.onnx stopped: {feeds.cause(error)}") from None
    version = torch.__version__
    return reply | {
        "outputs": request["outputs"],
        "runtime": f"PyTorch {version}",
        "converter": f"torch.onnx {version}",
    }


def _export(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], request: Json, dynamo: bool) -> None:
    torch.onnx.export(
        model,
        tuple(args),
        request["draft"],
        kwargs=dict(kwargs),
        input_names=request["inputs"],
        output_names=request["outputs"],
        opset_version=request["opset"],
        external_data=request["is_large"],
        dynamo=dynamo,
    )
    if request["is_large"] and not dynamo:
        written.gather(Path(request["draft"]), Path(request["draft"]))


def _from_program(request: Json) -> Json:
    session = TorchSession(Path(request["source"]), "CPU", None)

    def compute(arrays: Sequence[Array]) -> list[Array]:
        session.upload(dict(zip(request["inputs"], arrays, strict=True)))
        session.compute()
        return session.download()

    # The export comes first, since a run may change the model's buffers.
    _export(session.program, (), {}, request, dynamo=True)
    return feeds.record(compute, request)


def _from_module(request: Json) -> Json:
    is_script = request["origin"] == Original.SCRIPT
    named = {"script" if is_script else "factory": request["source"], "shapes": request["traced_shapes"]}
    module, args, kwargs = tracer.module_of(named)
    module.eval()

    def compute(arrays: Sequence[Array]) -> list[Array]:
        waiting = iter(arrays)
        given, keywords = tree_map_only(torch.Tensor, lambda t: torch.from_numpy(next(waiting)).to(t), (args, kwargs))
        tensors = [leaf.cpu() for leaf in tree_leaves(module(*given, **keywords)) if torch.is_tensor(leaf)]
        return [(tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy() for tensor in tensors]

    # torch.export cannot take TorchScript.
    _export(module, args, kwargs, request, dynamo=not isinstance(module, torch.jit.ScriptModule))
    return feeds.record(compute, request)
