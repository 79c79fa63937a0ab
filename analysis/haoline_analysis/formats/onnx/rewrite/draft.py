"""A model being rewritten: its graph in memory, and its large tensors in one file of a scratch folder."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper, numpy_helper

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.compare.values import Array
from haoline_analysis.formats.containment import inside
from haoline_analysis.formats.onnx import lean, wire
from haoline_analysis.formats.onnx.program import in_order
from haoline_analysis.formats.onnx.rewrite import editing

_WEIGHTS = "weights.bin"
_CHUNK_BYTES = 2**23
_ALIGNMENT = 4096  # so that a runtime can map each tensor
_GRAPH_FIELD = 7
_INITIALIZER_FIELD = 5
_RAW_DATA_FIELD = 9
_MOST_EMBEDDED_BYTES = 1.8 * 2**30  # protobuf ends at 2 GiB, and later tools need some room
_FREE_INITIALIZERS_IR = 4  # before it, every initializer had to be an input as well


def _chunks(path: Path, offset: int, length: int) -> Iterator[bytes]:
    for start in range(0, length, _CHUNK_BYTES):
        wanted = min(_CHUNK_BYTES, length - start)
        chunk = lean.read_bytes(path, offset + start, wanted)
        if len(chunk) < wanted:
            raise HaolineError(f"{path.name} is truncated. Copy or download it again")
        yield chunk


def _append(stream: BinaryIO, chunks: Iterator[bytes]) -> int:
    stream.write(bytes(-stream.tell() % _ALIGNMENT))
    offset = stream.tell()
    stream.writelines(chunks)
    return offset


class WorkingCopy:
    def __init__(self, source: Path, folder: Path) -> None:
        self.folder = folder
        self.model = lean.read(source)
        self.had_external_data = False
        for tensor in filter(lean.is_external, lean.tensors_in(self.model)):
            self._take(tensor, source)
        self.adopt(self.model)
        if self.model.functions:
            self.adopt(onnx.inliner.inline_local_functions(self.model, convert_version=True))
        self._normalize()
        if not all(port.type.WhichOneof("value") for port in self.graph.output):  # onnxslim needs them
            editing.refill(self.graph.output, onnx.shape_inference.infer_shapes(self.model).graph.output)

    @property
    def graph(self) -> onnx.GraphProto:
        return self.model.graph

    @property
    def opset(self) -> int:
        return next((each.version for each in self.model.opset_import if each.domain in ("", "ai.onnx")), 0)

    def _take(self, tensor: TensorProto, source: Path) -> None:
        place = lean.place_of(tensor)
        location = place.get("location", "")
        path = source if location == source.name else inside(source.parent, location)
        if path is None:
            raise HaolineError("its weights lie outside the model's folder")
        self.had_external_data |= path != source
        chunks = _chunks(path, int(place.get("offset", 0)), lean.size_of(tensor))
        if lean.size_of(tensor) < lean.INLINE_BELOW:
            lean.fill(tensor, b"".join(chunks))
        else:
            self._store(tensor, chunks)

    def _store(self, tensor: TensorProto, chunks: Iterator[bytes]) -> None:
        with (self.folder / _WEIGHTS).open("ab") as stream:
            lean.point(tensor, _WEIGHTS, _append(stream, chunks))

    def _normalize(self) -> None:
        """Put the nodes in order, and every stored tensor among the initializers alone."""
        self.model.ir_version = max(self.model.ir_version, _FREE_INITIALIZERS_IR)
        stored = {tensor.name for tensor in self.graph.initializer}
        editing.refill(self.graph.input, (port for port in self.graph.input if port.name not in stored))
        for graph in reversed(list(lean.graphs_in(self.graph))):
            results = {port.name for port in graph.output}
            nodes = []
            for node in in_order(graph.node):
                if node.op_type == "Constant" and node.attribute[0].HasField("t") and node.output[0] not in results:
                    graph.initializer.append(node.attribute[0].t)
                    graph.initializer[-1].name = node.output[0]
                else:
                    nodes.append(node)
            editing.refill(graph.node, nodes)

    def adopt(self, model: onnx.ModelProto) -> None:
        """Carry on with a model that a library returned, moving its large tensors to disk."""
        for tensor in lean.tensors_in(model):
            is_large = tensor.data_type != TensorProto.STRING and lean.size_of(tensor) >= lean.INLINE_BELOW
            if is_large and not lean.is_external(tensor):
                data = tensor.raw_data or numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
                self._store(tensor, iter([data]))
        # A message gives its memory back only as a whole.
        self.model = onnx.ModelProto.FromString(model.SerializeToString())

    def copy(self) -> onnx.ModelProto:
        return onnx.ModelProto.FromString(self.model.SerializeToString())

    def _bytes(self, tensor: TensorProto) -> Iterator[bytes]:
        return _chunks(self.folder / _WEIGHTS, int(lean.place_of(tensor)["offset"]), lean.size_of(tensor))

    def embed(self, tensor: TensorProto) -> None:
        """Bring a tensor's bytes into memory, if they are on disk."""
        if lean.is_external(tensor):
            lean.fill(tensor, b"".join(self._bytes(tensor)))

    def values(self, tensor: TensorProto) -> Array:
        """Read a tensor, whose type has a whole number of bytes."""
        if not lean.is_external(tensor):
            return numpy_helper.to_array(tensor)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        count = lean.size_of(tensor) // dtype.itemsize
        offset = int(lean.place_of(tensor)["offset"])
        return np.fromfile(self.folder / _WEIGHTS, dtype, count, offset=offset).reshape(tuple(tensor.dims))

    def tensor(self, name: str, values: Array) -> TensorProto:
        """Make a stored tensor, on disk if it is large."""
        if values.nbytes < lean.INLINE_BELOW:
            return numpy_helper.from_array(values, name)
        tensor = TensorProto(name=name, data_type=helper.np_dtype_to_tensor_dtype(values.dtype), dims=values.shape)
        flat = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        self._store(tensor, (flat[n : n + _CHUNK_BYTES].tobytes() for n in range(0, len(flat), _CHUNK_BYTES)))
        return tensor

    def snapshot(self, name: str, model: onnx.ModelProto | None = None) -> Path:
        """Write the graph as it is now into the scratch folder, where it can be read or run."""
        path = self.folder / f"{name}.onnx"
        path.write_bytes((model or self.model).SerializeToString())
        return path

    def record(self, entries: Mapping[str, str]) -> None:
        """Add to the model's metadata, after what an earlier fix wrote under the same key."""
        known = {entry.key: entry for entry in self.model.metadata_props}
        for key, value in entries.items():
            if key in known:
                known[key].value += f"; {value}"
            else:
                self.model.metadata_props.add(key=key, value=value)

    def save(self, path: Path, data: Path, is_external: bool) -> None:
        """Write the finished model. Its weights go to `data` if asked, or if they must, or were so before."""
        large = list(filter(lean.is_external, lean.tensors_in(self.model)))
        is_too_large = sum(map(lean.size_of, large)) + self.model.ByteSize() > _MOST_EMBEDDED_BYTES
        if not large or not (is_external or is_too_large or self.had_external_data):
            self._save_embedded(path)
            return
        with data.open("wb") as stream:
            for tensor in large:
                lean.point(tensor, data.name, _append(stream, self._bytes(tensor)))
        path.write_bytes(self.model.SerializeToString())

    def _save_embedded(self, path: Path) -> None:
        """Stream the initializers into the file, since serializing a model takes three times its size."""
        large = list(filter(lean.is_external, self.graph.initializer))
        editing.refill(self.graph.initializer, itertools.filterfalse(lean.is_external, self.graph.initializer))
        for tensor in lean.tensors_in(self.model):
            self.embed(tensor)
        graph = self.graph.SerializeToString()
        self.model.ClearField("graph")
        heads = list(map(_head, large))
        length = len(graph) + sum(map(len, heads)) + sum(map(lean.size_of, large))
        # Fields go in the order of their numbers, as protobuf writes them and as tools that sniff a file expect.
        fields = {field.name: value for field, value in self.model.ListFields() if field.number < _GRAPH_FIELD}
        for name in fields:
            self.model.ClearField(name)
        with path.open("wb") as stream:
            stream.write(onnx.ModelProto(**fields).SerializeToString() + wire.field_head(_GRAPH_FIELD, length) + graph)
            for head, tensor in zip(heads, large, strict=True):
                stream.write(head)
                stream.writelines(self._bytes(tensor))
            stream.write(self.model.SerializeToString())


def _head(tensor: TensorProto) -> bytes:
    """An initializer as protobuf writes it, up to its raw bytes."""
    size = lean.size_of(tensor)
    bare = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
    start = bare.SerializeToString() + wire.field_head(_RAW_DATA_FIELD, size)
    return wire.field_head(_INITIALIZER_FIELD, len(start) + size) + start
