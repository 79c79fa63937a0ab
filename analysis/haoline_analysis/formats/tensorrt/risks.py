"""Risks that only an engine has."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from haoline_analysis.base import text
from haoline_analysis.config.settings import INHERITED
from haoline_analysis.graph import Kind
from haoline_analysis.hardware import detect
from haoline_analysis.hardware.workload import LANES
from haoline_analysis.report import Finding, Report, Severity
from haoline_analysis.risks.evidence import by_time, names, nodes_doing, ops, time_at_stake, time_share

_LIBRARY_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64")
_ON_TENSOR_CORES = re.compile(r"[ihg]mma|[ihs]88\d|[ihs]16[\d]{2,3}|884|tensor|xmma")
_OFF_TENSOR_CORES = re.compile(r"simt|ffma|idp")


@functools.cache
def installed_version() -> str | None:
    """Found without importing TensorRT, which can crash where there is no driver."""
    from importlib import metadata

    for name in ("tensorrt", "tensorrt_cu13", "tensorrt_cu12", "tensorrt_cu11", "tensorrt_lean"):
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    libraries = sorted(path.name for folder in _LIBRARY_FOLDERS for path in Path(folder).glob("libnvinfer.so.*.*.*"))
    return libraries[-1].removeprefix("libnvinfer.so.") if libraries else None


def wrong_machine(report: Report) -> Iterator[Finding]:
    engine, device = report.model.graph.engine, report.estimate.device
    if engine is None:
        return
    here = {gpu.compute_capability for gpu in detect.gpus() if gpu.vendor == "NVIDIA" and gpu.compute_capability}
    inherited = report.settings["hardware"] if report.settings.origin("hardware") == INHERITED else None
    chosen = report.scenario.hardware not in (None, inherited)
    targets = {device.compute_capability or device.name} if chosen else here
    portable = engine.hardware_compatible and any(re.match(r"([89]|1\d)\.", target) for target in targets)
    if engine.compute_capability and targets and engine.compute_capability not in targets and not portable:
        where = f"the {device.name}" if chosen else "this machine's GPU"
        yield Finding(
            "engine-gpu-mismatch",
            Severity.HIGH,
            f"It was built for another GPU than {where}",
            f"The engine is for compute capability {engine.compute_capability}, not {', '.join(sorted(targets))}, "
            "and will not load.",
            "Build it on the GPU that will run it, or with --hardwareCompatibilityLevel=ampere+.",
        )
    installed = installed_version()
    if engine.version and installed and engine.version.split(".")[:3] != installed.split(".")[:3]:
        yield Finding(
            "engine-version-mismatch",
            Severity.HIGH,
            f"It was built with TensorRT {engine.version}, and this machine has {installed}",
            "An engine loads only in the version that built it, unless it was built to be version-compatible.",
            f"Build it again here, or install TensorRT {engine.version}.",
        )


def plugins(report: Report) -> Iterator[Finding]:
    real = report.model.original.graph.nodes
    if nodes := [index for index in nodes_doing(report.model, Kind.OPAQUE) if real[index].facts.plugin]:
        stock = all(real[index].op.endswith("_TRT") for index in nodes)
        yield Finding(
            "engine-plugins",
            Severity.INFO if stock else Severity.WARNING,
            f"It needs plugins: {ops(report, nodes)}",
            "The engine does not load until each is registered, in the same version as at build time.",
            "Call init_libnvinfer_plugins first."
            if stock
            else "Ship the plugin library, and load it before the engine.",
            tuple(nodes),
            time_at_stake(report, nodes),
            subject=",".join(sorted({real[index].op for index in nodes})),
        )


def reformats(report: Report) -> Iterator[Finding]:
    graph = report.model.graph
    nodes = [index for index in nodes_doing(report.model, Kind.MOVEMENT) if "Reformat" in graph.nodes[index].op]
    if (share := time_share(report, nodes)) >= report.settings["thresholds.reformat_share"] and 0 < len(nodes) < len(
        graph.nodes
    ):
        yield Finding(
            "engine-reformats",
            Severity.WARNING,
            f"{text.percent(share)} of the time goes to {text.plural(len(nodes), 'reformat layer')}",
            f"They change layout or precision between layers and compute nothing: {names(report, nodes, 1)}.",
            "Keep neighbouring layers in one precision, and give bindings the engine's own format (--inputIOFormats).",
            tuple(nodes),
            time_at_stake(report, nodes),
        )


def _lane(report: Report, index: int) -> str:
    work = report.estimate.work
    dtype = report.type_of(report.model.graph.nodes[index].operand("x")).dtype
    return dtype or LANES[work.lane[work.kernels.of_node[index]]]


def precision_gaps(report: Report) -> Iterator[Finding]:
    graph, engine = report.model.graph, report.model.graph.engine
    products = nodes_doing(report.model, Kind.CONV, Kind.DECONV, Kind.MATMUL)
    wide = [index for index in products if _lane(report, index) == "fp32"]
    if wide and np.nansum(report.costs.macs[wide]) < 0.5 * (report.totals.macs or 0):
        yield Finding(
            "engine-fp32-layers",
            by_time(report, wide),
            f"{text.plural(len(wide), 'layer')} in fp32, in an engine of lower precision",
            f"TensorRT kept them in fp32, by a constraint or for want of a faster kernel: {names(report, wide, 1)}.",
            "Build with --fp16 as well as --int8, and check the precision constraints and Q/DQ placement.",
            tuple(wide),
            time_at_stake(report, wide),
        )
    if engine and engine.compute_capability and float(engine.compute_capability) < 7:
        return  # it has no tensor cores to miss
    slow = []
    for index in (index for index in products if index not in wide and graph.nodes[index].kind is not Kind.MATMUL):
        tactic = graph.nodes[index].attributes.get("tactic")
        if tactic and graph.nodes[index].facts.groups == 1:
            slow += [index] if _OFF_TENSOR_CORES.search(tactic) or not _ON_TENSOR_CORES.search(tactic) else []
    if slow:
        yield Finding(
            "engine-no-tensor-cores",
            by_time(report, slow),
            f"{text.plural(len(slow), 'convolution')} off the tensor cores",
            f"{report.model.name_of(slow[0])} uses the tactic {graph.nodes[slow[0]].attributes['tactic']}.",
            "Make channel counts multiples of 8 for fp16 and 32 for int8, and allow the builder more workspace.",
            tuple(slow),
            time_at_stake(report, slow),
        )


def unfused_qdq(report: Report) -> Iterator[Finding]:
    """Quantizing an input, or dequantizing an output, has nothing to fuse with."""
    model, nodes = report.model, []
    ends = {port.tensor for port in (*model.graph.inputs, *model.graph.outputs)}
    for index in nodes_doing(model, Kind.MOVEMENT, Kind.ELEMENTWISE, Kind.QUANTIZE):
        node = model.graph.nodes[index]
        sides = (*node.inputs[:1], *node.outputs[:1])
        converts = sum(report.type_of(tensor).dtype in ("int8", "fp8") for tensor in sides) == 1
        if converts and ends.isdisjoint(sides) and (node.attributes.get("Origin") == "QDQ" or node.op == "Scale"):
            nodes.append(index)
    if nodes:
        yield Finding(
            "engine-unfused-qdq",
            by_time(report, nodes),
            f"{text.plural(len(nodes), 'unfused quantize layer')}",
            f"TensorRT could not fuse them into a neighbour: {names(report, nodes)}.",
            "Quantize the residual input of each Add too, and share one scale among the readers of a tensor.",
            tuple(nodes),
            time_at_stake(report, nodes),
        )


RULES = (wrong_machine, plugins, reformats, precision_gaps, unfused_qdq)
