"""Parts of a GPU that software sees as GPUs of their own: a die, or a MIG slice."""

from __future__ import annotations

from dataclasses import replace

from haoline_analysis.hardware.device import Device

_DIES = {"mi250x": 2}


def _part(whole: Device, name: str, compute_share: float, memory_share: float) -> Device:
    return replace(
        whole,
        id="local-gpu",
        name=name,
        driver_name=None,
        memory_bytes=whole.memory_bytes and round(whole.memory_bytes * memory_share),
        bandwidth_gbs=whole.bandwidth_gbs and whole.bandwidth_gbs * memory_share,
        peak_tops={precision: peak * compute_share for precision, peak in whole.peak_tops.items()},
        sm_count=whole.sm_count and max(round(whole.sm_count * compute_share), 1),
        l2_mb=whole.l2_mb and whole.l2_mb * memory_share,
        tdp_w=whole.tdp_w and whole.tdp_w * compute_share,
        note=f"It has {compute_share:.0%} of the compute of the {whole.name}, and {memory_share:.0%} of its bandwidth.",
    )


def one_die(package: Device) -> Device:
    """Give what a program gets when it asks for one of these. Most GPUs are whole."""
    if package.id not in _DIES or package.measured:
        return package
    share = 1 / _DIES[package.id]
    return _part(package, f"{package.name} (one die)", share, share)


def mig_slice(whole: Device, name: str, sm_count: int | None, memory_bytes: int | None) -> Device:
    """Give a slice. Its bandwidth goes with its memory, which is dealt in eighths."""
    eighths = round(8 * memory_bytes / whole.memory_bytes) if memory_bytes and whole.memory_bytes else 1
    memory_share = min(max(eighths, 1), 8) / 8
    compute_share = sm_count / whole.sm_count if sm_count and whole.sm_count else memory_share
    return replace(_part(whole, name, min(compute_share, 1), memory_share), memory_bytes=memory_bytes)
