"""Recipes that change the width of floats, and pruning.

ONNX Runtime's fp16 converter is not used: it rounds to fp16 between two nodes that are both kept in fp32, which is
just where a norm overflows, and it holds several copies of the weights.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, defs

from haoline_analysis.base import text
from haoline_analysis.compare.values import Array
from haoline_analysis.formats.onnx import lean
from haoline_analysis.formats.onnx.rewrite import editing
from haoline_analysis.formats.onnx.rewrite.draft import WorkingCopy
from haoline_analysis.graph import FP16_MAX

_MASK = 32_000  # half of the range, so that a score can still be added to it
_MASK_FROM = 1e9  # such a value stands for infinity
_SMALLEST = float(np.finfo(np.float16).smallest_subnormal)
_TYPE_ATTRIBUTES = ("to", "dtype")
# Their schemas take fp16, but they hold positions or running sums, or runtimes have no such kernel.
_ALWAYS_FP32 = frozenset(
    {"Range", "CumSum", "TopK", "RoiAlign", "Upsample", "STFT", "DFT", "Det", "Multinomial", "Unique", "NonZero"}
    | {"QuantizeLinear", "DequantizeLinear", "CastLike", "BitCast", "EyeLike", "Bernoulli", "Constant"}
    | {"ConstantOfShape", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "GridSample"}
)
_CARRYING_MASKS = frozenset(
    {"Add", "Sub", "Mul", "Where", "Max", "Min", "Cast", "Identity", "ConstantOfShape", "Trilu", "Expand", "Tile"}
    | {"Slice", "Concat", "Gather", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "ScatterND"}
)
_SHAPE_READERS = ("Shape", "Size")


def to_float32(draft: WorkingCopy) -> None:
    """Turn every float64 into float32, in the inputs and outputs too."""
    limit = np.finfo(np.float32).max
    for tensor in lean.tensors_in(draft.model):
        if tensor.data_type == TensorProto.DOUBLE:
            values = draft.values(tensor)
            narrow = np.where(np.isinf(values), values, values.clip(-limit, limit)).astype(np.float32)
            tensor.CopyFrom(draft.tensor(tensor.name, narrow))
    for graph in lean.graphs_in(draft.graph):
        for info in (*graph.input, *graph.value_info, *graph.output):
            if info.type.tensor_type.elem_type == TensorProto.DOUBLE:
                info.type.tensor_type.elem_type = TensorProto.FLOAT
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i == TensorProto.DOUBLE:
                attribute.i = TensorProto.FLOAT


def prune_weights(draft: WorkingCopy, share: float) -> None:
    """Zero the smallest values of each matrix."""
    for tensor in lean.tensors_in(draft.model):
        is_float = tensor.data_type in (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
        if is_float and sum(side > 1 for side in tensor.dims) > 1:
            values = draft.values(tensor).copy()
            values.flat[np.argsort(np.abs(values), axis=None)[: round(share * values.size)]] = 0
            tensor.CopyFrom(draft.tensor(tensor.name, values))


def _beyond(values: Array) -> Array:
    """The finite values that fp16 cannot hold."""
    if not values.size or -FP16_MAX <= values.min() <= values.max() <= FP16_MAX:
        return np.zeros(0)
    found: Array = values[np.isfinite(values) & (np.abs(values) > FP16_MAX)]
    return found


def _is_mask(beyond: Array) -> Array:
    return (beyond < 0) | (beyond >= _MASK_FROM)


@dataclass
class _Forms:
    """The names of one float tensor in each width, as far as they exist yet."""

    full: str = ""
    half: str = ""


class Halver:
    """Converts to fp16, with a Cast only where a converted node meets one that is kept. Inputs and outputs stay fp32.

    `kept` names an output of each node that must stay in fp32, and `too_large` the tensors that would overflow.
    """

    def __init__(self, draft: WorkingCopy, kept: Collection[str], too_large: Collection[str]) -> None:
        self.draft = draft
        self.kept = kept
        self.too_large = too_large
        self.types = editing.element_types(draft.model)
        self.names = editing.Names(draft.graph)
        self.data = {port.name for graph in lean.graphs_in(draft.graph) for port in graph.input}
        self._dequantized = {node.output[0] for node in draft.graph.node if node.op_type == "DequantizeLinear"}
        self.converted = 0
        self.clamped = 0
        self.left: list[str] = []  # the nodes that were kept for their range
        self._stored: dict[str, TensorProto] = {}
        self._masked: set[str] = set()  # the tensors that hold a mask's huge values
        self._unclamped: set[str] = set()  # those of them that stay in fp32

    def convert(self) -> None:
        self._graph(self.draft.graph, ChainMap())
        editing.drop_unread_weights(self.draft.graph)

    def _graph(self, graph: onnx.GraphProto, forms: ChainMap[str, _Forms]) -> None:
        writer = editing.NodeWriter(graph, self.names)
        self._stored.update((tensor.name, tensor) for tensor in graph.initializer)
        results = {port.name for port in graph.output}
        halved = set()
        for node in list(graph.node):
            if self._passes_mask(node):
                self._masked.update(node.output)
            positions = self._half_positions(node)
            if node.op_type not in _SHAPE_READERS and self._reads_data(node):
                self.data.update(node.output)
            if positions is None and not self._masked.isdisjoint(node.output):
                self._unclamped.update(node.output)
            for body in lean.bodies_of(node):  # what a body casts is not seen outside it
                self._graph(body, ChainMap({}, {name: _Forms(each.full, each.half) for name, each in forms.items()}))
            for position, name in enumerate(node.input):
                if node.op_type in _SHAPE_READERS and name in forms:
                    node.input[position] = forms[name].half or forms[name].full
                elif self._is_float(name):
                    node.input[position] = self._as(name, position in (positions or ()), forms, writer)
            writer.nodes.append(node)
            if positions is not None:
                halved.update(self._halve(node, results, forms, writer))
        for port in graph.output:
            if port.name in forms and port.name not in halved:
                port.name = self._as(port.name, False, forms, writer)
        writer.finish()
        editing.refill(graph.value_info, (info for info in graph.value_info if info.name not in forms))

    def _reads_data(self, node: onnx.NodeProto) -> bool:
        return any(name in self.data or self._is_weight(name) for name in editing.reads(node))

    def _passes_mask(self, node: onnx.NodeProto) -> bool:
        if node.op_type not in _CARRYING_MASKS:
            return False
        if not self._masked.isdisjoint(node.input):
            return True
        held = [each.t for each in node.attribute if each.HasField("t")]
        held += [self._stored[name] for name in node.input if name in self._stored]
        floats = [tensor for tensor in held if tensor.data_type == TensorProto.FLOAT]
        return any(_is_mask(_beyond(self.draft.values(tensor))).any() for tensor in floats)

    def _is_weight(self, name: str) -> bool:
        return name in self._stored and lean.is_external(self._stored[name]) and self._is_float(name)

    def _is_float(self, name: str) -> bool:
        return self.types.get(name) == TensorProto.FLOAT

    def _half_positions(self, node: onnx.NodeProto) -> set[int] | None:
        """The inputs that become fp16 with a node. None if it stays as it is."""
        tensors = [name for name in (*node.input, *node.output) if name]
        if node.domain not in ("", "ai.onnx") or node.op_type in _ALWAYS_FP32 or node.op_type in _SHAPE_READERS:
            return None
        if not self._dequantized.isdisjoint(node.input):  # a Cast in between would hide that it is an int8 layer
            return None
        if lean.bodies_of(node) or not all(map(self.types.get, tensors)) or not any(map(self._is_float, tensors)):
            return None
        # Sizes and positions that are computed in floats need more than fp16's 11 bits.
        if not self._reads_data(node) or not defs.has(node.op_type):
            return None
        if node.op_type == "Cast" and not self._is_float(node.input[0]) and self._counts(node.input[0]):
            return None
        schema = defs.get_schema(node.op_type, self.draft.opset)
        floats = [n for n, name in enumerate(node.input) if self._is_float(name)]
        positions = {n for n in floats if _takes_half(schema.inputs, n)}
        if node.op_type == "Resize":
            positions &= {0}
        results = [n for n, name in enumerate(node.output) if self._is_float(name)]
        if (floats and not positions) or not all(_takes_half(schema.outputs, n) for n in results):
            return None
        if self._is_risky(node, tensors):
            self.left.append(text.clean(node.name or node.output[0]))
            return None
        return positions

    def _counts(self, name: str) -> bool:
        """Whether it may hold integers too large for fp16. A mask's are small, and its readers cast it again."""
        return self.types[name] in (TensorProto.INT32, TensorProto.INT64, TensorProto.DOUBLE)

    def _is_risky(self, node: onnx.NodeProto, tensors: Collection[str]) -> bool:
        if any(text.clean(name) in self.kept for name in node.output):
            return True
        if any(name in self.too_large and name not in self._masked for name in tensors):
            return True
        for name in node.input:
            if name in self._stored and self._is_float(name):
                beyond = _beyond(self.draft.values(self._stored[name]))
                # A divisor or a variance is a real quantity. Only what stands for infinity may be clamped.
                if len(beyond) and (node.op_type in ("Div", "BatchNormalization") or not _is_mask(beyond).all()):
                    return True
        return False

    def _as(self, name: str, is_half: bool, forms: MutableMapping[str, _Forms], writer: editing.NodeWriter) -> str:
        """Name a tensor in one width, making that form if there is none yet."""
        if name not in forms and not is_half:
            return name
        own = forms.setdefault(name, _Forms(full=name))
        if is_half and not own.half and name in self._stored:
            own.half = writer.store(self._half_of(self._stored[name]))
        elif is_half and not own.half:
            own.half = writer.add("Cast", [self._bounded(own.full, writer)], f"{name}_fp16", to=TensorProto.FLOAT16)
        elif not is_half and not own.full:
            own.full = writer.add("Cast", [own.half], f"{name}_fp32", to=TensorProto.FLOAT)
        return own.half if is_half else own.full

    def _bounded(self, name: str, writer: editing.NodeWriter) -> str:
        """A mask that is built from shapes alone stays in fp32 until it is used, so it is clamped there."""
        if name not in self._unclamped:
            return name
        self.clamped += 1
        floor = writer.add("Max", [name, writer.constant(np.float32(-_MASK), f"{name}_floor")], f"{name}_floored")
        return writer.add("Min", [floor, writer.constant(np.float32(_MASK), f"{name}_ceiling")], f"{name}_clamped")

    def _half_of(self, tensor: TensorProto) -> TensorProto:
        values = self.draft.values(tensor)
        if len(_beyond(values)):
            self.clamped += 1
            values = np.where(np.isfinite(values) & (np.abs(values) > FP16_MAX), np.sign(values) * _MASK, values)
        if values.size == 1 and 0 < abs(values.item()) < _SMALLEST:  # an epsilon that must not become zero
            values = np.sign(values) * _SMALLEST
        return self.draft.tensor(self.names.new(f"{tensor.name}_fp16"), np.asarray(values, np.float16))

    def _halve(
        self,
        node: onnx.NodeProto,
        results: Collection[str],
        forms: MutableMapping[str, _Forms],
        writer: editing.NodeWriter,
    ) -> list[str]:
        """Mark a node's outputs as fp16, and list those that leave the graph, which are cast back at once."""
        self.converted += 1
        for attribute in node.attribute:
            if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                attribute.i = TensorProto.FLOAT16
        leaving = []
        for position, name in enumerate(node.output):
            if self._is_float(name) and name in results:
                node.output[position] = half = self.names.new(f"{name}_fp16")
                forms[name] = _Forms(writer.add("Cast", [half], name, output=name, to=TensorProto.FLOAT), half)
                leaving.append(name)
            elif self._is_float(name):
                forms[name] = _Forms(half=name)
        return leaving


def _takes_half(formals: Sequence[defs.OpSchema.FormalParameter], position: int) -> bool:
    return "tensor(float16)" in formals[min(position, len(formals) - 1)].types
