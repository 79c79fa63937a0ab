"""What a model's last nodes say of an output: which slices it is made of, and whether it holds class scores."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from haoline_analysis.compare.values import Array
from haoline_analysis.formats.onnx.judge.runnable import RECODERS, Runnable

Region = Mapping[int, tuple[int, int]]  # start and stop, for each axis that is not taken whole
Shapes = Mapping[str, Sequence[int]]

_RESHAPERS = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
_IN_PLACE = RECODERS | {"Sigmoid", "Exp", "Relu", "Clip", "Tanh"}
_SCALERS = frozenset({"Add", "Sub", "Mul", "Div"})
_DEEPEST = 24  # nodes back from the output
_MOST_SLICES = 256

_SCORES = re.compile(r"logit|prob|score|softmax|class", re.IGNORECASE)
_NO_SCORES = re.compile(r"emb|pool|feat|hidden|state|box|coord|point|landmark|pose|latent|audio|wav", re.IGNORECASE)
_DENSE = re.compile(r"Gemm|MatMul|Conv")


class Slice(NamedTuple):
    source: str  # the tensor that was concatenated
    trail: Mapping[str, Region]  # where it lies in each tensor from there to the output


def cut(values: Array, region: Region) -> Array:
    """Take a region of an array."""
    if not region:
        return values
    return values[tuple(slice(*region.get(axis, (None,))) for axis in range(values.ndim))]


def written(region: Region) -> str:
    """Write a region as NumPy would index it."""
    spans = ["{}:{}".format(*region[axis]) if axis in region else ":" for axis in range(max(region) + 1)]
    return f"[{', '.join(spans)}]"


def _attribute(node: onnx.NodeProto, name: str) -> Any:
    return next((onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name), None)


class Heads:
    def __init__(self, model: Runnable) -> None:
        self.producers = model.producers
        self.activations = model.reached

    def _carried(self, node: onnx.NodeProto | None) -> str | None:
        """The input whose elements a node passes on one for one."""
        if node is None:
            return None
        if node.op_type in _IN_PLACE | _RESHAPERS or node.op_type == "Transpose":
            return str(node.input[0])
        varying = [name for name in node.input if name in self.activations]
        return str(varying[0]) if node.op_type in _SCALERS and len(varying) == 1 else None

    def needed(self, tensor: str, depth: int = _DEEPEST) -> list[str]:
        """List the tensors whose shapes `slices` needs. There are none if no Concat leads to this one."""
        node = self.producers.get(tensor)
        if node is None or not depth:
            return []
        if node.op_type == "Concat":
            inner = [name for each in set(node.input) for name in self.needed(each, depth // 2)]
            return [tensor, *node.input, *inner]
        carried = self._carried(node)
        inner = self.needed(carried, depth - 1) if carried else []
        return [tensor, *inner] if inner else []

    def slices(self, tensor: str, shapes: Shapes, splits_batch: bool) -> list[Slice]:
        """List the innermost pieces that were concatenated into a tensor, as far as each is still one block of it."""
        node = self.producers.get(tensor)
        if node is None or tensor not in shapes:
            return []
        if node.op_type == "Concat":
            axis = _attribute(node, "axis") % len(shapes[tensor])
            if not all(name in shapes for name in node.input) or not (axis or splits_batch):
                return []
            found = list(self._joined(node, axis, shapes, splits_batch, True))
            return found if len(found) <= _MOST_SLICES else list(self._joined(node, axis, shapes, splits_batch, False))
        carried = self._carried(node)
        if carried is None or carried not in shapes:
            return []
        axes = _axes_after(node, shapes[carried], shapes[tensor])
        found = []
        for piece in self.slices(carried, shapes, splits_batch):
            region = piece.trail[carried]
            if not region.keys() <= axes.keys():
                return []
            moved = {axes[axis]: span for axis, span in region.items()}
            found.append(Slice(piece.source, {**piece.trail, tensor: moved}))
        return found

    def _joined(
        self, node: onnx.NodeProto, axis: int, shapes: Shapes, splits_batch: bool, nests: bool
    ) -> Iterator[Slice]:
        offset = 0
        for name in node.input:
            length = shapes[name][axis]
            inner = self.slices(name, shapes, splits_batch) if nests else []
            for piece in inner or [Slice(name, {name: {}})]:
                region = piece.trail[name]
                start, stop = region.get(axis, (0, length))
                if stop > start:
                    moved = {**region, axis: (offset + start, offset + stop)}
                    yield Slice(piece.source, {**piece.trail, node.output[0]: moved})
            offset += length

    def classes(self, output: str, shape: Sequence[int]) -> int | None:
        """Give the number of classes if an output is a classifier's scores, with the classes varying fastest."""
        sides = [side for side in shape[1:] or shape if side > 1]
        if not sides or _NO_SCORES.search(output.rpartition("/")[2]):
            return None
        if len(sides) > 1:  # a row of scores for each token
            return shape[-1] if len(shape) == 3 and "logits" in output.lower() else None
        node = self.producers.get(output)
        while (carried := self._carried(node)) and node and node.op_type not in ("Tanh", "Relu"):
            node = self.producers.get(carried)
        op = node.op_type if node else ""
        return sides[0] if "Softmax" in op or _DENSE.search(op) or _SCORES.search(output) else None


def _axes_after(node: onnx.NodeProto, before: Sequence[int], after: Sequence[int]) -> dict[int, int]:
    """Where each axis of a node's input lies in its output, if it survives whole."""
    if node.op_type == "Transpose":
        order = _attribute(node, "perm") or range(len(before))[::-1]
        return {source: target for target, source in enumerate(order)}
    if math.prod(before) != math.prod(after):
        return {}
    places = {(math.prod(after[:axis]), side): axis for axis, side in enumerate(after)}
    keys = {axis: (math.prod(before[:axis]), side) for axis, side in enumerate(before)}
    return {axis: places[key] for axis, key in keys.items() if key in places}
