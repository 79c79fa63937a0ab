"""TensorFlow operators: what each is, and the shape of its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from haoline_analysis.formats.builder import Known, by_op, reshaped, window_output
from haoline_analysis.formats.tensorflow.protos import DTYPES
from haoline_analysis.graph import Function, Kind

Attributes = Mapping[str, Any]
Rule = Callable[..., Known | Sequence[Known]]  # takes the attributes, then the inputs

_LARGEST_VALUE = 1024
_FOLDED: dict[str, Callable[..., Any]] = {
    "Add": np.add, "AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply, "FloorDiv": np.floor_divide,
    "FloorMod": np.mod, "RealDiv": np.divide, "Maximum": np.maximum, "Minimum": np.minimum, "Neg": np.negative,
    "Floor": np.floor, "Ceil": np.ceil, "Equal": np.equal, "Less": np.less, "Greater": np.greater,
    "GreaterEqual": np.greater_equal, "SelectV2": np.where,
}  # fmt: skip


def _viewed(x: Known, view: Callable[[Any], Any]) -> Known:
    """Let numpy rearrange the value, or else a stand-in that has the shape and no memory."""
    result = np.asarray(view(np.broadcast_to(False, tuple(x.shape)) if x.value is None else x.value))
    return Known(x.dtype, result.shape, None if x.value is None else result)


def pointwise(op: str) -> Rule:
    def rule(a: Attributes, *xs: Known) -> Known:
        compares = any(word in op for word in ("Equal", "Less", "Greater", "Logical", "IsNan"))
        shape = np.broadcast_shapes(*(tuple(x.shape) for x in xs))
        with np.errstate(all="ignore"):
            value = (
                np.asarray(_FOLDED[op](*(x.value for x in xs)))
                if op in _FOLDED and all(x.value is not None for x in xs)
                else None
            )
        return Known("bool" if compares else xs[-1].dtype, shape, value)

    return rule


def _same(a: Attributes, x: Known, *_: Known) -> Known:
    return Known(x.dtype, x.shape)


def spatial_axes(a: Attributes, rank: int) -> range:
    return range(2, rank) if a.get("data_format", "").startswith("NC") else range(1, rank - 1)


def _windowed(a: Attributes, x: Known, kernel: Sequence[int], channels: int | None = None) -> Known:
    shape = list(x.shape)
    axes = spatial_axes(a, len(x.shape))
    pads = a.get("explicit_paddings")
    for axis, side in zip(axes, kernel, strict=True):
        size = shape[axis] + (pads[2 * axis] + pads[2 * axis + 1] if pads else 0)
        dilation = (a.get("dilations") or [1] * len(shape))[axis]
        shape[axis] = window_output(size, side, a["strides"][axis], dilation, "valid" if pads else a["padding"])
    shape[1 if axes.start == 2 else -1] = channels or shape[1 if axes.start == 2 else -1]
    return Known(x.dtype, shape)


def _matmul(a: Attributes, x: Known, y: Known, *_: Known) -> Known:
    rows, inner = x.shape[-2:][:: -1 if a.get("transpose_a") or a.get("adj_x") else 1]
    other, columns = y.shape[-2:][:: -1 if a.get("transpose_b") or a.get("adj_y") else 1]
    if inner + 0 != other:
        raise ValueError(f"its inner sizes are {inner} and {other}")
    return Known(x.dtype, (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), rows, columns))


def _einsum(a: Attributes, *xs: Known) -> Known:
    terms, output = a["equation"].split("->")
    sizes: dict[str, tuple[int, ...]] = {}
    for term, x in zip(terms.replace("...", "*").split(","), xs, strict=True):
        at = 0
        for label in term:
            width = len(x.shape) - len(term) + 1 if label == "*" else 1
            sizes[label] = np.broadcast_shapes(sizes.get(label, ()), x.shape[at : at + width])
            at = at + width
    return Known(xs[0].dtype, [size for label in output.replace("...", "*") for size in sizes[label]])


def _strided_slice(a: Attributes, x: Known, begin: Known, end: Known, strides: Known) -> Known:
    index: list[Any] = []
    for n, (start, stop, step) in enumerate(
        zip(begin.value.tolist(), end.value.tolist(), strides.value.tolist(), strict=True)
    ):
        masks = {
            name
            for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
            if a.get(f"{name}_mask", 0) >> n & 1
        }
        span = slice(None if "begin" in masks else start, None if "end" in masks else stop, step)
        if "ellipsis" in masks:
            index.append(...)
        elif "new_axis" in masks:
            index.append(None)
        elif "shrink_axis" in masks:
            index.append(start)
        else:
            index.append(span)
    return _viewed(x, lambda array: array[tuple(index)])


def _joined(xs: Sequence[Known], axis: int) -> Known:
    shape = list(xs[0].shape)
    shape[axis] = sum(x.shape[axis] for x in xs)
    known = all(x.value is not None for x in xs)
    return Known(xs[0].dtype, shape, np.concatenate([x.value for x in xs], axis) if known else None)


def _split(x: Known, axis: int, sizes: Sequence[int]) -> list[Known]:
    rest = x.shape[axis] - sum(size for size in sizes if size >= 0)
    at = axis % len(x.shape)
    return [Known(x.dtype, (*x.shape[:at], rest if size < 0 else size, *x.shape[at + 1 :])) for size in sizes]


def _reduce(a: Attributes, x: Known, axes: Known) -> Known:
    chosen = {axis % len(x.shape) for axis in axes.value.reshape(-1).tolist()}
    return Known(
        x.dtype, [1 if n in chosen else size for n, size in enumerate(x.shape) if a.get("keep_dims") or n not in chosen]
    )


def _product(a: Attributes, x: Known, axes: Known) -> Known:
    result = _reduce(a, x, axes)
    return (
        result
        if x.value is None or math.prod(result.shape) != 1
        else result._replace(value=x.value.prod().reshape(result.shape))
    )


def _gather(a: Attributes, x: Known, indices: Known, axis: Known | None = None) -> Known:
    at = (0 if axis is None else int(axis.value)) % len(x.shape)
    value = None if x.value is None or indices.value is None else np.asarray(np.take(x.value, indices.value, at))
    return Known(x.dtype, (*x.shape[:at], *indices.shape[a.get("batch_dims", 0) :], *x.shape[at + 1 :]), value)


def _range(a: Attributes, start: Known, limit: Known, delta: Known) -> Known:
    count = max(math.ceil((limit.value.item() - start.value.item()) / delta.value.item()), 0)
    return Known(
        start.dtype, (count,), start.value + delta.value * np.arange(count) if count <= _LARGEST_VALUE else None
    )


def _blocks(x: Known, block: Known, edges: Known, to_batch: bool) -> Known:
    shape = list(x.shape)
    factors = block.value.tolist()
    for axis, (factor, pair) in enumerate(zip(factors, edges.value.tolist(), strict=True), 1):
        shape[axis] = (shape[axis] + sum(pair)) // factor if to_batch else shape[axis] * factor - sum(pair)
    shape[0] = shape[0] * math.prod(factors) if to_batch else shape[0] // math.prod(factors)
    return Known(x.dtype, shape)


def _reshape(a: Attributes, x: Known, target: Known) -> Known:
    shape = reshaped(x.shape, target.value.reshape(-1).tolist())
    return Known(x.dtype, shape, None if x.value is None else x.value.reshape(shape))


def _slice(a: Attributes, x: Known, begin: Known, size: Known) -> Known:
    spans = (slice(b, None if s < 0 else b + s) for b, s in zip(begin.value.tolist(), size.value.tolist(), strict=True))
    return _viewed(x, lambda array: array[tuple(spans)])


def _unpack(a: Attributes, x: Known) -> list[Known]:
    rows = _viewed(x, lambda array: np.moveaxis(array, a.get("axis", 0), 0))
    return [
        Known(x.dtype, rows.shape[1:], None if x.value is None else np.asarray(rows.value[n]))
        for n in range(rows.shape[0])
    ]


def _cast(a: Attributes, x: Known) -> Known:
    dtype = DTYPES.get(a["DstT"], "")
    if x.value is None:
        return Known(dtype, x.shape)
    return Known(dtype, x.shape, x.value.astype(int if "int" in dtype else float))


_POINTWISE = """Add AddV2 AddN Sub Mul RealDiv Div DivNoNan FloorDiv FloorMod Pow Square Sqrt Rsqrt Exp Expm1 Log
    Log1p Neg Abs Sign Floor Ceil Round Maximum Minimum SquaredDifference Erf Erfc Sin Cos Reciprocal Equal NotEqual
    Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr LogicalNot IsNan Select SelectV2 ClipByValue"""
_TABLE: list[tuple[str, Kind, Rule]] = [
    *((op, Kind.ELEMENTWISE, pointwise(op)) for op in _POINTWISE.split()),
    ("BiasAdd Cumsum MatrixBandPart", Kind.ELEMENTWISE, _same),
    ("Relu Relu6 LeakyRelu Elu Selu Sigmoid Tanh Softplus Softsign", Kind.ACTIVATION, _same),
    ("Softmax LogSoftmax", Kind.SOFTMAX, _same),
    ("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 LRN", Kind.NORM, _same),
    ("FakeQuantWithMinMaxVars FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVarsPerChannel", Kind.QUANTIZE, _same),
    ("Conv2D Conv3D", Kind.CONV, lambda a, x, w: _windowed(a, x, w.shape[:-2], w.shape[-1])),
    ("DepthwiseConv2dNative", Kind.CONV, lambda a, x, w: _windowed(a, x, w.shape[:-2], w.shape[-2] * w.shape[-1])),
    ("Conv2DBackpropInput Conv3DBackpropInputV2", Kind.DECONV, lambda a, sizes, w, x: Known(x.dtype, sizes.value)),
    (
        "MaxPool AvgPool MaxPool3D AvgPool3D",
        Kind.POOL,
        lambda a, x: _windowed(a, x, [a["ksize"][n] for n in spatial_axes(a, len(x.shape))]),
    ),
    ("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", Kind.MATMUL, _matmul),
    ("Einsum", Kind.MATMUL, _einsum),
    ("Mean Sum Max Min All Any", Kind.REDUCE, _reduce),
    ("Prod", Kind.REDUCE, _product),
    ("ArgMax ArgMin", Kind.REDUCE, lambda a, x, axis: _reduce(a, x, axis)._replace(dtype="int64")),
    ("TopKV2", Kind.REDUCE, lambda a, x, k: [Known(dtype, (*x.shape[:-1], k.value)) for dtype in (x.dtype, "int32")]),
    (
        "ResizeBilinear ResizeNearestNeighbor ResizeBicubic",
        Kind.RESAMPLE,
        lambda a, x, size: Known(x.dtype, (x.shape[0], *size.value, x.shape[3])),
    ),
    ("Gather GatherV2 ResourceGather", Kind.LOOKUP, _gather),
    ("StridedSlice", Kind.LOOKUP, _strided_slice),
    ("Slice", Kind.LOOKUP, _slice),
    ("Shape", Kind.SHAPE, lambda a, x: Known("int32", (len(x.shape),), np.array(x.shape, np.int64))),
    ("Size", Kind.SHAPE, lambda a, x: Known("int32", (), np.array(math.prod(x.shape)))),
    ("ZerosLike OnesLike", Kind.SHAPE, _same),
    ("Cast", Kind.CAST, _cast),
    ("Reshape", Kind.VIEW, _reshape),
    ("ExpandDims", Kind.VIEW, lambda a, x, axis: _viewed(x, lambda array: np.expand_dims(array, axis.value.item()))),
    (
        "Squeeze",
        Kind.VIEW,
        lambda a, x: _viewed(x, lambda array: array.squeeze(tuple(a.get("squeeze_dims") or ()) or None)),
    ),
    ("Transpose", Kind.MOVEMENT, lambda a, x, order: _viewed(x, lambda array: array.transpose(order.value.tolist()))),
    ("ConcatV2", Kind.MOVEMENT, lambda a, *xs: _joined(xs[:-1], int(xs[-1].value))),
    (
        "Pack",
        Kind.MOVEMENT,
        lambda a, *xs: _joined(
            [_viewed(x, lambda v: np.expand_dims(v, a.get("axis", 0))) for x in xs], a.get("axis", 0)
        ),
    ),
    ("Unpack", Kind.MOVEMENT, _unpack),
    (
        "Split",
        Kind.MOVEMENT,
        lambda a, axis, x: _split(x, int(axis.value), [x.shape[int(axis.value)] // a["num_split"]] * a["num_split"]),
    ),
    ("SplitV", Kind.MOVEMENT, lambda a, x, sizes, axis: _split(x, int(axis.value), sizes.value.tolist())),
    ("Pad PadV2 MirrorPad", Kind.MOVEMENT, lambda a, x, pads, *_: Known(x.dtype, np.add(x.shape, pads.value.sum(1)))),
    ("Tile", Kind.MOVEMENT, lambda a, x, times: Known(x.dtype, np.multiply(x.shape, times.value))),
    ("BroadcastTo", Kind.MOVEMENT, lambda a, x, shape: Known(x.dtype, shape.value)),
    ("Fill", Kind.MOVEMENT, lambda a, shape, x: Known(x.dtype, shape.value)),
    ("Range", Kind.MOVEMENT, _range),
    ("ReverseV2", Kind.MOVEMENT, _same),
    ("SpaceToBatchND", Kind.MOVEMENT, lambda a, x, block, pads: _blocks(x, block, pads, True)),
    ("BatchToSpaceND", Kind.MOVEMENT, lambda a, x, block, crops: _blocks(x, block, crops, False)),
    ("RandomUniform RandomStandardNormal", Kind.ELEMENTWISE, lambda a, shape: Known("fp32", shape.value)),
    # A tensor list is taken as one tensor, with its length first.
    ("TensorListFromTensor TensorListStack", Kind.VIEW, _same),
    (
        "TensorListReserve",
        Kind.MOVEMENT,
        lambda a, element, count: Known(DTYPES.get(a["element_dtype"]), (count.value, 0)),
    ),
    ("TensorListGetItem", Kind.LOOKUP, lambda a, items, *_: Known(items.dtype, items.shape[1:])),
    ("TensorListSetItem", Kind.VIEW, lambda a, items, index, x: Known(x.dtype, (items.shape[0], *x.shape))),
]
OPS = {op: (kind, rule) for names, kind, rule in _TABLE for op in names.split()}

FUNCTIONS = by_op(
    {
        Function.ADD: "Add AddV2 AddN BiasAdd",
        Function.SUB: "Sub",
        Function.MUL: "Mul",
        Function.DIV: "Div RealDiv DivNoNan",
        Function.POW: "Pow Square",
        Function.SQUARED_DIFFERENCE: "SquaredDifference",
        Function.SQRT: "Sqrt Rsqrt",
        Function.RECIPROCAL: "Reciprocal",
        Function.NEG: "Neg",
        Function.EXP: "Exp Expm1",
        Function.MAX: "Maximum Relu",
        Function.MIN: "Minimum",
        Function.CLIP: "ClipByValue Relu6",
        Function.WHERE: "Select SelectV2",
        Function.ORDERING: "Less LessEqual Greater GreaterEqual",
        Function.ERF: "Erf Erfc",
        Function.TANH: "Tanh",
        Function.SIGMOID: "Sigmoid",
        Function.SOFTPLUS: "Softplus",
        Function.REDUCE_MEAN: "Mean",
        Function.REDUCE_SUM: "Sum",
        Function.REDUCE_MAX: "Max",
        Function.BATCH_NORM: "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
        Function.CONCAT: "ConcatV2",
        Function.RESHAPE: "Reshape",
        Function.TRANSPOSE: "Transpose",
        Function.SLICE: "Slice StridedSlice",
        Function.SPLIT: "Split SplitV Unpack",
        Function.EXPAND: "BroadcastTo",
        Function.RANGE: "Range",
        Function.TRIANGLE: "MatrixBandPart",
        Function.DATA_SIZED: "Where Unique UniqueV2 NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV5",
        Function.UNREAD_CONTROL: "Merge Case StatelessCase",  # freezing turns a branch or loop into Switch and Merge
        Function.RANDOM: "RandomUniform RandomStandardNormal",
    }
)
