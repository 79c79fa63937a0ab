"""A roofline for each kernel, with launch cost, occupancy and a host floor."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from haoline_analysis.flow import Floats
from haoline_analysis.hardware.calibration import Constants
from haoline_analysis.hardware.device import Device
from haoline_analysis.hardware.kernels import Family
from haoline_analysis.hardware.workload import LANES, Workload

_WORST_OCCUPANCY = 8  # below this share of the device, libraries split the inner dimension instead
_MATRIX_SPEEDUP = 1.9  # a type this much faster than fp32 runs on matrix units


class Bound(StrEnum):
    COMPUTE = "compute"
    MEMORY = "memory"
    LAUNCH = "launch"
    HOST = "host"


@dataclass(frozen=True, eq=False)
class Timing:
    """Milliseconds by kernel. NaN where its sizes are unknown."""

    compute: Floats
    memory: Floats
    launch: Floats
    device: Floats  # all told
    host_ms: float  # the time that the host takes to issue every kernel

    @property
    def device_ms(self) -> float:
        return float(np.nansum(self.device))

    @property
    def total_ms(self) -> float:
        return max(self.device_ms, self.host_ms)


def vector_peak(device: Device) -> float:
    return device.peak_tops.get("fp32") or device.peak_tops[device.runs_as("fp32")]


def time_kernels(work: Workload, device: Device, constants: Constants) -> Timing:
    family = work.kernels.family
    peaks = np.array([device.peak_tops[device.runs_as(lane)] for lane in LANES])[work.lane]
    on_matrix_units = (peaks >= _MATRIX_SPEEDUP * device.peak_tops.get("fp32", 0)) & (family != Family.DEPTHWISE)
    vector_rate = vector_peak(device) * constants.vector
    rate = np.where(
        on_matrix_units,
        peaks * constants.compute[family] / work.padding**constants.padding,
        np.where(family == Family.DEPTHWISE, vector_rate * constants.compute[family], peaks * constants.vector),
    )
    # A kernel with few outputs cannot keep every multiprocessor busy.
    idle = constants.fill * (device.sm_count or 1) / np.maximum(work.outputs, 1)
    compute = (
        work.product_flops / rate * np.minimum(1 + idle, _WORST_OCCUPANCY) + work.vector_flops / vector_rate
    ) / 1e9
    memory = work.bytes / ((device.bandwidth_gbs or math.inf) * constants.memory[family]) / 1e6
    launch = work.launches * constants.launch_us / 1e3
    busy = np.maximum(compute, memory) + constants.stall * np.minimum(compute, memory)
    return Timing(compute, memory, launch, busy + launch, float(work.launches.sum()) * constants.host_us / 1e3)
