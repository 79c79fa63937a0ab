"""The largest results that ops can give, where their sizes depend on the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnx import TensorProto

from haoline_analysis.formats.onnx.inference import Operation
from haoline_analysis.formats.onnx.ops import Attributes
from haoline_analysis.formats.onnx.values import Dims, Value, Values

Inputs = Sequence[Value | None]
Largest = Sequence[tuple[int, Dims]]  # each output's element type and shape
_Rule = Callable[[Value, Dims, Inputs, Attributes], Largest]


def _count(shape: Dims) -> int:
    return math.prod(size or 0 for size in shape)


def _operand(inputs: Inputs, position: int) -> Value | None:
    return inputs[position] if position < len(inputs) else None


def _nonzero(x: Value, shape: Dims, inputs: Inputs, attributes: Attributes) -> Largest:
    return [(TensorProto.INT64, (len(shape), _count(shape)))]


def _suppression(x: Value, shape: Dims, inputs: Inputs, attributes: Attributes) -> Largest:
    """Each class of each image keeps at most its limit, and no more boxes than there are."""
    scores = _operand(inputs, 1)
    if scores is None or scores.shape is None or math.isnan(scores.type.elements):
        return []
    boxes = scores.dim(2) or 0
    limit = _operand(inputs, 2)
    most = 0 if limit is None else limit.scalar()
    kept = boxes if most is None else min(max(most, 0), boxes)
    return [(TensorProto.INT64, (_count(scores.shape[:2]) * kept, 3))]


def _top_k(x: Value, shape: Dims, inputs: Inputs, attributes: Attributes) -> Largest:
    return [(x.code, shape), (TensorProto.INT64, shape)]


def _part(x: Value, shape: Dims, inputs: Inputs, attributes: Attributes) -> Largest:
    return [(x.code, shape)]


def _compress(x: Value, shape: Dims, inputs: Inputs, attributes: Attributes) -> Largest:
    return [(x.code, shape if "axis" in attributes else (_count(shape),))]


def _unique(x: Value, shape: Dims, inputs: Inputs, attributes: Attributes) -> Largest:
    length = shape[attributes["axis"]] if "axis" in attributes else _count(shape)
    return [*_compress(x, shape, inputs, attributes), *[(TensorProto.INT64, (length,))] * 3]


def _detections(limit: str, classes: int | None) -> _Rule:
    """TensorRT's plugins give a count, boxes, scores and classes, padded to a limit."""

    def rule(x: Value, shape: Dims, inputs: Inputs, attributes: Attributes) -> Largest:
        kept = (shape[0], max(int(attributes[limit]), 0))
        return [(TensorProto.INT32, (shape[0], 1)), (x.code, (*kept, 4)), (x.code, kept), (classes or x.code, kept)]

    return rule


RULES: dict[str, _Rule] = {
    "NonZero": _nonzero,
    "NonMaxSuppression": _suppression,
    "TopK": _top_k,
    "Slice": _part,
    "Compress": _compress,
    "Unique": _unique,
    "EfficientNMS_TRT": _detections("max_output_boxes", TensorProto.INT32),
    "BatchedNMS_TRT": _detections("keepTopK", None),
    "BatchedNMSDynamic_TRT": _detections("keepTopK", None),
}


def at_most(operation: Operation, inputs: Inputs, outputs: Sequence[Value], values: Values) -> Sequence[Value]:
    """Put the largest that it can be in place of each size that is unknown in an op's results."""
    first = _operand(inputs, 0)
    if operation.op not in RULES or first is None or first.shape is None or math.isnan(first.type.elements):
        return outputs
    try:
        largest = RULES[operation.op](first, first.shape, inputs, operation.attributes)
    except (LookupError, TypeError, ValueError, OverflowError):
        return outputs  # a node that breaks its op's definition
    filled = [_filled(output, *limit, values) for output, limit in zip(outputs, largest, strict=False)]
    return [*filled, *outputs[len(filled) :]]


def _filled(output: Value, code: int, largest: Dims, values: Values) -> Value:
    if not math.isnan(output.type.elements):
        return output
    known = output.shape if output.shape and len(output.shape) == len(largest) else (None,) * len(largest)
    dims = [most if size is None else size for size, most in zip(known, largest, strict=True)]
    return values.tensor(output.code or code, dims)


def larger(first: Value, second: Value, values: Values) -> Value:
    """Give a tensor that holds whichever of two branches' results is the larger."""
    common = values.common(first, second)
    if common is first or common.shape is None or math.isnan(first.type.elements + second.type.elements):
        return common
    axes = range(len(common.shape))
    return values.tensor(common.code, [max(first.dim(axis) or 0, second.dim(axis) or 0) for axis in axes])
