"""The fitted constants of the latency model, for a device and a runtime."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from haoline_analysis.hardware.catalog import built_in
from haoline_analysis.hardware.device import Device
from haoline_analysis.hardware.kernels import Family
from haoline_analysis.structure.flow import Floats

_LAYOUT_SENSITIVE = (Family.MATMUL, Family.CONV, Family.NORM)


@dataclass(frozen=True, eq=False)
class Constants:
    compute: Floats  # by family: the share of the matrix peak that a large kernel reaches
    memory: Floats  # by family: the share of the bandwidth
    vector: float  # the share of the peak without matrix units
    launch_us: float  # on the device, for each kernel
    host_us: float  # on the host, for each kernel
    fill: float  # outputs per multiprocessor at which a kernel runs at half speed
    stall: float  # the part of the shorter of compute and memory time that does not overlap the longer
    padding: float  # the power to which tile waste slows a convolution


class Calibration(NamedTuple):
    constants: Constants
    calibrated: bool
    spread: float  # the range is the estimate divided and multiplied by this
    remark: str


def constants_from(table: Mapping[str, Any], device_id: str, runtime: str) -> Constants:
    device, software = table["devices"][device_id], table["runtimes"][runtime]
    families = [table["families"][family.name.lower()] for family in Family]
    compute = np.array([family.get("compute", 1.0) for family in families])
    memory = np.array([family["memory"] for family in families])
    # Eager PyTorch keeps the model's own layout, and converts to and from the one that these kernels want.
    layout = np.where(np.isin(list(Family), _LAYOUT_SENSITIVE), software.get("layout", 1.0), 1.0)
    return Constants(
        compute=compute * device["compute"],
        memory=memory * device["memory"] * layout,
        launch_us=software["launch_us"],
        host_us=software.get("host_us", 0.0),
        **table["shared"],
    )


@functools.cache
def fitted() -> Mapping[str, Any]:
    file = resources.files("haoline_profiles") / "calibration" / "latency.json"
    table: dict[str, Any] = json.loads(file.read_text(encoding="utf-8"))
    return table


def nearest_relative(device: Device, candidates: list[Device]) -> Device:
    """Sustained speed follows how many FLOPs a watt has to feed, then the generation and the market."""

    def generation(other: Device) -> float:
        capability = other.compute_capability or ""
        return float(capability) if capability.replace(".", "", 1).isdecimal() else 8.0

    def power(other: Device) -> float:
        return math.log(other.peak_tops[other.runs_as("fp16")] / (other.tdp_w or 300))

    def distance(other: Device) -> float:
        watts = abs(math.log((other.tdp_w or 300) / (device.tdp_w or 300)))
        apart = abs(generation(other) - generation(device))
        return watts + abs(power(other) - power(device)) + 0.5 * apart + (other.kind != device.kind)

    return min(candidates, key=distance)


def _below_measured(constants: Constants, device: Device) -> Constants:
    """A measured ceiling is what the best kernel reaches, so the datasheet's shortfall must not be taken twice."""
    found = replace(
        constants,
        compute=constants.compute / constants.compute[Family.MATMUL],
        memory=constants.memory / constants.memory.max(),
        vector=1.0,
    )
    # A CPU calls its kernels, and has no queue to feed.
    return replace(found, host_us=0.0) if device.kind == "cpu" else found


def calibration_for(device: Device, runtime: str) -> Calibration:
    table, known = fitted(), built_in()
    is_stock = device.id in known and known[device.id].peak_tops == device.peak_tops
    source = device.id if is_stock and device.id in table["devices"] else device.calibrate_like
    if source not in table["devices"]:
        source = nearest_relative(device, [known[name] for name in table["devices"]]).id
    assert source is not None
    constants, spreads = constants_from(table, source, runtime), table["spread"]
    if device.measured:
        remark = f"The ceilings are those measured on {device.measured}; how near kernels come to them is borrowed."
        return Calibration(_below_measured(constants, device), False, spreads["uncalibrated"], remark)
    if is_stock and source == device.id:
        if runtime in table["devices"][source]["measured"]:
            return Calibration(constants, True, spreads[runtime], "")
        remark = f"The {device.name} is uncalibrated for {runtime}: its constants come from other runtimes."
        return Calibration(constants, False, spreads["uncalibrated"], remark)
    remark = f"The {device.name} is uncalibrated: it borrows the constants of the {known[source].name}"
    if device.vendor == "NVIDIA":
        return Calibration(constants, False, spreads["uncalibrated"], f"{remark}.")
    return Calibration(constants, False, spreads["unvalidated"], f"{remark}, and no device of its kind was measured.")
