"""Keras layers as nodes. A layer's weights come from the file; its output shape comes from its configuration."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from haoline_analysis.base import text
from haoline_analysis.formats.builder import Builder, Known, by_op, reshaped, window_output
from haoline_analysis.graph import Function, Kind, NodeFacts, Shape

ShapeRule = Callable[..., Any]  # from the shapes of the data inputs
_POLICY_TYPES = {"bfloat16": "bf16", "float16": "fp16", "float64": "fp64"}  # the first name contains the second
# Layers go by their class, and activations by the name that a layer's configuration gives them.
_FUNCTIONS = by_op(
    {
        Function.ADD: "Add",
        Function.SUB: "Subtract",
        Function.MUL: "Multiply",
        Function.EXP: "exponential",
        Function.MAX: "Maximum ReLU relu",
        Function.MIN: "Minimum",
        Function.CLIP: "relu6 hard_tanh",
        Function.TANH: "tanh",
        Function.SIGMOID: "sigmoid",
        Function.HARD_SIGMOID: "hard_sigmoid",
        Function.SOFTPLUS: "softplus",
        Function.BATCH_NORM: "BatchNormalization",
        Function.CONCAT: "Concatenate",
        Function.RESHAPE: "Reshape",
        Function.TRANSPOSE: "Permute",
    }
)


@dataclass(frozen=True)
class KerasLayer:
    """One call of one layer."""

    builder: Builder
    op: str
    config: Mapping[str, Any]
    scope: tuple[str, ...]
    inputs: Sequence[int]
    weights: Mapping[str, int]  # by their names in the file, in order
    keywords: Sequence[str] = ()  # that each input was passed by; empty for a positional one

    def __getitem__(self, key: str) -> Any:
        return self.config.get(key)

    @property
    def channel_axis(self) -> int:
        return 1 if self["data_format"] == "channels_first" else -1

    @property
    def attributes(self) -> dict[str, str]:
        """Pick the settings that are short enough to show."""
        shown = {key: value for key, value in self.config.items() if key not in ("name", "trainable")}
        return {text.clean(key): text.clean(str(value)) for key, value in shown.items() if _is_plain(value)}

    def _function(self, op: str) -> Function:
        if op == "ReLU" and self["max_value"] is not None:
            return Function.CLIP
        return _FUNCTIONS.get(op, Function.OTHER)

    def shape(self, weight: int) -> Shape:
        return self.builder.weights[weight].shape

    def emit(
        self,
        kind: Kind,
        rule: ShapeRule | None,
        inputs: Sequence[int],
        weights: Sequence[int] = (),
        op: str = "",
        **rest: Any,
    ) -> int:
        name = "/".join((*self.scope, op) if op else self.scope)
        dtype = next((ours for theirs, ours in _POLICY_TYPES.items() if theirs in str(self["dtype"])), "fp32")
        if kind is not Kind.OPAQUE:
            rest.setdefault("function", self._function(op or self.op))
        rest.setdefault("roles", {"x": 0, "weight": len(inputs), "bias": len(inputs) + 1})

        def infer(*operands: Known) -> list[Known]:
            return [Known(dtype, rule(*(operand.shape for operand in operands[: len(inputs)])))] if rule else []

        output = self.builder.tensor(name, dtype)
        return self.builder.node(
            name,
            op or self.op,
            kind,
            [*inputs, *weights],
            [output],
            infer,
            scope=self.scope,
            attributes=self.attributes,
            **rest,
        )

    def whole(self, kind: Kind, rule: ShapeRule | None, **rest: Any) -> int:
        """Add the layer as one node, and return its result."""
        return self.emit(kind, rule, self.inputs, list(self.weights.values()), **rest)

    def activated(self, x: int) -> int:
        name = self["activation"] if isinstance(self["activation"], str) else "activation"
        if self["activation"] in (None, "linear"):
            return x
        return self.emit(Kind.SOFTMAX if "softmax" in name else Kind.ACTIVATION, _same, [x], op=text.clean(name))


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str | list) and len(str(value)) < 40)


def _same(shape: Shape, *_: Shape) -> Shape:
    return shape


def _spatial(layer: KerasLayer, shape: Shape, side: Callable[[int, int], int], channels: int | None = None) -> Shape:
    first = layer.channel_axis == 1
    sides = [side(size, n) for n, size in enumerate(shape[2:] if first else shape[1:-1])]
    channels = channels or shape[layer.channel_axis]
    return (shape[0], channels, *sides) if first else (shape[0], *sides, channels)


def _each(value: Any, position: int) -> Any:
    return value[position] if isinstance(value, list) else value


def _sliding(layer: KerasLayer, window: Any, channels: int | None = None) -> ShapeRule:
    def side(size: int, n: int) -> int:
        steps = (_each(value, n) for value in (window, layer["strides"] or window, layer["dilation_rate"] or 1))
        return window_output(size, next(steps), next(steps), next(steps), layer["padding"])

    return lambda shape: _spatial(layer, shape, side, channels)


def _conv(layer: KerasLayer) -> int:
    kernel, *rest = layer.weights.values()
    *window, inputs, outputs = layer.shape(kernel)
    is_depthwise = layer.op.startswith(("Depthwise", "Separable"))
    facts = NodeFacts(channel_axis=layer.channel_axis, groups=inputs if is_depthwise else layer["groups"] or 1)
    rule = _sliding(layer, window, inputs * outputs if is_depthwise else outputs)
    if not layer.op.startswith("Separable"):
        return layer.activated(layer.whole(Kind.CONV, rule, facts=facts))
    x = layer.emit(Kind.CONV, rule, layer.inputs, [kernel], "Depthwise", facts=facts)
    pointwise = lambda shape: _spatial(layer, shape, lambda size, _: size, layer["filters"])  # noqa: E731
    return layer.activated(layer.emit(Kind.CONV, pointwise, [x], rest, "Pointwise", facts=replace(facts, groups=1)))


def _transposed(layer: KerasLayer) -> int:
    def side(size: int, n: int) -> int:
        kernel = (_each(layer["kernel_size"], n) - 1) * _each(layer["dilation_rate"] or 1, n) + 1
        stride = _each(layer["strides"], n)
        if layer["output_padding"] is not None:
            trimmed = 2 * (kernel // 2) if layer["padding"] == "same" else 0
            return int((size - 1) * stride + kernel - trimmed + _each(layer["output_padding"], n))
        return int(size * stride + (max(kernel - stride, 0) if layer["padding"] == "valid" else 0))

    facts = NodeFacts(channel_axis=layer.channel_axis)
    return layer.activated(
        layer.whole(Kind.DECONV, lambda shape: _spatial(layer, shape, side, layer["filters"]), facts=facts)
    )


def _dense(layer: KerasLayer) -> int:
    inputs, outputs = layer.shape(next(iter(layer.weights.values())))

    def rule(shape: Shape) -> Shape:
        if shape[-1] != inputs:
            raise ValueError(f"it takes {inputs} features, not {shape[-1]}")
        return (*shape[:-1], outputs)

    return layer.activated(layer.whole(Kind.MATMUL, rule))


def _recurrent(layer: KerasLayer) -> int:
    config = layer["layer"]["config"] if layer.op == "Bidirectional" else layer.config
    width = config["units"] * (2 if layer["merge_mode"] == "concat" else 1)
    # Each direction stores a kernel, a recurrent kernel and perhaps a bias.
    group = 3 if config.get("use_bias", True) else 2
    matrices = [len(layer.inputs) + n for n in range(len(layer.weights)) if n % group < 2]
    return layer.whole(
        Kind.RECURRENT,
        lambda shape, *_: (*shape[: 2 if config.get("return_sequences") else 1], width),
        facts=NodeFacts(matrices=tuple(matrices)),
    )


def _attention(layer: KerasLayer) -> int:
    """Called as (query, value, key, attention_mask), of which the last two are optional."""
    order = iter(("query", "value", "key"))
    given = {name or next(order, "mask"): x for name, x in zip_longest(layer.keywords, layer.inputs)}
    query = given.pop("query")
    value = given.pop("value", query)
    key = given.pop("key", value)
    axes = layer["attention_axes"] or [1]
    axes = axes if isinstance(axes, list) else [axes]

    def project(part: str, x: int) -> int:
        stored = [weight for name, weight in layer.weights.items() if re.search(f"(^|/|_){part}(_dense)?/", name)]
        dims = layer.shape(stored[0])
        width = dims[-1] if part == "output" else math.prod(dims[1:])
        return layer.emit(Kind.MATMUL, lambda shape: (*shape[:-1], width), [x], stored, part)

    def as_sequence(shape: Shape) -> Shape:
        """Merge the axes that are attended over into one; any others join the batch."""
        length = math.prod(shape[axis] for axis in axes)
        return math.prod(shape[:-1]) // max(length, 1), length, shape[-1]

    sides = projected = [project("query", query), project("key", key), project("value", value)]
    declared = layer.builder.declared[query].shape
    is_plain = axes == [1] and (declared is None or len(declared) == 3)
    if not is_plain:
        sides = [layer.emit(Kind.VIEW, as_sequence, [side], op="Flatten") for side in projected]
    facts = NodeFacts(heads=layer["num_heads"], kv_heads=layer["num_heads"])
    roles = {"query": 0, "key": 1, "value": 2}
    operands = [*sides, *given.values()]
    mixed = layer.emit(
        Kind.ATTENTION, lambda q, k, v, *_: (*q[:-1], v[-1]), operands, op="Attention", facts=facts, roles=roles
    )
    if not is_plain:
        mixed = layer.emit(Kind.VIEW, lambda y, q: (*q[:-1], y[-1]), [mixed, projected[0]], op="Unflatten")
    return project("output", mixed)


def _concatenated(layer: KerasLayer, *shapes: Shape) -> Shape:
    result = list(shapes[0])
    axis = layer.config.get("axis", -1)
    result[axis] = sum(shape[axis] for shape in shapes)
    return tuple(result)


def _edges(layer: KerasLayer, shape: Shape, key: str, sign: int) -> Shape:
    pairs = layer[key] if len(shape) > 3 else [layer[key]]
    return _spatial(layer, shape, lambda size, n: size + sign * sum(pairs[n]))


def _node(kind: Kind, rule: Callable[..., Any], **rest: Any) -> Callable[[KerasLayer], int]:
    return lambda layer: layer.whole(kind, lambda *shapes: rule(layer, *shapes), **rest)


def _unchanged(layer: KerasLayer, shape: Shape, *_: Shape) -> Shape:
    return shape


def _global_pool(layer: KerasLayer, shape: Shape) -> Shape:
    return _spatial(layer, shape, lambda *_: 1) if layer["keepdims"] else (shape[0], shape[layer.channel_axis])


def _embedding(layer: KerasLayer) -> int:
    table = next(iter(layer.weights.values()))
    return layer.emit(Kind.LOOKUP, lambda rows, ids: (*ids, rows[-1]), [table, *layer.inputs])


LAYERS: list[tuple[str, Callable[[KerasLayer], int]]] = [
    (r"Conv\dDTranspose", _transposed),
    (r"(Depthwise|Separable)?Conv\dD", _conv),
    (r"Dense", _dense),
    (r"LSTM|GRU|SimpleRNN|Bidirectional", _recurrent),
    (r"MultiHeadAttention", _attention),
    (r"Embedding", _embedding),
    (r"Activation", lambda layer: layer.activated(layer.inputs[0])),
    (r"(Leaky|P|Thresholded)?Re[Ll][Uu]6?|ELU|Gelu|Silu|Sigmoid|Tanh|HardS\w+", _node(Kind.ACTIVATION, _unchanged)),
    (r"Softmax", _node(Kind.SOFTMAX, _unchanged)),
    (r"BatchNormalization", _node(Kind.NORM, _unchanged)),
    (r"(Layer|Group|Unit|RMS)Normalization", _node(Kind.NORM, _unchanged)),
    (
        r"Add|Subtract|Multiply|Average|Maximum|Minimum|(True)?Divide|Rescaling|Normalization",
        _node(Kind.ELEMENTWISE, lambda _, *s: np.broadcast_shapes(*map(tuple, s))),
    ),
    (
        r"(Max|Average)Pooling\dD",
        lambda layer: layer.whole(
            Kind.POOL,
            _sliding(layer, layer["pool_size"]),
            facts=NodeFacts(pool_window=int(np.prod(layer["pool_size"]))),
        ),
    ),
    (r"Global(Max|Average)Pooling\dD", _node(Kind.POOL, _global_pool)),
    (
        r"UpSampling\dD",
        _node(
            Kind.RESAMPLE, lambda layer, shape: _spatial(layer, shape, lambda size, n: size * _each(layer["size"], n))
        ),
    ),
    (
        r"Resizing",
        _node(Kind.RESAMPLE, lambda layer, shape: _spatial(layer, shape, lambda _, n: layer[("height", "width")[n]])),
    ),
    (r"ZeroPadding\dD", _node(Kind.MOVEMENT, lambda layer, shape: _edges(layer, shape, "padding", 1))),
    (r"Cropping\dD", _node(Kind.MOVEMENT, lambda layer, shape: _edges(layer, shape, "cropping", -1))),
    (r"Concatenate", _node(Kind.MOVEMENT, _concatenated)),
    (
        r"Permute",
        _node(Kind.MOVEMENT, lambda layer, shape: [shape[n] for n in (0, *layer["dims"])]),
    ),
    (r"RepeatVector", _node(Kind.MOVEMENT, lambda layer, shape: (shape[0], layer["n"], shape[1]))),
    (r"Flatten", _node(Kind.VIEW, lambda _, shape: (shape[0], math.prod(shape[1:])))),
    (r"Reshape", _node(Kind.VIEW, lambda layer, shape: reshaped(shape, [shape[0], *layer["target_shape"]]))),
    (
        r"\w*Dropout\w*|GaussianNoise|Identity|Masking|ActivityRegularization|Random(Flip|Rotation|Zoom|Contrast|Translation)",
        _node(Kind.VIEW, _unchanged),
    ),
]
