"""Ask TensorFlow for a graph's shapes. Runs in a child process; the graph is imported, never run."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2


def answer(request: dict[str, Any]) -> dict[str, Any]:
    data = Path(request["path"]).read_bytes()
    is_saved = request["is_saved"]
    definition = (
        saved_model_pb2.SavedModel.FromString(data).meta_graphs[0].graph_def
        if is_saved
        else tf.compat.v1.GraphDef.FromString(data)
    )
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(definition, name="")
    return {op.name: [_sizes(out.shape) for out in op.outputs] for op in graph.get_operations()}


def _sizes(shape: Any) -> list[int] | None:
    if shape.rank is None:
        return None
    return [-1 if size is None else size for size in shape]
