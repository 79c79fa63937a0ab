"""Time ONNX Runtime on one core of this CPU, and replace the stored runs.

    python -m scripts.latency.time_onnxruntime

Each figure is the least CPU time of the calling thread over several runs, which other work on the machine disturbs
far less than it does the clock.
"""

from __future__ import annotations

import csv
import functools
import io
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import onnxruntime

from haoline_analysis.base.files import write_atomic
from haoline_analysis.hardware import detect
from scripts.latency.graphs import FOLDER, with_weights

DEVICE = "measured-core"
_IMAGE = ("1x3x224x224",)
_IMAGES = (*_IMAGE, "4x3x224x224")
_SMALL = """alexnet_tv efficientnet_b0 mobilenetv2_100 mobilenetv3_small_100 resnet18 squeezenet1_1_tv
    shufflenet_v2_x1_0_tv vit_tiny_patch16_224 convnext_atto"""
_OTHERS = """deit_small_patch16_224 efficientvit_b1 mixer_s16_224 mnasnet1_0_tv mobilenetv1_100 mobilenetv3_large_100
    poolformer_s24 regnetx_004 regnetx_040 resnet50 resnext50_32x4d swin_tiny_patch4_window7_224"""
CASES = {
    **dict.fromkeys(_SMALL.split(), _IMAGES),
    **dict.fromkeys(_OTHERS.split(), _IMAGE),
    "yolov8n": ("1x3x320x320", "1x3x640x640"),
    "yolov8m": ("1x3x320x320",),
    "bert_base": ("1x16", "1x128", "1x384"),
}
_PASSES = 4  # far apart in time, since a busy neighbour on the same core slows every run for a while
_LEAST_RUNS = 4
_LEAST_SECONDS = 0.3


def least_ms(work: Callable[[], object]) -> float:
    """Give the least CPU time of this thread over several runs."""
    times: list[float] = []
    while len(times) < _LEAST_RUNS or sum(times) < _LEAST_SECONDS:
        began = time.thread_time()
        work()
        times.append(time.thread_time() - began)
    return 1000 * min(times)


def _runs(name: str) -> Iterator[tuple[str, float]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(with_weights(name).SerializeToString(), options, ["CPUExecutionProvider"])
    for shape in CASES[name]:
        sizes = tuple(map(int, shape.split("x")))
        values = np.ones(sizes, np.int64) if len(sizes) == 2 else np.random.default_rng(0).random(sizes, np.float32)
        feed = {port.name: values for port in session.get_inputs()}
        yield shape, least_ms(functools.partial(session.run, None, feed))


def _one_core() -> dict[str, object]:
    """Describe a core as `--hardware local-cpu` would, so that the constants suit that description."""
    whole = detect.cpu(measured=False)
    cores = whole.sm_count or 1
    core = replace(whole, peak_tops={name: peak / cores for name, peak in whole.peak_tops.items()})
    bandwidth = (whole.bandwidth_gbs or 0) / cores
    described = {"id": DEVICE, "name": f"{core.name} (one core)", "kind": "cpu", "sm_count": 1}
    return {**described, "bandwidth_gbs": bandwidth, "peak_tops": core.peak_tops}


def main() -> None:
    stream = io.StringIO()
    table = csv.writer(stream, lineterminator="\n")
    table.writerow(["graph", "hardware", "runtime", "precision", "shape", "latency_ms", "source", "cuda_graphs"])
    least: dict[tuple[str, str], float] = {}
    for name in [*CASES] * _PASSES:
        print(name, flush=True)
        for shape, taken in _runs(name):
            least[name, shape] = min(taken, least.get((name, shape), taken))
    source = f"onnxruntime-{onnxruntime.__version__}"
    for (name, shape), taken in least.items():
        table.writerow([name, DEVICE, "onnxruntime", "fp32", shape, f"{taken:.3f}", source, 0])
    write_atomic(FOLDER / "onnxruntime_cpu.csv", stream.getvalue())
    write_atomic(FOLDER / f"{DEVICE}.json", json.dumps(_one_core(), indent=2) + "\n")


if __name__ == "__main__":
    main()
