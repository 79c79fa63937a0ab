"""Keras' attention layers."""

from __future__ import annotations

import math
import re
from functools import partial
from itertools import zip_longest

from haoline_analysis.formats.keras.call import KerasLayer, same
from haoline_analysis.graph import Kind, NodeFacts, Shape


def _projection(layer: KerasLayer, part: str, x: int) -> int:
    stored = [weight for name, weight in layer.weights.items() if re.search(f"(^|/|_){part}(_dense)?/", name)]
    dims = layer.shape(stored[0])
    widths = dims[2:] if part == "output" else (math.prod(dims[1:]),)
    return layer.emit(Kind.MATMUL, lambda shape: (*shape[:-1], *widths), [x], stored, part)


def multi_head(layer: KerasLayer) -> int:
    """Called as (query, value, key, attention_mask), of which the last two are optional."""
    order = iter(("query", "value", "key"))
    given = {name or next(order, "mask"): x for name, x in zip_longest(layer.keywords, layer.inputs)}
    query = given.pop("query")
    value = given.pop("value", query)
    key = given.pop("key", value)
    axes = layer["attention_axes"] or [1]
    axes = axes if isinstance(axes, list) else [axes]

    heads = layer["num_heads"] or layer["num_query_heads"]
    kv_heads = layer["num_key_value_heads"] or heads
    project = partial(_projection, layer)

    def as_sequence(shape: Shape) -> Shape:
        """Merge the axes that are attended over into one; any others join the batch."""
        length = math.prod(shape[axis] for axis in axes)
        return math.prod(shape[:-1]) // max(length, 1), length, shape[-1]

    sides = projected = [project("query", query), project("key", key), project("value", value)]
    declared = layer.builder.declared[query].shape
    is_plain = axes == [1] and (declared is None or len(declared) == 3)
    if not is_plain:
        sides = [layer.emit(Kind.VIEW, as_sequence, [side], op="Flatten") for side in projected]
    facts = NodeFacts(heads=heads, kv_heads=kv_heads)
    roles = {"query": 0, "key": 1, "value": 2}
    operands = [*sides, *given.values()]
    mixed = layer.emit(
        Kind.ATTENTION,
        lambda q, k, v, *_: (*q[:-1], v[-1] * heads // kv_heads),
        operands,
        op="Attention",
        facts=facts,
        roles=roles,
    )
    if not is_plain:
        mixed = layer.emit(Kind.VIEW, lambda y, q: (*q[:-1], y[-1]), [mixed, projected[0]], op="Unflatten")
    if layer["use_gate"]:
        gate = layer.emit(Kind.ACTIVATION, same, [project("gate", query)], op="sigmoid")
        mixed = layer.emit(Kind.ELEMENTWISE, same, [mixed, gate], op="Multiply")
    return project("output", mixed)


def single_head(layer: KerasLayer) -> int:
    """Luong's attention or Bahdanau's, called on [query, value, key] with no projections."""
    given = [x for name, x in zip_longest(layer.keywords, layer.inputs) if name != "mask"]
    query, value, key = [*given, given[1]][:3]
    scales = list(layer.weights.values())
    if layer.op == "Attention" and layer["score_mode"] != "concat":
        return layer.emit(
            Kind.ATTENTION,
            lambda q, k, v: (*q[:-1], v[-1]),
            [query, key, value],
            scales,
            facts=NodeFacts(heads=1, kv_heads=1),
            roles={"query": 0, "key": 1, "value": 2},
        )
    pairs = layer.emit(Kind.ELEMENTWISE, lambda q, k: (*q[:-1], *k[-2:]), [query, key], op="Add")
    squashed = layer.emit(Kind.ACTIVATION, same, [pairs], op="tanh")
    scores = layer.emit(Kind.REDUCE, lambda shape: shape[:-1], [squashed], scales, "Sum")
    shares = layer.emit(Kind.SOFTMAX, same, [scores], op="softmax")
    return layer.emit(Kind.MATMUL, lambda s, v: (*s[:-1], v[-1]), [shares, value], op="Matmul")
