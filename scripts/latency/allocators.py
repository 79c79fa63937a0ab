"""Fit how much more memory each runtime takes than the tensors that are alive at once."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from haoline_analysis.hardware.catalog import DEFAULT_DEVICE
from haoline_analysis.hardware.memory import activations
from haoline_analysis.hardware.runtimes import RUNTIME_NAMED
from haoline_analysis.hardware.workload import workload
from scripts.latency.graphs import model_named
from scripts.latency.rows import Line, device_named, lines_of

_SAFE_PERCENT = 85  # of the measurements that the estimate itself covers
_MARGIN = 1.15  # beyond the extremes, since there are so few measurements


class Ratio(NamedTuple):
    graph: str
    value: float  # measured over alive


def _ratio(line: Line, scratch: float) -> Ratio:
    model = model_named(line["graph"])
    shape = tuple(map(int, line["shape"].split("x")))
    device = device_named(line["hardware"] or DEFAULT_DEVICE)
    costs = model.costs({port.name: shape for port in model.graph.inputs})
    work = workload(model, costs, line["runtime"], device, line["precision"])
    alive = activations(model, costs, work, RUNTIME_NAMED[line["runtime"]], device)
    # TensorRT's figure includes scratch space and leaves out the bindings. The others do the reverse.
    apart = scratch if line["quantity"] == "activation" else alive.bindings
    return Ratio(line["graph"], (float(line["bytes"]) - apart) / alive.most)


def ratios() -> dict[str, list[Ratio]]:
    lines = [*lines_of("memory.csv"), *lines_of("onnxruntime_memory.csv")]
    scratch = {(line["graph"], line["source"]): float(line["bytes"]) for line in lines if line["quantity"] == "scratch"}
    found = defaultdict(list)
    for line in lines:
        if line["quantity"] in ("activation", "allocated_per_image"):
            found[line["runtime"]].append(_ratio(line, scratch.get((line["graph"], line["source"]), 0)))
    return found


def factors(measured: list[Ratio]) -> dict[str, float]:
    values = [ratio.value for ratio in measured]
    usual = max(float(np.percentile(values, _SAFE_PERCENT)), 1.0)
    return {
        "least": round(min(min(values) / _MARGIN, 1.0), 2),
        "usual": math.ceil(100 * usual) / 100,
        "most": round(max(*values, usual) * _MARGIN, 2),
    }
