"""Measure how ONNX Runtime's resident memory on the CPU grows with the batch, and replace the stored figures.

    python -m scripts.latency.weigh_onnxruntime

Linux only. Each size runs twice in a fresh process, since the second run lays its tensors out anew.
"""

from __future__ import annotations

import multiprocessing
import re
from pathlib import Path

import numpy as np
import onnxruntime

from haoline_analysis.base.files import write_atomic
from scripts.latency.graphs import FOLDER, with_weights
from scripts.latency.time_onnxruntime import DEVICE

GRAPHS = ("resnet18", "mobilenetv2_100", "efficientnet_b0", "convnext_atto", "vit_tiny_patch16_224", "yolov8n")
_BATCHES = (8, 24)


def _resident_bytes(name: str, batch: int) -> int:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(with_weights(name).SerializeToString(), options, ["CPUExecutionProvider"])
    feed = {"images": np.ones((batch, 3, 224, 224), np.float32)}
    for _ in range(2):
        session.run(None, feed)
    return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text(encoding="utf-8"))[0])


def main() -> None:
    lines = ["graph,hardware,runtime,precision,shape,quantity,bytes,version,source"]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in GRAPHS:
            small, large = (pool.apply(_resident_bytes, (name, batch)) for batch in _BATCHES)
            slope = (large - small) // (_BATCHES[1] - _BATCHES[0])
            scenario = f"{name},{DEVICE},onnxruntime,fp32,1x3x224x224"
            lines.append(f"{scenario},allocated_per_image,{slope},{onnxruntime.__version__},resident")
    write_atomic(FOLDER / "onnxruntime_memory.csv", "\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
