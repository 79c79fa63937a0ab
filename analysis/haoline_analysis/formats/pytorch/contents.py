"""Find the tensors in an unpickled checkpoint, and tell the model's from the rest."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from haoline_analysis.formats.pytorch import copies
from haoline_analysis.formats.pytorch.inert import Stub
from haoline_analysis.formats.pytorch.tensors import NamedTensor, tensor_in
from haoline_analysis.graph import Weight

OPTIMIZER = "optimizer state"
TRAINING = "training state"
COPY = "averaged copy"

_MODULE_FIELDS = ("_parameters", "_buffers", "_modules")
_DEEPEST = 100
# What optimizers keep for each parameter. DeepSpeed and distributed checkpoints save it without `param_groups`.
_MOMENTS = re.compile(r"(^|\.)((max_)?exp_avg(_sq(_row|_col)?)?|momentum_buffer|square_avg|exp_inf)(\.\d+)?$")
# Counters, the statistics of quantization observers, spectral norm's vectors, and what thop leaves in a module.
_BOOKKEEPING = re.compile(
    r"(^|\.)(num_batches_tracked|total_ops|total_params)$|(^|\.)(activation_post_process|weight_fake_quant)\."
    r"|parametrizations\.\w+\.\d+\._[uv]$"
)
# A tensor with the first ending is bookkeeping when its module also has one with the second.
_DERIVED = [
    ("_mask", "_orig"),  # pruning
    ("_u", "_orig"),  # spectral norm
    ("_v", "_orig"),
    ("weight", "weight_orig"),
    ("weight", "weight_g"),  # weight norm's product, which TorchScript keeps
    ("scale", "zero_point"),
    ("zero_point", "scale"),
]


class CheckpointContents:
    """The tensors that a pickled object holds, by dotted name."""

    def __init__(self) -> None:
        self.table: dict[str, Weight] = {}
        self.classes: dict[str, str] = {}
        self.ties: list[tuple[str, str]] = []
        self.apart: dict[str, int] = {}  # bytes that are not the model's, by what they are
        self.copies: list[str] = []  # the names of the copies that were set apart
        self.twins: list[str] = []  # networks that look like copies, and were counted
        self._first: dict[object, str] = {}
        self._visited: dict[int, Any] = {}  # holding each object keeps its id from being used again

    def collect(self, value: Any, path: tuple[str, ...] = (), alike: copies.Alike | None = None) -> None:
        """Add an object's tensors. `alike` compares the values of two lists of them."""
        entries = list(self._walk(value, path, ".".join(path), ""))
        found = copies.find([entry for entry in entries if not entry.aside], alike)
        self.copies += found.labels
        self.twins += found.twins
        entries = [entry._replace(aside=COPY) if entry.name in found.names else entry for entry in entries]
        names = {entry.name for entry in entries}
        # The model goes first, since a pickled optimizer refers to its parameters too.
        for entry in sorted(entries, key=lambda entry: bool(entry.aside)):
            self._add(entry, names)

    def _add(self, entry: NamedTensor, names: set[str]) -> None:
        identity, weight, _ = entry.tensor
        first = self._first.get(identity)
        if first is None and entry.aside:
            self.apart[entry.aside] = self.apart.get(entry.aside, 0) + weight.bytes
        elif first is None:
            self.table[entry.name] = replace(weight, parameters=0) if _is_bookkeeping(entry.name, names) else weight
        elif not entry.aside and first in self.table:
            self.ties.append((entry.name, first))
        self._first.setdefault(identity, entry.name)

    def _walk(self, value: Any, path: tuple[str, ...], network: str, aside: str) -> Iterator[NamedTensor]:
        """`network` names the state dict or outermost module that the value is in, or else its container."""
        name = ".".join(path)
        if tensor := tensor_in(value):
            yield NamedTensor(name or "tensor", network, tensor, OPTIMIZER if _MOMENTS.search(name) else aside)
            return
        if len(path) >= _DEEPEST or id(value) in self._visited or not (members := self._members(value, name)):
            return
        self._visited[id(value)] = value
        if "param_groups" in members:
            aside = OPTIMIZER
        in_module = self._is_module(network)
        if not in_module and not _is_packed(name):
            network = name
        is_loose = network == name and not self._is_module(name) and not _is_state_dict(members)
        for key, member in members.items():
            loose = TRAINING if is_loose and _is_record(member) else ""
            yield from self._walk(member, (*path, key), network, aside or loose)

    def _is_module(self, name: str) -> bool:
        return name in self.classes

    def _members(self, value: Any, name: str) -> dict[str, Any]:
        if isinstance(value, list | tuple):
            return {str(position): item for position, item in enumerate(value)}
        if isinstance(value, dict):
            return {key if isinstance(key, str) else str(n): item for n, (key, item) in enumerate(value.items())}
        if not isinstance(value, Stub):
            return {}
        if value.name.startswith("collections."):
            pairs = value.arguments[0] if value.arguments and isinstance(value.arguments[0], list) else []
            is_mapping = value.name.lower().endswith("dict")
            return self._members(dict(pairs) | value.entries if is_mapping else value.entries, name)
        if value.name.startswith("torch.jit._pickle."):  # a typed list or dict
            inner = value.arguments[0] if value.arguments else None
            return self._members(inner, name)
        is_module = isinstance(value.state, dict) and "_modules" in value.state
        if is_module or value.name.startswith("__torch__."):
            self.classes[name] = value.name.rpartition(".")[2]
        if is_module:
            return {k: v for field in _MODULE_FIELDS for k, v in self._members(value.state.get(field), name).items()}
        # A named tuple has its items as arguments.
        return self._members(value.entries or value.arguments, name) | self._members(value.state, name)


def _is_packed(name: str) -> bool:
    """A quantized layer's weight and bias are a tuple, or an object, under a dotted key of its state dict."""
    return "_packed_params" in name or "_all_weight_values" in name


def _is_state_dict(members: Mapping[str, Any]) -> bool:
    return any(("." in key or key in ("weight", "bias")) and tensor_in(item) for key, item in members.items())


def _is_record(value: Any) -> bool:
    """A loss, a score or a random generator's state, when it lies outside every state dict."""
    tensor = tensor_in(value)
    if tensor is None:
        return False
    shape = tensor.weight.shape
    return shape in ((), (1,)) or (tensor.weight.dtype == "uint8" and len(shape) == 1)


def _is_bookkeeping(name: str, names: set[str]) -> bool:
    if _BOOKKEEPING.search(name):
        return True
    return any(name.endswith(own) and name.removesuffix(own) + other in names for own, other in _DERIVED)
