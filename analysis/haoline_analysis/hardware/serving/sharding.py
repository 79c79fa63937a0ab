"""How a decoder is split across GPUs, and what joins them. Estimates and plans all go by this."""

from __future__ import annotations

import math
from typing import NamedTuple

from haoline_analysis.hardware.device import Device
from haoline_analysis.hardware.serving.stack import Attending, Slab, Stack

NODE_GPUS = 8
MOST_GPUS = 64

# Rates are GB/s one way, from the vendors' datasheets.
PCIE_GBS = {"pcie3": 16.0, "pcie": 32.0, "pcie5": 64.0}
_BUILT_IN_GBS = {"v100-sxm2-16": 150, "a100-40": 300, "a100-80": 300, "h100-sxm": 450, "h200": 450, "h20": 450}
_BUILT_IN_GBS |= {"b200": 900, "mi300x": 448}
_BRIDGE_GBS = {"titan-rtx": 50, "rtx3090": 56, "rtx-a6000": 56, "a40": 56, "a30": 100}
_BRIDGE_GBS |= {"a100-80-pcie": 300, "h100-pcie": 300}
_FIRST_WITH_PCIE_4 = 8.0
_SHARED_MEMORY_CAPABILITY = "12.1"  # the DGX Spark's, which is otherwise a workstation GPU


class Interconnect(NamedTuple):
    name: str  # as --interconnect spells it
    gbs: float

    @property
    def is_pcie(self) -> bool:
        return self.name in PCIE_GBS


class Sharding(NamedTuple):
    """Each layer is split `tensor` ways, and the layers are dealt out to `pipeline` such groups."""

    tensor: int = 1
    pipeline: int = 1

    @property
    def gpus(self) -> int:
        return self.tensor * self.pipeline

    def cache_share(self, attention: Attending) -> float:
        """Give the share of a layer's cache that one of its GPUs holds. With too few KV heads, they are copied."""
        return math.ceil(attention.shards / self.tensor) / attention.shards

    def token_bytes(self, slab: Slab, kv_bits: float) -> float:
        """Give the cache that one token takes on each GPU, while it is within every window."""
        return self._cache_bytes(slab, 1, kv_bits)

    def sequence_bytes(self, slab: Slab, context: float, kv_bits: float) -> float:
        """Give all that one sequence keeps on each GPU."""
        return self._cache_bytes(slab, context, kv_bits) + slab.state_bytes / self.gpus

    def _cache_bytes(self, slab: Slab, context: float, kv_bits: float) -> float:
        elements = sum(
            count * each.kv_width * each.kept(context) * self.cache_share(each)
            for each, count in slab.attentions.items()
            if each.is_stored
        )
        return elements * kv_bits / 8 / self.pipeline


def is_discrete(device: Device) -> bool:
    """Tell whether it is a card with memory of its own, of which a machine can hold several."""
    return device.kind.endswith("_gpu") and device.compute_capability != _SHARED_MEMORY_CAPABILITY


def host_link(device: Device) -> Interconnect:
    """Give the PCIe that a GPU of this age usually sits on."""
    name = "pcie3" if (device.generation or math.inf) < _FIRST_WITH_PCIE_4 else "pcie"
    return Interconnect(name, PCIE_GBS[name])


def link_between(device: Device, asked: str | None) -> Interconnect:
    """Give the link that was asked for if the device can have it, or else the one that it comes with."""
    if asked in PCIE_GBS:
        return Interconnect(asked, PCIE_GBS[asked])
    rates = _BUILT_IN_GBS | _BRIDGE_GBS if asked else _BUILT_IN_GBS
    rate = rates.get(device.id) or rates.get(device.calibrate_like or "")
    return Interconnect("nvlink", rate) if rate else host_link(device)


def _divides_heads(stack: Stack, ways: int) -> bool:
    return stack.heads % ways == 0 and (stack.kv_heads % ways == 0 or ways % stack.kv_heads == 0)


def layout_of(stack: Stack, gpus: int, splits_tensors: bool) -> Sharding:
    """Split each layer as many ways as its heads and one machine allow, and deal out the layers for the rest."""
    if not splits_tensors:
        return Sharding(1, gpus)
    tensor = max(ways for ways in range(1, NODE_GPUS + 1) if gpus % ways == 0 and _divides_heads(stack, ways))
    return Sharding(tensor, gpus // tensor)


def gpu_counts(stack: Stack, splits_tensors: bool) -> list[int]:
    """List the numbers of GPUs that one copy of the model can be split across, fewest first."""
    if not splits_tensors:
        return list(range(1, min(len(stack.layers), 2 * NODE_GPUS) + 1))
    within = [ways for ways in range(1, NODE_GPUS + 1) if _divides_heads(stack, ways)]
    across = range(2 * NODE_GPUS, MOST_GPUS + 1, NODE_GPUS)
    return within + [gpus for gpus in across if layout_of(stack, gpus, True).pipeline <= len(stack.layers)]
