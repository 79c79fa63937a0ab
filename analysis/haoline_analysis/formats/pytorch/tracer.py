"""Record the ATen calls of a module on fake tensors. This is the only module that imports torch."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from haoline_analysis.base.errors import HaolineError

Json = dict[str, Any]


def _scalar(tensor: Any) -> float | None:
    """The value of a real tensor that holds one float."""
    if isinstance(tensor, FakeTensor):
        return None
    with _disable_current_modes():
        if tensor.is_meta or tensor.numel() != 1 or not tensor.is_floating_point():
            return None
        return float(tensor.item())


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[Json] = []
        self.calls: list[Json] = []
        self.scopes = [""]
        self._ids: dict[int, int] = {}
        self._alive: list[Any] = []  # or Python would reuse their ids

    def declare(self, tensor: Any, name: str, role: str) -> int:
        self._ids[id(tensor)] = len(self.tensors)
        self._alive.append(tensor)
        self.tensors.append(
            {
                "name": name,
                "role": role,
                "dtype": str(tensor.dtype),
                "shape": list(map(int, tensor.shape)),
                "scalar": _scalar(tensor),
            }
        )
        return len(self.tensors) - 1

    def find(self, tensor: Any, name: str = "constant", role: str = "buffer") -> int:
        return self._ids[id(tensor)] if id(tensor) in self._ids else self.declare(tensor, name, role)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False)) | (kwargs or {})
        tensors = [
            (key, self.find(leaf))
            for key, value in named.items()
            for leaf in tree_leaves(value)
            if torch.is_tensor(leaf)
        ]
        result = op(*args, **(kwargs or {}))
        name = f"{op.overloadpacket.__name__}_{len(self.calls)}"
        if outputs := [self.declare(leaf, name, "") for leaf in tree_leaves(result) if torch.is_tensor(leaf)]:
            settings = {k: v for k, v in named.items() if all(isinstance(x, int | float | str) for x in tree_leaves(v))}
            call = {"target": str(op), "name": name, "scope": self.scopes[-1], "tensors": tensors, "outputs": outputs}
            self.calls.append(call | {"settings": settings})
        return result


def record(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], mode: Any = None) -> Json:
    """Run a module on fake tensors and record its calls. The module is left as it was found."""
    recorder = _Recorder()
    mode = mode or FakeTensorMode(allow_non_fake_inputs=True)
    args, kwargs = tree_map_only(
        torch.Tensor, lambda t: t if hasattr(t, "fake_mode") else mode.from_tensor(t), (args, kwargs)
    )
    for role, stored in (("parameter", module.named_parameters()), ("buffer", module.named_buffers())):
        for name, tensor in stored:
            recorder.find(tensor, name, role)
    for name, value in (*zip(_argument_names(module, len(args)), args, strict=False), *kwargs.items()):
        leaves = list(filter(torch.is_tensor, tree_leaves(value)))
        for position, leaf in enumerate(leaves):
            recorder.find(leaf, f"{name}.{position}" if len(leaves) > 1 else name, "input")
    hooks = []
    training = [(child, getattr(child, "training", False)) for child in module.modules()]
    for name, child in () if isinstance(module, torch.jit.ScriptModule) else module.named_modules():
        if not isinstance(child, torch.jit.ScriptModule):
            hooks.append(child.register_forward_pre_hook(lambda *_, name=name: recorder.scopes.append(name)))
            hooks.append(child.register_forward_hook(lambda *_: recorder.scopes.__delitem__(-1)))
    fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        # Fused CPU kernels would hide the products inside them.
        torch.backends.mha.set_fastpath_enabled(False)
        module.eval()
        with torch.no_grad(), torch.backends.mkldnn.flags(enabled=False), mode, recorder:
            result = module(*args, **kwargs)
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        for hook in hooks:
            hook.remove()
        for child in (child for child, was_training in training if was_training):
            child.training = True
    outputs = [recorder.find(leaf) for leaf in tree_leaves(result) if torch.is_tensor(leaf)]
    return {"tensors": recorder.tensors, "calls": recorder.calls, "outputs": outputs, "version": str(torch.__version__)}


def _argument_names(module: Any, count: int) -> list[str]:
    try:
        named = [
            p.name for p in inspect.signature(module.forward).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD
        ]
    except (TypeError, ValueError):
        named = []
    return named + [f"input_{position}" for position in range(len(named), count)]


def _example(name: str, shape: Sequence[int]) -> Any:
    is_index = any(word in name.lower() for word in ("ids", "token", "mask", "index", "indices"))
    return torch.ones(shape, dtype=torch.int64 if is_index else torch.float32)


def _from_hub(request: Json) -> Json:
    import transformers

    # Code that ships in a model's folder is never run: only transformers' own.
    config = transformers.AutoConfig.from_pretrained(request["folder"], trust_remote_code=False, local_files_only=True)
    architecture = getattr(transformers, (config.architectures or [""])[0], None)
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    with mode:
        model = architecture._from_config(config) if architecture else transformers.AutoModel.from_config(config)
        shapes = request["shapes"] or _usual_inputs(model, config, request)
        inputs = {name: _example(name, shape) for name, shape in shapes.items()}
        inputs = {name: x.to(model.dtype) if x.is_floating_point() else x for name, x in inputs.items()}
    takes_cache = "use_cache" in inspect.signature(model.forward).parameters
    return record(model, (), inputs | ({"use_cache": False} if takes_cache else {}), mode)


def _usual_inputs(model: Any, config: Any, request: Json) -> dict[str, list[int]]:
    batch = request["batch_size"] or 1
    length = request["sequence"] or 128
    side = getattr(config, "image_size", 224)
    usual = {
        "input_ids": [batch, length],
        "pixel_values": [
            batch,
            getattr(config, "num_channels", 3),
            *(request["resolution"] or (side if isinstance(side, list | tuple) else [side] * 2)),
        ],
        "input_values": [batch, request["sequence"] or 16_000],
        "input_features": [
            batch,
            getattr(config, "num_mel_bins", 80),
            2 * getattr(config, "max_source_positions", 1500),
        ],
    }
    main = model.main_input_name
    takes_tokens = "decoder_input_ids" in inspect.signature(model.forward).parameters
    return {main: usual[main]} | ({"decoder_input_ids": [batch, length]} if takes_tokens else {})


def answer(request: Json) -> Json:
    """Build and trace the module that a request describes. This runs in a child process."""
    if "folder" in request:
        return _from_hub(request)
    examples: Any = [_example(name, shape) for name, shape in request["shapes"].items()]
    if "script" in request:
        torch._C._set_graph_executor_optimize(False)
        module = torch.jit.load(request["script"], map_location="cpu")
    else:
        sys.path.insert(0, str(Path.cwd()))
        package, _, attribute = request["factory"].partition(":")
        module = importlib.import_module(package)
        for part in attribute.split("."):
            module = getattr(module, part)
        module = module if isinstance(module, torch.nn.Module) else module()
        if isinstance(module, tuple):
            module, own = module
            examples = examples or own
    if not isinstance(module, torch.nn.Module):
        raise HaolineError(f"it gave a {type(module).__name__}, not a torch.nn.Module")
    args, kwargs = split_examples(examples)
    if not args and not kwargs:
        raise HaolineError("its inputs are unknown; give a --shape for each, in order")
    recorded = record(module, args, kwargs)
    for tensor, name in zip((t for t in recorded["tensors"] if t["role"] == "input"), request["shapes"], strict=False):
        tensor["name"] = name
    return recorded


def split_examples(examples: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Split example inputs into positional and keyword arguments."""
    if isinstance(examples, Mapping):
        return (), dict(examples)
    if torch.is_tensor(examples):
        return [examples], {}
    return list(examples), {}
