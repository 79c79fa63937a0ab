"""A SavedModel's serving signature in a TensorFlow session, as TensorFlow Serving runs it. Its ops can write files."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from haoline_analysis.formats import runtimes

_v1 = tf.compat.v1


class TensorFlowSession(runtimes.Session):
    def __init__(self, path: Path, provider: str | None, threads: int | None) -> None:
        self.runtime = f"TensorFlow {tf.__version__}"
        gpus = ["GPU"] if tf.config.list_physical_devices("GPU") else []
        self.provider = runtimes.chosen(provider, [*gpus, "CPU"], "TensorFlow")
        self.on_gpu = self.provider == "GPU"
        config = _v1.ConfigProto(intra_op_parallelism_threads=threads or 0, device_count={"GPU": int(self.on_gpu)})
        config.gpu_options.allow_growth = True
        self.session = _v1.Session(graph=tf.Graph(), config=config)
        with self.session.graph.as_default():
            saved = _v1.saved_model.load(self.session, ["serve"], str(path if path.is_dir() else path.parent))
        names = [name for name in saved.signature_def if not name.startswith("__")]
        self.signature = saved.signature_def["serving_default" if "serving_default" in names else min(names)]
        self.fetches = [port.name for _, port in sorted(self.signature.outputs.items())]

    def upload(self, inputs: Mapping[str, Any]) -> None:
        self.inputs = {self.signature.inputs[name].name: value for name, value in inputs.items()}

    def compute(self) -> None:
        self.outputs: list[Any] = self.session.run(self.fetches, self.inputs)

    def download(self) -> list[Any]:
        return self.outputs

    def profile(self, runs: int, path: Path) -> None:
        """Time each op, and write the result in the layout of ONNX Runtime's profile."""
        events: list[dict[str, Any]] = []
        for _ in range(runs):
            record = _v1.RunMetadata()
            self.session.run(
                self.fetches, self.inputs, _v1.RunOptions(trace_level=_v1.RunOptions.SOFTWARE_TRACE), record
            )
            stats = [(d.device, node) for d in record.step_stats.dev_stats for node in d.node_stats]
            nodes = [event for device, node in stats if (event := _event(device, node))]
            start = min(e["ts"] for e in nodes)
            end = max(e["ts"] + e["dur"] for e in nodes)
            events += [{"ph": "X", "cat": "Session", "name": "model_run", "ts": start, "dur": end - start}, *nodes]
        path.write_text(json.dumps(events), encoding="utf-8")


def _event(device: str, node: Any) -> dict[str, Any] | None:
    op = re.search(r"= (\w+)\(", node.timeline_label)
    if not op or op[1] in ("NoOp", "Const", "_Arg", "_Retval", "VarHandleOp", "VariableV2", "ReadVariableOp"):
        return None
    name = re.sub(r"^((Stateful)?PartitionedCall(_\d+)?/)+", "", node.node_name)
    return {
        "ph": "X",
        "cat": "Node",
        "name": f"{name}_kernel_time",
        "ts": node.all_start_micros,
        "dur": node.all_end_rel_micros,
        "tid": node.thread_id,
        "args": {"op_name": op[1], "provider": "GPU" if "GPU" in device else "CPU"},
    }
