"""The memory bar, the verdict and the change against a pin, which every tab shows."""

from __future__ import annotations

from haoline_analysis import Report
from haoline_analysis.base import text
from haoline_analysis.exports import outline
from haoline_analysis.hardware.estimate import Estimate
from haoline_analysis.hardware.serving.speed import Speed
from haoline_tui.views import look
from haoline_tui.views.look import ACCENT, BAD, DIM, GOOD, PLAIN, Line

# A texture as well as a colour for each part.
PARTS = {
    "weights": ("█", ACCENT),
    "activations": ("▓", "magenta"),
    "kv_cache": ("▒", "green"),
    "workspace": ("▄", "blue"),
    "overhead": ("░", PLAIN),
}


def change(now: float | None, before: float | None, more_is_better: bool = False) -> look.Span:
    if not now or not before:
        return ("", PLAIN)
    ratio = now / before
    if abs(ratio - 1) < 0.005:
        return (" =", DIM)
    shown = f" ×{text.rate(ratio)}" if ratio >= 2 else f" {ratio - 1:+.0%}".replace("-100%", "-99%")
    return (shown, GOOD if (ratio > 1) == more_is_better else "red")


def served_speed(report: Report) -> Speed | None:
    """Give what a server's users would see, if the model is served and can run."""
    return report.generation.running if report.estimate.service and report.generation else None


def verdict(estimate: Estimate) -> look.Span:
    if estimate.tight:
        return (outline.verdict(estimate), look.SEVERITY["warning"])
    return (outline.verdict(estimate), {True: GOOD, False: BAD, None: DIM}[estimate.fits])


def memory_bar(estimate: Estimate, width: int) -> Line:
    if estimate.memory is None:
        return []
    scale = max(estimate.memory.total, estimate.usable_bytes or 0)
    line = Line()
    used = 0
    cells = 0
    for name, size in estimate.memory.parts().items():
        used += size
        end = max(round(used / scale * width), 1 if size else 0, cells)
        line.append((PARTS[name][0] * (end - cells), PARTS[name][1]))
        cells = end
    return [*line, ("·" * (width - cells), DIM)]
