"""The weightless graphs that the measurements refer to."""

from __future__ import annotations

import functools
import gzip
import tempfile
from pathlib import Path

import numpy as np
import onnx

from haoline_analysis import formats
from haoline_analysis.model import Model

FOLDER = Path(__file__).parents[2] / "benchmarks/measurements"


def _bytes(name: str) -> bytes:
    return gzip.decompress((FOLDER / f"graphs/{name}.onnx.gz").read_bytes())


@functools.cache
def model_named(name: str) -> Model:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        path.write_bytes(_bytes(name))
        return Model(formats.read(path))


def with_weights(name: str) -> onnx.ModelProto:
    """Fill a graph with seeded weights that keep its values near 1, since denormal numbers slow a CPU down."""
    proto = onnx.load_from_string(_bytes(name))
    random = np.random.default_rng(0)
    for tensor in proto.graph.initializer:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        values = random.random(tuple(tensor.dims), dtype=np.float32)
        if values.ndim > 1:
            values = (values - 0.5) * np.float32(np.sqrt(12 * values.shape[0] / values.size))
        else:
            values = 0.5 + values / 2  # it may be a variance
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return proto
