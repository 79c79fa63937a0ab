"""The models that are timed: our exports of real architectures, given seeded weights, and MiniLM as published."""

from __future__ import annotations

import gzip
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
