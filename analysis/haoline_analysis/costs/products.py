"""Multiply-accumulates of the ops that do most of the work. NaN means unknown, and spreads by itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from haoline_analysis.graph import ABSENT, UNKNOWN_TYPE, Kind, Node, TensorType

SOFTMAX_FLOPS = 5
_GATE_FLOPS = 3  # bias, activation and combination, per gate element

Types = Sequence[TensorType]


class AttentionSizes(NamedTuple):
    batch: float
    queries: float
    keys: float
    query_width: float
    value_width: float


def operand(node: Node, role: str, types: Types) -> TensorType:
    tensor = node.operand(role)
    return UNKNOWN_TYPE if tensor == ABSENT else types[tensor]


def result(node: Node, types: Types, position: int = 0) -> TensorType:
    tensor = node.outputs[position] if position < len(node.outputs) else ABSENT
    return UNKNOWN_TYPE if tensor == ABSENT else types[tensor]


def ratio(total: float, part: float) -> float:
    return total / part if part else 0.0


def _bias(node: Node, types: Types) -> float:
    return 0.0 if node.operand("bias") == ABSENT else result(node, types).elements


def _conv(node: Node, types: Types) -> tuple[float, float]:
    """Each weight is used once per position: output positions, or input positions when transposed."""
    image = operand(node, "x", types) if node.kind is Kind.DECONV else result(node, types)
    positions = ratio(image.elements, image.dim(node.facts.channel_axis))
    return positions * operand(node, "weight", types).elements, _bias(node, types)


def inner_size(node: Node, types: Types) -> float:
    """Find the size that a matmul sums over, or the input channels of a convolution."""
    axis = node.facts.inner_axis if node.kind is Kind.MATMUL else node.facts.channel_axis
    return node.facts.inner or operand(node, "x", types).dim(axis)


def _matmul(node: Node, types: Types) -> tuple[float, float]:
    if node.facts.equation is not None:
        return _einsum(node, node.facts.equation, types)
    return result(node, types).elements * inner_size(node, types), _bias(node, types)


def _einsum(node: Node, equation: str, types: Types) -> tuple[float, float]:
    """Operands are contracted left to right, as runtimes do."""
    terms, arrow, output = equation.partition("->")
    operands = [types[tensor] for tensor in node.inputs]
    sizes: dict[str, float] = {}
    labelled = []
    for term, tensor in zip(terms.split(","), operands, strict=False):
        spread = (tensor.rank or 0) - len(term.replace("...", ""))
        labels = term.replace("...", "".join(str(n) for n in reversed(range(spread))))
        if tensor.rank != len(labels) or math.isnan(tensor.elements):
            return math.nan, math.nan
        labelled.append(set(labels))
        for axis, label in enumerate(labels):
            sizes[label] = max(sizes.get(label, 0), tensor.dim(axis))
    kept = set(output) if arrow else {label for label in sizes if terms.count(label) == 1}
    kept |= set("0123456789")
    macs = 0.0
    other = 0.0
    held = labelled[0] if labelled else set()
    for position, labels_now in enumerate(labelled[1:], 2):
        held = held | labels_now
        work = math.prod(sizes[label] for label in held)
        remaining = held & kept.union(*labelled[position:])
        if remaining != held:
            macs += work
        else:
            other += work
        held = remaining
    return macs, other if len(operands) != 1 else operands[0].elements


def _length(side: TensorType) -> float:
    """Rank 4 is batch, heads, length, head size. Every other layout has the length second."""
    return side.dim(2 if side.rank == 4 else 1)


def attention_sizes(node: Node, types: Types) -> AttentionSizes:
    query, key, past = (operand(node, role, types) for role in ("query", "key", "past"))
    output = result(node, types)
    batch = query.dim(0)
    queries = _length(query)
    has_key = node.operand("key") != ABSENT
    keys = result(node, types, 1).dim(-2)
    if math.isnan(keys):
        keys = _length(key) if has_key else queries
        keys += 0 if node.operand("past") == ABSENT else past.dim(-2)
    value_width = ratio(output.elements, batch * queries)
    if node.operand("weight") != ABSENT:
        query_width = (operand(node, "weight", types).dim(-1) - value_width) / 2
    else:
        query_width = ratio(query.elements, batch * queries) if has_key else value_width
    return AttentionSizes(batch, queries, keys, query_width, value_width)


def _attention(node: Node, types: Types) -> tuple[float, float]:
    """Both products in full: a causal mask earns no discount."""
    sizes = attention_sizes(node, types)
    rows = sizes.batch * sizes.queries
    macs = rows * sizes.keys * (sizes.query_width + sizes.value_width)
    heads = node.facts.heads or operand(node, "query", types).dim(1)
    other = SOFTMAX_FLOPS * rows * sizes.keys * heads
    if node.operand("weight") != ABSENT:
        macs += rows * operand(node, "weight", types).elements
    if node.operand("bias") != ABSENT:
        other += rows * operand(node, "bias", types).elements
    return macs, other


def _recurrent(node: Node, types: Types) -> tuple[float, float]:
    x = operand(node, "x", types)
    weight = operand(node, "weight", types)
    steps = ratio(x.elements, x.dim(-1))
    if node.facts.matrices is not None:  # of every gate, layer and direction
        matrices = [types[node.inputs[position]] for position in node.facts.matrices]
        return steps * sum(matrix.elements for matrix in matrices), _GATE_FLOPS * result(node, types).elements
    macs = steps * (weight.elements + operand(node, "recurrent", types).elements)
    return macs, _GATE_FLOPS * steps * ratio(weight.elements, x.dim(-1))


# Each gives the MACs, and the FLOPs that are not part of a MAC.
RULES: dict[Kind, Callable[[Node, Types], tuple[float, float]]] = {
    Kind.CONV: _conv,
    Kind.DECONV: _conv,
    Kind.MATMUL: _matmul,
    Kind.ATTENTION: _attention,
    Kind.RECURRENT: _recurrent,
}
