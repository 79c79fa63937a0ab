"""Attention, fused or spelled out, and its heads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from haoline_analysis.blocks.walker import Motif, Walker
from haoline_analysis.costs import products
from haoline_analysis.graph import ABSENT, PRODUCTS, Function, Kind
from haoline_analysis.structure.flow import Origin

_BETWEEN = {Kind.ELEMENTWISE, Kind.ACTIVATION, Kind.VIEW, Kind.CAST, Kind.QUANTIZE, Kind.MOVEMENT}


class Attention(NamedTuple):
    core: Motif  # the scores, the softmax and the weighted sum: what a runtime fuses
    block: Motif  # with its projections
    scores: int  # the node that multiplies queries by keys
    heads: int | None
    head_size: int | None
    kv_heads: int | None
    causal: bool
    window: int | None = None  # how far back a token can look

    def __str__(self) -> str:
        noun = "head" if self.heads == 1 else "heads"
        parts = [f"{self.heads or '?'} {noun} of {self.head_size or '?'}"]
        if self.kv_heads not in (None, self.heads):
            parts.append(f"{self.kv_heads} KV heads")
        if self.causal:
            parts.append("causal")
        if self.window:
            parts.append(f"window {self.window:,}")
        return ", ".join(parts)


def _whole(value: float) -> int | None:
    return int(value) if math.isfinite(value) and value >= 1 and value == int(value) else None


def attentions(walker: Walker) -> Iterator[Attention]:
    causal = _causal_tensors(walker)
    for index in walker.data:
        if walker.kind(index) is Kind.ATTENTION:
            yield _fused(walker, index, causal)
        elif walker.kind(index) is Kind.SOFTMAX and (found := _spelled(walker, index, causal)):
            yield found


def _causal_tensors(walker: Walker) -> set[int]:
    """Tensors that derive from a triangle: a Trilu, a comparison of two position ranges, or a stored square mask."""
    flow = walker.flow
    found = {
        tensor
        for tensor, weight in flow.graph.weights.items()
        if len(weight.shape) == 4 and weight.shape[:2] == (1, 1) and weight.shape[2] == weight.shape[3] >= 128
    }
    positions: set[int] = set()
    for index, node in enumerate(walker.nodes):
        if node.kind in PRODUCTS or node.kind is Kind.SOFTMAX or not (inputs := flow.value_inputs(index)):
            continue
        follows_range = flow.node_origin[index] is not Origin.DATA and positions.intersection(inputs)
        if node.function is Function.RANGE or follows_range:
            positions.update(node.outputs)
        compares = node.function is Function.ORDERING and positions.issuperset(inputs)
        if compares or node.function is Function.TRIANGLE or found.intersection(inputs):
            found.update(node.outputs)
    return found - {ABSENT}


def _is_data_product(walker: Walker, index: int) -> bool:
    return walker.kind(index) is Kind.MATMUL and len(walker.inputs[index]) > 1 and not walker.is_projection(index)


def _is_scoring(walker: Walker, index: int) -> bool:
    """The queries may be learned, and so no data."""
    if _is_data_product(walker, index):
        return True
    if walker.kind(index) is not Kind.MATMUL:
        return False
    keys = products.operand(walker.nodes[index], "weight", walker.types)
    return (keys.rank or 0) > 2


def _spelled(walker: Walker, softmax: int, causal: set[int]) -> Attention | None:
    before, stops = walker.upstream(walker.inputs[softmax], lambda index: walker.kind(index) not in _BETWEEN, 24)
    scores = max((index for index in stops if _is_scoring(walker, index)), default=ABSENT)
    after = [softmax]
    mixing = ABSENT
    for index in after:
        for reader in walker.readers[index]:
            if _is_data_product(walker, reader):
                mixing = reader
            elif walker.kind(reader) in _BETWEEN and reader not in after and len(after) < 10 and mixing == ABSENT:
                after.append(reader)
    if ABSENT in (scores, mixing):
        return None
    core = walker.descendants([scores], before) | {index for index in after if index < mixing} | {mixing}
    makers = [walker.maker(tensor) for tensor in walker.inputs[scores]]
    # The scale may be split in two, with a factor on each side.
    core.update(maker for maker in makers if walker.with_constant(maker, Function.MUL, Function.DIV))
    query = walker.nodes[scores].operand("x")
    key = walker.nodes[scores].operand("weight")
    values = [tensor for tensor in walker.inputs[mixing] if walker.flow.producer[tensor] not in core]
    block, projections = _with_projections(walker, core, [query, key, *values], mixing)
    heads, head_size, kv_heads = _spelled_heads(walker, scores, projections)
    is_causal = any(causal.intersection(walker.nodes[index].inputs) for index in core)
    return Attention(walker.motif("attention", core), block, scores, heads, head_size, kv_heads, is_causal)


def _spelled_heads(walker: Walker, scores: int, projections: list[int]) -> tuple[int | None, int | None, int | None]:
    node = walker.nodes[scores]
    types = walker.types
    result = products.result(node, types)
    head_size = products.operand(node, "x", types).dim(-1)
    query_width, key_width = (
        math.nan if index == ABSENT else products.result(walker.nodes[index], types).dim(-1)
        for index in projections[:2]
    )
    packed = projections[0] == projections[1]
    if result.rank == 4:
        heads = result.dim(1)
    elif result.rank == 5:
        heads = result.dim(1) * result.dim(2)
    else:  # heads are folded into the batch
        heads = products.ratio(query_width / (3 if packed else 1), head_size)
    kv_heads = products.ratio((key_width - heads * head_size) / 2 if packed else key_width, head_size)
    return _whole(heads), _whole(head_size), _whole(kv_heads) if kv_heads <= heads else None


def _fused(walker: Walker, index: int, causal: set[int]) -> Attention:
    node = walker.nodes[index]
    types = walker.types
    own_projection = node.operand("weight") != ABSENT
    sides = [] if own_projection else [node.operand(role) for role in ("query", "key", "value")]
    block, _ = _with_projections(walker, {index}, sides, index)
    heads = node.facts.heads or products.operand(node, "query", types).dim(1)
    kv_heads = node.facts.kv_heads or products.operand(node, "key", types).dim(1)
    head_size = products.ratio(products.attention_sizes(node, types).query_width, heads)
    is_causal = bool(node.facts.causal or causal.intersection(node.inputs))
    core = Motif("attention", frozenset({index}))
    return Attention(
        core, block, index, _whole(heads), _whole(head_size), _whole(kv_heads), is_causal, node.facts.attention_window
    )


def _with_projections(walker: Walker, core: set[int], sides: list[int], last: int) -> tuple[Motif, list[int]]:
    """The core with what lies between it and its projections, and the projection of each side."""
    nodes = set(core)
    projections = []
    for tensor in sides:
        if tensor == ABSENT:
            projections.append(ABSENT)
            continue
        seen, stops = walker.upstream([tensor], lambda i: walker.kind(i) in PRODUCTS, 64)
        nearest = max((i for i in stops if walker.is_projection(i) or walker.kind(i) is Kind.CONV), default=ABSENT)
        projections.append(nearest if walker.is_projection(nearest) else ABSENT)
        if nearest != ABSENT:
            nodes |= walker.descendants([nearest], seen)
    tail = list[int]()
    step = walker.only_next(last)
    while walker.kind(step) is Kind.MOVEMENT and len(tail) < 4:
        tail.append(step)
        step = walker.only_next(step)
    end = tail[-1] if tail else last
    following = [step] if step != ABSENT else walker.following(end)
    if len(found := [index for index in following if walker.is_projection(index)]) == 1:
        nodes.update(tail, walker.with_bias(found[0]))
    return walker.motif("attention", nodes), projections
