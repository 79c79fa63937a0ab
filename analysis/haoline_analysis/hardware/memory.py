"""The memory that a runtime needs, part by part."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from haoline_analysis.costs.footprint import live_curve
from haoline_analysis.hardware.decoder import Decoder
from haoline_analysis.hardware.device import Device
from haoline_analysis.hardware.kernels import Family, Kernels
from haoline_analysis.hardware.workload import Workload, profile_kernels
from haoline_analysis.model import Model
from haoline_analysis.structure.flow import Floats, Ints, distinct

MIB = 2**20

# Round figures for a context and its libraries. They are not fitted; docs/accuracy.md has a few checks.
_OVERHEAD_BYTES = {"eager": 512 * MIB, "compiled": 512 * MIB, "tensorrt": 320 * MIB}
_HOST_OVERHEAD_BYTES = 128 * MIB
_MATMUL_WORKSPACE_BYTES = 32 * MIB
_LARGEST_WORKSPACE_BYTES = 1024 * MIB
# Drivers and ECC keep part of a GPU's memory; on a shared-memory system the OS keeps more.
_USABLE = {"edge_soc": 0.8, "apple_soc": 0.75, "cpu": 0.85, "edge_npu": 1.0}
_USABLE_ON_GPU = 0.94


@dataclass(frozen=True)
class Memory:
    weights: int
    activations: int
    kv_cache: int
    workspace: int
    overhead: int

    @property
    def total(self) -> int:
        return self.weights + self.activations + self.kv_cache + self.workspace + self.overhead

    def parts(self) -> dict[str, int]:
        return dict(vars(self))


def usable_bytes(device: Device) -> int | None:
    """Give the memory that a model may use. None where it is the host's to choose, or only a cache."""
    if device.free_bytes is not None:
        return device.free_bytes
    if device.memory_bytes is None or device.kind == "edge_npu":
        return None
    return int(device.memory_bytes * _USABLE.get(device.kind, _USABLE_ON_GPU))


def _buffers(model: Model, runtime: str) -> tuple[Ints, Ints, Ints]:
    """The tensors that get memory of their own once views and fusion are applied, and when each is alive."""
    kernels: Kernels = model.once(profile_kernels, runtime).kernels
    first, last = model.lifetimes.first, model.lifetimes.last.copy()
    np.maximum.at(last, kernels.buffer, model.lifetimes.last)
    # A fused kernel holds its inputs until its last node.
    ends = np.zeros(len(kernels.lead) + 1, dtype=np.intp)
    np.maximum.at(ends, kernels.of_node, np.arange(len(kernels.of_node)))
    np.maximum.at(last, kernels.buffer[kernels.read], ends[kernels.reader])
    held = distinct(kernels.written, np.array([port.tensor for port in model.graph.inputs], dtype=np.intp))
    return held, first[held], last[held]


def _overhead(device: Device, runtime: str) -> int:
    on_gpu = device.kind.endswith("_gpu") or device.kind == "edge_soc"
    return _OVERHEAD_BYTES[runtime] if on_gpu else _HOST_OVERHEAD_BYTES


def engine_memory(model: Model, work: Workload, device: Device, weights: Floats) -> tuple[Memory, bool] | None:
    """Add up what an engine that states its activation memory needs, and say whether every part is known.

    TensorRT reserves that figure, scratch space included, whatever the input sizes. The bindings are the caller's.
    """
    graph = model.graph
    if graph.engine is None or graph.engine.activation_bytes is None:
        return None
    bindings = work.tensor_bytes[[port.tensor for port in (*graph.inputs, *graph.outputs)]]
    stored = float(np.nansum(weights))
    knows_weights = bool(graph.nodes) and not np.isnan(weights).any()
    if not knows_weights and graph.engine.weight_bytes is not None:
        stored = max(stored, graph.engine.weight_bytes)
        knows_weights = True
    activations = graph.engine.activation_bytes + math.ceil(np.nansum(bindings))
    memory = Memory(math.ceil(stored), activations, 0, 0, _overhead(device, "tensorrt"))
    return memory, knows_weights and len(bindings) > 0 and not np.isnan(bindings).any()


def estimate_memory(
    model: Model, work: Workload, runtime: str, device: Device, weights: float, kv_cache: float, decoder: Decoder | None
) -> Memory:
    held, first, last = model.once(_buffers, runtime)
    kernels, sizes = work.kernels, np.nan_to_num(work.tensor_bytes)
    sizes[kernels.written[work.launches[kernels.writer] == 0]] = 0
    if decoder:
        sizes[kernels.buffer[list(decoder.cache_tensors)]] = 0
    activations = live_curve(first, last, sizes[held], model.lifetimes.steps).max(initial=0)
    # Convolution libraries lay an image out afresh for some algorithms.
    images = sizes[kernels.written[kernels.family[kernels.writer] == Family.CONV]]
    workspace = max(min(images.max(initial=0), _LARGEST_WORKSPACE_BYTES), _MATMUL_WORKSPACE_BYTES)
    overhead = _overhead(device, runtime)
    if device.kind == "edge_npu":
        workspace = overhead = 0
    return Memory(*(math.ceil(part) for part in (weights, activations, kv_cache, workspace, overhead)))
