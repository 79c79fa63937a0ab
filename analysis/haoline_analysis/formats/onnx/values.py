"""What is known of a tensor while shapes are resolved: its type and, if it is small, its value."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from haoline_analysis.graph import TensorType

Array = NDArray[Any]
Dims = tuple[int | None, ...]

# Stands for an unknown size inside an otherwise known shape vector.
HOLE = -(2**62) - 7

_SPELLINGS = {"FLOAT": "fp32", "DOUBLE": "fp64", "FLOAT16": "fp16", "BFLOAT16": "bf16"}
DTYPES: dict[int, str] = {
    code: _SPELLINGS.get(name) or (f"fp{name[5]}" if name.startswith("FLOAT") else name.lower())
    for name, code in TensorProto.DataType.items()
    if code
}


class Value:
    """Interned by Values, so that equal descriptions are the same object and hash by identity."""

    def __init__(self, code: int, shape: Dims | None, array: Array | None, items: tuple[Value, ...] | None) -> None:
        self.code = code  # the ONNX element type; 0 when unknown
        self.shape: Dims | None = shape
        self.items = items  # the members of a sequence
        self.partial = array  # may hold HOLEs
        self.array = None if array is not None and array.dtype == np.int64 and (array == HOLE).any() else array
        self.type: TensorType
        if items:
            self.type = TensorType(items[0].type.dtype, (_total_elements(items),))
        else:
            self.type = TensorType(DTYPES.get(code), shape if items is None else (0,))

    @cached_property
    def proto(self) -> onnx.TypeProto:
        return helper.make_tensor_type_proto(self.code, self.shape)

    @cached_property
    def constant(self) -> TensorProto | None:
        return None if self.array is None else numpy_helper.from_array(self.array)

    def dim(self, axis: int) -> int | None:
        size = self.type.dim(axis)
        return None if math.isnan(size) else int(size)

    def scalar(self) -> int | None:
        if self.array is None or self.array.size != 1 or not np.isfinite(self.array).all():
            return None
        return int(self.array.item())


def _total_elements(items: Iterable[Value]) -> int | None:
    total = sum(item.type.elements for item in items)
    return int(total) if math.isfinite(total) else None


class Values:
    """Makes Values."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], Value] = {}
        self.unknown = self.tensor(0, None)

    def forget(self) -> None:
        self._known = {(0, None): self.unknown}

    def tensor(self, code: int, shape: Sequence[int | None] | None) -> Value:
        dims = None if shape is None else tuple(shape)
        return self._known.get((code, dims)) or self._known.setdefault((code, dims), Value(code, dims, None, None))

    def constant(self, code: int, array: Array) -> Value:
        key = (code, array.shape, array.tobytes())
        return self._known.get(key) or self._known.setdefault(key, Value(code, array.shape, array, None))

    def sequence(self, items: Iterable[Value]) -> Value:
        members = tuple(items)
        return self._known.setdefault(("sequence", members), Value(0, None, None, members))

    def type_of(self, value: Value) -> Value:
        """Return the same tensor with its value forgotten."""
        return value if value.partial is None else self.tensor(value.code, value.shape)

    def common(self, first: Value, second: Value) -> Value:
        """Return what holds whichever of the two a tensor turns out to be."""
        if first is second:
            return first
        if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
            return self.tensor(first.code or second.code, None)
        dims = [a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)]
        return self.tensor(first.code or second.code, dims)
