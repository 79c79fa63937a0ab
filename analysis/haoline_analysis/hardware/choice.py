"""Which device a scenario means."""

from __future__ import annotations

from haoline_analysis.graph import Engine
from haoline_analysis.hardware import catalog, detect
from haoline_analysis.hardware.device import Device

AUTO, LOCAL_CPU = "auto", "local-cpu"


def choose_device(name: str | None, engine: Engine | None) -> tuple[Device, tuple[str, ...]]:
    """The device, and what was assumed in choosing it."""
    if name is not None and name.strip().lower() == AUTO:
        found = detect.best_gpu() or detect.cpu()
        return found, (_detected(found),)
    if name is not None and name.strip().lower() == LOCAL_CPU:
        return detect.cpu(), (_detected(detect.cpu()),)
    if name is not None:
        device, remark = catalog.find_device(name)
        return device, (remark,) if remark else ()
    if engine and (match := catalog.built_for(engine)):
        device, exact = match
        relation = "the GPU that this engine was built on" if exact else "the nearest known to this engine's GPU"
        return device, (f"The device is the {device.name}, {relation} (set it with --hardware).",)
    if gpu := detect.best_gpu():
        return gpu, (_detected(gpu),)
    device = catalog.devices()[catalog.DEFAULT_DEVICE]
    return device, (f"No GPU was detected, so the device is a {device.name} (set it with --hardware).",)


def _detected(device: Device) -> str:
    limit = "" if device.free_bytes is None else ", and its free memory is the limit"
    guessed = f" {device.note}" if device.note and device.id not in catalog.devices() else ""
    return f"The device is this machine's {device.name}{limit}.{guessed}"
