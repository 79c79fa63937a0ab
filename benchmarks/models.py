"""The models that are timed: our exports of real architectures, given seeded weights, and MiniLM as published."""

from __future__ import annotations

import gzip
import itertools
import math
import urllib.request
from pathlib import Path

import numpy as np
import onnx

from haoline_tui.examples import EXAMPLE

ZOO = Path(__file__).parents[1] / "tests/models"
MINILM = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"


def weightless(name: str) -> bytes:
    return EXAMPLE.read_bytes() if name == "bert_base" else gzip.decompress((ZOO / f"{name}.onnx.gz").read_bytes())


def with_weights(name: str) -> bytes:
    """Small values, so that the model also runs without overflowing."""
    model, chance = onnx.load_from_string(weightless(name)), np.random.default_rng(0)
    constants = [a.t for node in model.graph.node for a in node.attribute if a.HasField("t")]
    for tensor in (*model.graph.initializer, *constants):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            values = chance.standard_normal(math.prod(tensor.dims), np.float32) * 0.02
            tensor.raw_data = values.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)).tobytes()
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return model.SerializeToString()


def fetch(name: str, folder: Path) -> Path:
    """Made once, and kept in the folder."""
    path = folder / f"{name}.onnx"
    if not path.exists():
        draft = path.with_suffix(".part")
        if name == "minilm":
            urllib.request.urlretrieve(MINILM, draft)
        else:
            draft.write_bytes(weightless(name) if name == "llama_7b" else with_weights(name))
        draft.replace(path)
    return path


def write_trace(path: Path, size: int) -> Path:
    """A PyTorch trace of this many bytes. Its events are short and none can be skipped, which costs the most memory."""
    row = (
        '{{"ph":"X","cat":"{}","name":"{}","pid":1,"tid":{},"ts":{}.125,"dur":{},'
        '"args":{{"correlation":{},"device":0}}}},\n'
    )
    with path.open("w") as stream:
        stream.write('{"traceEvents":[\n')
        for step in itertools.takewhile(lambda _: stream.tell() < size, itertools.count()):
            stream.write(row.format("user_annotation", f"ProfilerStep#{step}", 1, 10**12 + step * 20_000, 19_999, 0))
            for key in range(step * 1000, step * 1000 + 1000):
                now = 10**12 + 20 * key
                stream.write(row.format("cpu_op", f"aten::op{key % 20}", 1, now, 9, 0))
                stream.write(row.format("cuda_runtime", "cudaLaunchKernel", 1, now + 1, 4, key + 1))
                stream.write(row.format("kernel", f"gemm_{key % 50}", 7, now + 6, 12, key + 1))
        stream.write("{}]}")
    return path
