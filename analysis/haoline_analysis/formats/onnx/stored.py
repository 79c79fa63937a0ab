"""Stored tensors: their size, and the values of the few small ones that shapes depend on."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from haoline_analysis.base import limits, text
from haoline_analysis.formats.builder import stored_bytes
from haoline_analysis.formats.containment import inside
from haoline_analysis.formats.onnx.values import DTYPES, Array, Value, Values
from haoline_analysis.formats.onnx.wire import EMBEDDED_AT
from haoline_analysis.graph import Location

# The most elements worth reading. Shapes, axes and splits are integers; floats matter only as scales and bounds.
_READ_UP_TO: dict[int, int] = {
    TensorProto.INT64: 1024,
    TensorProto.INT32: 1024,
    TensorProto.BOOL: 16,
    TensorProto.INT16: 1,
    TensorProto.FLOAT: 8,
    TensorProto.DOUBLE: 8,
    TensorProto.FLOAT16: 8,
    TensorProto.BFLOAT16: 1,
}
_LITERALS: dict[str, int] = {"float": TensorProto.FLOAT, "int": TensorProto.INT64, "string": TensorProto.STRING}


def byte_size(code: int, shape: tuple[int, ...]) -> int:
    return stored_bytes(DTYPES.get(code), shape)


def dense(sparse: onnx.SparseTensorProto) -> TensorProto:
    """Describe a sparse tensor at its dense size, since it is expanded when the model is loaded."""
    return TensorProto(name=sparse.values.name, data_type=sparse.values.data_type, dims=sparse.dims)


def _from_attribute(attribute: AttributeProto) -> TensorProto | None:
    """The tensor that a Constant node's attribute holds, in any of its spellings."""
    if attribute.HasField("t"):
        return attribute.t
    if attribute.HasField("sparse_tensor"):
        return dense(attribute.sparse_tensor)
    code = _LITERALS.get(attribute.name.removeprefix("value_").removesuffix("s"))
    if code is None:
        return None
    value = helper.get_attribute_value(attribute)
    is_list = isinstance(value, list)
    return helper.make_tensor("", code, [len(value)] if is_list else [], value if is_list else [value])


class Store:
    """Reads small tensors from the model or its side files, and remembers which side files are amiss."""

    def __init__(self, path: Path, values: Values) -> None:
        self._path = path
        self._values = values
        self._constants: dict[bytes, Value | None] = {}
        self._needed_bytes: dict[str, int] = {}
        self._side_files: dict[str, Path | None] = {}

    def constant(self, attribute: AttributeProto) -> Value | None:
        """Read a Constant's value. It is cached, since exporters repeat the same few thousands of times."""
        key = attribute.SerializeToString()
        if key not in self._constants:
            tensor = _from_attribute(attribute)
            self._constants[key] = None if tensor is None else self.value(tensor)
        return self._constants[key]

    def value(self, tensor: TensorProto) -> Value:
        limits.check_rank(len(tensor.dims))
        shape = tuple(max(dim, 0) for dim in tensor.dims)
        place = {text.clean(entry.key): text.clean(entry.value) for entry in tensor.external_data}
        size = byte_size(tensor.data_type, shape)
        if tensor.data_location == TensorProto.EXTERNAL:
            location = place.get("location", "")
            offset = place.get("offset", "0")
            end = (int(offset) if offset.isdecimal() else 0) + size
            self._needed_bytes[location] = max(self._needed_bytes.get(location, 0), end)
        if math.prod(shape) <= _READ_UP_TO.get(tensor.data_type, -1):
            array = self._read(tensor, place, size)
            if array is not None:
                return self._values.constant(tensor.data_type, array)
        return self._values.tensor(tensor.data_type, shape)

    def _read(self, tensor: TensorProto, place: dict[str, str], size: int) -> Array | None:
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                file = self._side_file(place.get("location", ""))
                offset = place.get("offset", "0")
            elif EMBEDDED_AT in place:
                file = self._path
                offset = place[EMBEDDED_AT]
            else:
                return numpy_helper.to_array(tensor)
            if file is None or not file.is_file():
                return None
            with file.open("rb") as stream:
                stream.seek(int(offset))
                data = stream.read(size)
            return np.frombuffer(data, helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tuple(tensor.dims))
        except (OSError, ValueError, TypeError):
            return None

    def location(self, tensor: TensorProto) -> Location | None:
        shape = tuple(tensor.dims)
        place = {entry.key: text.clean(entry.value) for entry in tensor.external_data}
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                file = self._side_file(place.get("location", ""))
                return Location(file, int(place.get("offset", "0")), shape) if file else None
            if EMBEDDED_AT in place:
                return Location(self._path, int(place[EMBEDDED_AT]), shape)
            return Location(numpy_helper.to_array(tensor).tobytes(), 0, shape)
        except (ValueError, TypeError, KeyError):
            return None

    def _side_file(self, location: str) -> Path | None:
        """None for a location that would lead out of the model's folder."""
        if location not in self._side_files:
            self._side_files[location] = inside(self._path.parent, location)
        return self._side_files[location]

    def _fault(self, location: str, needed_bytes: int) -> str | None:
        file = self._side_file(location)
        if file is None:
            return "outside the model's folder"
        try:
            return "truncated" if file.stat().st_size < needed_bytes else None
        except OSError:
            return "absent"

    def problems(self) -> dict[str, list[str]]:
        """Group the side files that cannot supply their weights by what is wrong with them."""
        found: dict[str, list[str]] = {}
        for location, needed in self._needed_bytes.items():
            if fault := self._fault(location, needed):
                found.setdefault(fault, []).append(location)
        return found
