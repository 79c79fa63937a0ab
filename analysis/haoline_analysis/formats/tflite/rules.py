"""The shapes of the results of those TFLite operators that have no twin in TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from haoline_analysis.base import text
from haoline_analysis.formats.builder import Known, window_output
from haoline_analysis.formats.tensorflow import rules

Settings = Mapping[str, Any]

_PADDINGS = ("same", "valid")


def _slid(s: Settings, x: Known, kernel: Sequence[int], channels: int) -> Known:
    sides = [
        window_output(size, side, s[f"Stride{axis}"], s.get(f"Dilation{axis}Factor", 1), _PADDINGS[s["Padding"]])
        for size, side, axis in zip(x.shape[1:-1], kernel, "DHW"[-len(kernel) :], strict=True)
    ]
    return Known(None, (x.shape[0], *sides, channels))


def conv(s: Settings, x: Known, w: Known, *_: Known) -> Known:
    if x.shape[-1] % w.shape[-1]:
        raise ValueError(f"it takes {w.shape[-1]} channels, not {x.shape[-1]}")
    return _slid(s, x, w.shape[1:3], w.shape[0])


def depthwise(s: Settings, x: Known, w: Known, *_: Known) -> Known:
    return _slid(s, x, w.shape[1:3], w.shape[-1])


def conv_3d(s: Settings, x: Known, w: Known, *_: Known) -> Known:
    return _slid(s, x, w.shape[:3], w.shape[-1])


def pool(s: Settings, x: Known) -> Known:
    return _slid(s, x, (s["FilterHeight"], s["FilterWidth"]), x.shape[-1])


def transposed(s: Settings, sizes: Known, w: Known, x: Known, *_: Known) -> Known:
    return Known(None, sizes.value.tolist())


def transposed_with_bias(s: Settings, x: Known, w: Known, *_: Known) -> Known:
    """MediaPipe's own transposed convolution, which is not told the size of its result."""
    sides = []
    for size, kernel, stride in zip(x.shape[1:3], w.shape[1:3], (s["StrideH"], s["StrideW"]), strict=True):
        trimmed = max(kernel - (size - 1) % stride - 1, 0) if _PADDINGS[s["Padding"]] == "same" else 0
        sides.append(stride * (size - 1) + kernel - trimmed)
    return Known(None, (x.shape[0], *sides, w.shape[0]))


def dense(s: Settings, x: Known, w: Known, *_: Known) -> Known:
    units, features = w.shape
    if s.get("KeepNumDims"):
        if x.shape[-1] + 0 != features:
            raise ValueError(f"it takes {features} features, not {x.shape[-1]}")
        return Known(None, (*x.shape[:-1], units))
    rows, spare = divmod(math.prod(x.shape), features)
    if spare:
        raise ValueError(f"it takes {features} features, which {text.shape(x.shape)} does not hold")
    return Known(None, (rows, units))


def reshape(s: Settings, x: Known, target: Known | None = None) -> Known:
    """Old files keep the shape among the options, where [0] means a scalar."""
    if target is None or (s.get("NewShape") and target.shape is not None and len(target.shape) != 1):
        sizes = s.get("NewShape", [])
        target = Known("int32", (len(sizes),), np.array([] if sizes == [0] else sizes, np.int64))
    return rules.reshape({}, x, target)


def strided_slice(s: Settings, x: Known, begin: Known, end: Known, strides: Known) -> Known:
    if s.get("Offset"):  # the end is then a length
        start = np.zeros_like(end.value) if begin.value is None else begin.value
        x = x._replace(value=None)
        begin = begin._replace(value=start)
        end = end._replace(value=start + end.value)
    return rules.strided_slice(s, x, begin, end, strides)


def recurrent(matrix: int) -> rules.Rule:
    """`matrix` is the position of a recurrent matrix, whose columns are the width of the result."""
    return lambda s, x, *rest: Known(None, (*x.shape[:-1], rest[matrix - 1].shape[1]))


def bidirectional(forward: int, backward: int) -> rules.Rule:
    def rule(s: Settings, *xs: Known) -> list[Known]:
        widths = [xs[position].shape[1] for position in (forward, backward)]
        if s["MergeOutputs"]:
            widths = [sum(widths)]
        return [Known(None, (*xs[0].shape[:-1], width)) for width in widths]

    return rule


def svdf(s: Settings, x: Known, features: Known, *_: Known) -> Known:
    return Known(None, (x.shape[0], features.shape[0] // s["Rank"]))


def detections(s: Settings, boxes: Known, *_: Known) -> list[Known]:
    """Boxes, classes and scores, padded to the most that can be found, and how many were."""
    found = (boxes.shape[0], s["max_detections"] * s["max_classes_per_detection"])
    return [Known(None, shape) for shape in ((*found, 4), found, found, found[:1])]


def suppressed(lists: int) -> rules.Rule:
    """Give `lists` results that are padded to the most boxes that can be kept, and how many were."""
    return lambda s, boxes, scores, most, *_: [*[Known(None, (most.value.item(),))] * lists, Known(None, ())]


def list_part(is_head: bool) -> rules.Rule:
    """A loop writes to a list by joining the items before and after the new one. These are the first pass's."""
    return lambda s, items, *_: Known(None, (0 if is_head else items.shape[0] - 1, *items.shape[1:]))
