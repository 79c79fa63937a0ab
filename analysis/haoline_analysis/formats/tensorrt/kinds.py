"""TensorRT layer types in format-neutral terms."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeGuard

from haoline_analysis.base import text
from haoline_analysis.formats.tensorrt.layers import Layer
from haoline_analysis.graph import NO_FACTS, Function, Kind, NodeFacts, Shape

# The first pattern found in a layer's type, lower-cased, decides.
_KINDS = [
    ("deconv", Kind.DECONV),
    ("conv|fullyconnected", Kind.CONV),
    ("gemm|matrixmultiply|matmul", Kind.MATMUL),
    ("pool", Kind.POOL),
    ("softmax", Kind.SOFTMAX),
    ("normaliz|lrn", Kind.NORM),
    ("activation|relu", Kind.ACTIVATION),
    ("pointwise|elementwise|scale|unary|select", Kind.ELEMENTWISE),
    ("reduce|topk", Kind.REDUCE),
    ("resize|gridsample", Kind.RESAMPLE),
    ("gather|slice", Kind.LOOKUP),
    ("quantize", Kind.QUANTIZE),
    ("reformat|shuffle|concat|padding|cast|copy|scatter|fill|identity", Kind.MOVEMENT),
    ("noop|shape_call|signal|wait|trainstation|shapehost", Kind.VIEW),
    ("^constant$", Kind.CONSTANT),
]
_NAMED = [(r"Reformatting CopyNode", "Reformat"), (r"\{ForeignNode\[", "Myelin")]
# Generated kernels are named after their steps. These steps may be, or hide, a product.
_MAY_MULTIPLY = re.compile(r"MulSum|Gemm|Mha|Conv|Fc|Matmul|Dot", re.I)


def classify(layer: Layer, has_weights: bool, matrices: Sequence[Shape]) -> tuple[str, Kind, Function, NodeFacts]:
    """A layer's op name, kind, function and cost facts."""
    fields = layer.fields
    named = next((op for pattern, op in _NAMED if re.match(pattern, layer.name)), None)
    plugin = fields.get("PluginType")
    op = text.clean(str(plugin or fields.get("ParameterType") or fields.get("LayerType") or named or "Layer"))
    kind = next((kind for pattern, kind in _KINDS if re.search(pattern, op.lower())), Kind.OPAQUE)
    facts = NO_FACTS
    if plugin or "plugin" in op.lower():
        kind, facts = Kind.OPAQUE, NodeFacts(plugin=True)
    elif op == "kgen":
        kind = Kind.MATMUL if _MAY_MULTIPLY.search(layer.name) else Kind.ELEMENTWISE
    if kind in (Kind.CONV, Kind.DECONV):
        groups = fields.get("Groups")
        facts = NodeFacts(groups=groups if isinstance(groups, int) else 1, channel_axis=_channel_axis(layer))
        kind = kind if has_weights else Kind.OPAQUE
    elif kind is Kind.MATMUL:
        inner = _inner(layer, matrices, trust_input=op != "kgen")
        facts = NodeFacts(inner=inner, hidden_weights=not matrices and len(layer.inputs) < 2)
        kind = Kind.OPAQUE if inner is None else kind
    elif kind is Kind.POOL and _is_sizes(window := fields.get("WindowSize")):
        facts = NodeFacts(pool_window=math.prod(window))
    if kind is Kind.OPAQUE:
        facts = replace(facts, hidden_weights=True)
    adds = fields.get("ElementWiseOperation") == "SUM" or (kind is Kind.CONV and len(layer.inputs) > 1)
    return op, kind, Function.ADD if adds else Function.OTHER, facts


def _is_sizes(value: Any) -> TypeGuard[list[int]]:
    return isinstance(value, list) and all(isinstance(size, int) for size in value)


def _channel_axis(layer: Layer) -> int:
    """Engines with an implicit batch leave the batch out of their shapes."""
    kernel = layer.fields.get("Kernel")
    return -1 - len(kernel) if isinstance(kernel, list) and kernel else 1


def _inner(layer: Layer, matrices: Sequence[Shape], trust_input: bool) -> int | None:
    """The dimension that a product sums over, where the shapes settle it."""
    output = layer.outputs[0].dims if layer.outputs else None
    if not output or output[-1] <= 0:
        return None
    if len(matrices) == 1 and output[-1] in matrices[0][-2:]:
        return math.prod(matrices[0][-2:]) // output[-1]
    if not trust_input or re.search("mha", layer.name, re.I):
        return None
    for tensor in layer.inputs:
        if tensor.dims and tensor.dims[:-1] == output[:-1] and tensor.dims[-1] > 0:
            return tensor.dims[-1]
    return None
