"""Read the measurements, each with the kernels that were timed."""

from __future__ import annotations

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from haoline_analysis.hardware.catalog import built_in, from_file
from haoline_analysis.hardware.device import Device
from haoline_analysis.hardware.kernels import Family
from haoline_analysis.hardware.workload import LANES, Workload, workload
from haoline_analysis.structure.flow import Floats
from scripts.latency.graphs import FOLDER, model_named

COLUMNS = ("family", "lane", "launches", "product_flops", "padding", "vector_flops", "bytes", "outputs")
SINGLE_LAYERS = "engines' single layers"
# Variants of one architecture are left out together.
_RELATIVES = {
    **dict.fromkeys(("deit", "vit"), "vit"),
    **dict.fromkeys(("resnext", "resnet"), "resnet"),
    **dict.fromkeys(("efficientnet", "mobilenetv", "mobilenet", "mnasnet"), "mobilenet"),
}
_OWN_GROUP = ("timm", "nvidia-examples", "tensorrt-bert", "tensorrt-llm")
_WITH_PLUGINS = ("tensorrt-bert", "tensorrt-llm")
_PROFILE_WEIGHT = 2.0  # an engine's layers together count as this many measurements

Line = dict[str, str]


@dataclass(frozen=True, eq=False)
class LatencyRow:
    group: str
    family: str
    device: Device
    runtime: str
    cuda_graphs: bool
    kernels: Floats  # a line of COLUMNS for each
    latency_ms: float
    weight: float = 1.0
    is_plain_transformer: bool = False  # TensorRT built it without attention plugins

    @property
    def hardware(self) -> str:
        return self.device.id


def lines_of(name: str) -> list[Line]:
    with (FOLDER / name).open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def device_named(name: str) -> Device:
    return built_in().get(name) or from_file(FOLDER / f"{name}.json")


def kernel_table(work: Workload) -> Floats:
    return np.column_stack([work.kernels.family, *(getattr(work, name) for name in COLUMNS[1:])])


def family_of(graph: str) -> str:
    stem = re.split(r"[^a-z]", graph)[0]
    return _RELATIVES.get(stem, stem)


def _group(line: Line) -> str:
    if line["runtime"] == "onnxruntime":
        return "one CPU core / onnxruntime"
    if "yolo" in line["graph"]:
        return f"detectors / {line['runtime']}"
    return f"{line['source'] if line['source'] in _OWN_GROUP else 'other'} / {line['runtime']}"


def _is_host_bound(line: Line, shape: tuple[int, ...]) -> bool:
    """That machine's slow host hid its GPU on small images. Such rows are scored, but not fitted."""
    return (line["source"], line["hardware"]) == ("trtutils", "titan-rtx") and shape[-1] <= 640


def _model_row(line: Line) -> LatencyRow:
    model = model_named(line["graph"])
    shape = tuple(map(int, line["shape"].split("x")))
    device = device_named(line["hardware"])
    costs = model.costs({port.name: shape for port in model.graph.inputs})
    work = workload(model, costs, line["runtime"], device, line["precision"])
    is_plain = line["runtime"] == "tensorrt" and line["source"] not in _WITH_PLUGINS
    return LatencyRow(
        group=_group(line),
        family=family_of(line["graph"]),
        device=device,
        runtime=line["runtime"],
        cuda_graphs=line["cuda_graphs"] == "1",
        kernels=kernel_table(work),
        latency_ms=float(line["latency_ms"]),
        weight=0.0 if _is_host_bound(line, shape) else 1.0,
        is_plain_transformer=is_plain and bool(model.motifs.attentions),
    )


def _layer(line: Line) -> list[float]:
    return [Family[line["family"].upper()], LANES.index(line["lane"]), *(float(line[name]) for name in COLUMNS[2:])]


def _engine_rows() -> Iterator[LatencyRow]:
    layers = defaultdict(list)
    for line in lines_of("engine_layers.csv"):
        layers[line["engine"]].append(line)
    for engine in lines_of("engines.csv"):
        kernels = np.array([_layer(line) for line in layers[engine["engine"]]])
        profiled = np.array([float(line["profiled_ms"]) for line in layers[engine["engine"]]])
        total_ms = float(engine["end_to_end_ms"])
        shared = (family_of(engine["family"]), device_named(engine["hardware"]), "tensorrt", True)
        yield LatencyRow("engines' layer files / tensorrt", *shared, kernels, total_ms)
        # Profiling adds about the same to every layer. Those that it swamps say nothing.
        added = (profiled.sum() - total_ms) / len(profiled)
        for kernel, taken in zip(kernels, profiled - added, strict=True):
            if taken > added:
                yield LatencyRow(SINGLE_LAYERS, *shared, kernel[None], taken, _PROFILE_WEIGHT * taken / total_ms)


def read_rows() -> list[LatencyRow]:
    models = [*lines_of("latency.csv"), *lines_of("onnxruntime_cpu.csv")]
    return [*map(_model_row, models), *_engine_rows()]
