"""Evaluate the small integer arithmetic that exporters use to compute shapes.

onnx.reference could do this, but importing it takes longer than analysing a 7B model, and it would run any op.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from haoline_analysis.formats.onnx.ops import Attributes
from haoline_analysis.formats.onnx.values import HOLE, Array, Value

LARGEST = 4096  # elements

Rule = Callable[..., Any]  # (attributes, the output's shape, *operands)


def _plain(function: Callable[..., Any]) -> Rule:
    return lambda a, shape, *operands: function(*operands)


def _variadic(function: Callable[..., Any]) -> Rule:
    return lambda a, shape, *operands: functools.reduce(function, operands)


def _reduction(function: Callable[..., Any]) -> Rule:
    def rule(a: Attributes, shape: object, x: Array, axes: Array | None = None) -> Any:
        chosen = tuple(a.get("axes", ()) if axes is None else axes.tolist())
        return x if not chosen and a.get("noop_with_empty_axes") else function(x, axis=chosen or None)

    return rule


def _first(a: Attributes, shape: object, x: Array, *_: object) -> Array:
    return x


def _divide(x: Array, y: Array) -> Any:
    # ONNX truncates towards zero where numpy floors.
    return np.sign(x) * np.sign(y) * (np.abs(x) // np.abs(y)) if x.dtype.kind in "iu" else x / y


def _slice(a: Attributes, shape: object, x: Array, *operands: Array | None) -> Any:
    given = [None if operand is None else operand.reshape(-1).tolist() for operand in operands]
    starts, ends, axes, steps = [*given, None, None][:4] if given else (a["starts"], a["ends"], a.get("axes"), None)
    assert starts is not None and ends is not None
    index = [slice(None)] * x.ndim
    for n, axis in enumerate(axes or range(len(starts))):
        index[axis] = slice(starts[n], ends[n], steps[n] if steps else 1)
    return x[tuple(index)]


def _concat(a: Attributes, shape: object, *parts: Array) -> Array:
    return np.concatenate(parts, axis=int(a.get("axis", 1)))


def _fill(a: Attributes, shape: tuple[int, ...], _: Array) -> Array:
    return np.full(shape, numpy_helper.to_array(a["value"]).item() if "value" in a else 0)


def _scatter(a: Attributes, shape: object, x: Array, indices: Array, updates: Array) -> Array | None:
    if a.get("reduction", "none") != "none":
        return None
    out = x.copy()
    out[tuple(np.moveaxis(indices, -1, 0))] = updates
    return out


def _clip(a: Attributes, shape: object, x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    return np.clip(x, a.get("min") if low is None else low, a.get("max") if high is None else high)


# These only rearrange their data, so an unknown size can pass through them.
_REARRANGING: dict[str, Rule] = {
    **dict.fromkeys(("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten"), _first),
    "Gather": lambda a, shape, x, indices: np.take(x, indices, axis=a.get("axis", 0)),
    "Concat": _concat,
    "Slice": _slice,
}
_UFUNCS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Pow": np.float_power,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.round,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Where": np.where,
    "Tile": np.tile,
}
_RULES: dict[str, Rule] = {
    **_REARRANGING,
    **{op: _plain(function) for op, function in _UFUNCS.items()},
    "Min": _variadic(np.minimum),
    "Max": _variadic(np.maximum),
    "Sum": _variadic(np.add),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "Cast": _first,
    "CastLike": _first,
    "Clip": _clip,
    "ConstantOfShape": _fill,
    "ScatterND": _scatter,
    "Mod": lambda a, shape, x, y: np.fmod(x, y) if a.get("fmod") else np.mod(x, y),
    "Expand": lambda a, shape, x, _: np.broadcast_to(x, shape),
    "Transpose": lambda a, shape, x: np.transpose(x, a.get("perm")),
    "Range": lambda a, shape, start, _, step: start + step * np.arange(shape[0]),
}


def fold(op: str, attributes: Attributes, inputs: Sequence[Value | None], output: Value) -> Array | None:
    """Compute the output's value, if its operands are known and it is small."""
    if op not in _RULES or not output.code or output.shape is None or not output.type.elements <= LARGEST:
        return None
    operands: list[Any] = []
    for position, value in enumerate(inputs[:1] if op == "CastLike" else inputs):
        holes_pass = op == "Concat" or (op in _REARRANGING and position == 0)
        if value is None:
            operands.append(None)
            continue
        array = value.partial if holes_pass else value.array
        if array is None:
            return None
        operands.append(array)
    try:
        with np.errstate(all="ignore"):
            result = _RULES[op](attributes, output.shape, *operands)
            if result is None:
                return None
            dtype = helper.tensor_dtype_to_np_dtype(output.code)
            return None if dtype.kind == "O" else np.asarray(result).astype(dtype).reshape(output.shape)  # type: ignore[arg-type]
    except (ValueError, IndexError, TypeError, KeyError):
        return None


def fold_shape(op: str, attributes: Attributes, x: Value) -> Array | None:
    """Compute the result of Shape or Size, which need no values."""
    if x.shape is None:
        return None
    if op == "Size":
        return np.array(int(x.type.elements), np.int64) if x.type.elements < 2**62 else None
    dims = x.shape[attributes.get("start", 0) : attributes.get("end")]
    return np.array([HOLE if dim is None else dim for dim in dims], np.int64)


def split_sizes(length: int, parts: int | None = None, chunk: int | None = None) -> list[int]:
    """Divide a length into even pieces with a shorter last one, by their number or their size."""
    size = chunk or math.ceil(length / (parts or 1)) or 1
    return [min(size, length - start) for start in range(0, length, size)]
