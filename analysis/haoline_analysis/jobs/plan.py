"""Find the batch, context, resolution and device that suit a model."""

from __future__ import annotations

from collections.abc import Callable

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.planning import sweeps
from haoline_analysis.report import Report


def plan(
    report: Report,
    target_fps: float | None = None,
    target_latency_ms: float | None = None,
    checkpoint: Callable[[], object] = lambda: None,
) -> sweeps.Sizing:
    """Sweep the sizes and devices around a report. `checkpoint` is called between steps, and may raise to stop."""
    found = sweeps.plan(report, target_fps=target_fps, target_latency_ms=target_latency_ms, checkpoint=checkpoint)
    if target_fps is not None and not found.resolutions:
        raise HaolineError("--target-fps chooses a resolution, and this model has none to vary. Use --target-latency.")
    return found
