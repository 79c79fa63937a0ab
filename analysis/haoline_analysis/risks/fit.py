"""Risks of not suiting the chosen device."""

from __future__ import annotations

from collections.abc import Iterator

from haoline_analysis.base import text
from haoline_analysis.hardware.estimate import missing_types
from haoline_analysis.report import Finding, Report, Severity

_SHRINK = {
    "weights": "Lower the precision, or split the model across GPUs",
    "activations": "Lower the batch or the input size",
    "kv_cache": "Lower the batch or the context, or quantize the cache",
}
_SHRINK_SERVED = _SHRINK | {
    "weights": "Quantize it with --quantization, or split it with --gpus",
    "kv_cache": "Serve fewer users or a shorter context, or quantize the cache with --kv-precision",
}


def over_memory(report: Report) -> Iterator[Finding]:
    estimate = report.estimate
    if estimate.fits is False and estimate.memory and estimate.usable_bytes is not None:
        parts = estimate.memory.parts()
        largest = max(_SHRINK, key=parts.__getitem__)
        needed = text.at_least(text.size(estimate.memory.total), estimate.memory_complete)
        peak = None if estimate.service else report.footprint.peak_node
        remedy = (_SHRINK_SERVED if estimate.service else _SHRINK)[largest]
        verdict = "does not fit"
        if estimate.tight:
            verdict = "may not fit"
            needed += f" ({' to '.join(map(text.size, estimate.memory.span))})"
        yield Finding(
            "over-memory",
            Severity.HIGH,
            f"It {verdict} on the {estimate.device.name}",
            f"It needs an estimated {needed}, and {text.size(estimate.usable_bytes)} is usable. The largest part is "
            f"{text.size(parts[largest])} of {largest.replace('kv_', 'KV ')}.",
            f"{remedy}. `haoline plan` lists each change that would be enough.",
            (peak,) if largest == "activations" and peak is not None else (),
            f"{text.size(estimate.memory.total - estimate.usable_bytes)} too much",
            subject=estimate.device.id,
        )


def missing_precision(report: Report) -> Iterator[Finding]:
    estimate = report.estimate
    if report.model.graph.engine and report.scenario.hardware is None:
        return  # it ran on the GPU that built it, whichever that was
    if estimate.picks_own_types:
        return
    for asked, used in missing_types(report.model, estimate.device, estimate.precision, estimate.runtime).items():
        narrower = used == "int8" or (asked, used) == ("bf16", "fp16")
        effect = "which has a smaller range and needs its accuracy checked" if narrower else "at that type's speed"
        yield Finding(
            "missing-precision",
            Severity.HIGH if used == "int8" else Severity.WARNING,
            f"The {estimate.device.name} has no {asked}",
            f"That work would have to run in {used}, {effect}.",
            f"Convert the model to {used}, or choose a device with {asked} from `haoline list-hardware`.",
            subject=f"{estimate.device.id}/{asked}",
        )


RULES = (over_memory, missing_precision)
