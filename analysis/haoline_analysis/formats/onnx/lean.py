"""An ONNX model that runs as it is, with its large tensors left on disk as external data."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import TensorProto

from haoline_analysis.formats.onnx.stored import byte_size
from haoline_analysis.formats.onnx.wire import EMBEDDED_AT, read_model

INLINE_BELOW = 4096  # bytes. Shape inference cannot read external data, and needs only small tensors.

_NUMBER_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data", "string_data")


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Give a graph, and the bodies of its branches and loops at any depth."""
    yield graph
    for node in graph.node:
        for body in bodies_of(node):
            yield from graphs_in(body)


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def tensors_in(model: onnx.ModelProto) -> Iterator[TensorProto]:
    """Give every stored tensor: initializers, and the values of attributes."""
    nodes = [node for function in model.functions for node in function.node]
    for root in (model.graph, *(body for node in nodes for body in bodies_of(node))):
        for graph in graphs_in(root):
            yield from graph.initializer
            yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
            nodes += graph.node
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from attribute.tensors
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)


def size_of(tensor: TensorProto) -> int:
    return byte_size(tensor.data_type, tuple(tensor.dims))


def is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == TensorProto.EXTERNAL)


def place_of(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _emptied(tensor: TensorProto) -> TensorProto:
    for name in (*_NUMBER_FIELDS, "external_data", "data_location"):
        tensor.ClearField(name)
    return tensor


def point(tensor: TensorProto, location: str, offset: int) -> None:
    """Make a tensor refer to bytes in a file."""
    _emptied(tensor).data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", size_of(tensor))):
        tensor.external_data.add(key=key, value=str(value))


def fill(tensor: TensorProto, data: bytes) -> None:
    """Make a tensor hold its own bytes."""
    _emptied(tensor).raw_data = data


def read_bytes(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(offset)
        return stream.read(length)


def read(path: Path) -> onnx.ModelProto:
    """Read a model. Its embedded weights become external data that lies in the model's own file.

    A file with large tensors written as lists of numbers is read whole, since those have no plain bytes to point at.
    """
    model = read_model(path)
    for tensor in tensors_in(model):
        offset = place_of(tensor).get(EMBEDDED_AT)
        if offset is not None and size_of(tensor) < INLINE_BELOW:
            fill(tensor, read_bytes(path, int(offset), size_of(tensor)))
        elif offset is not None:
            point(tensor, path.name, int(offset))
        elif all(tensor.dims) and not (is_external(tensor) or any(getattr(tensor, name) for name in _NUMBER_FIELDS)):
            return onnx.load(path, load_external_data=False)
    return model
