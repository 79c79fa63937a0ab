"""The lines above and below the tabs."""

from __future__ import annotations

from collections.abc import Sequence

from haoline_analysis import Report
from haoline_analysis.base import text
from haoline_analysis.exports import outline
from haoline_tui.views import gauges, look
from haoline_tui.views.look import BOLD, DIM, PLAIN, Line


def _widest(options: Sequence[tuple[Line, Line]], width: int) -> Line:
    """The first left and right halves that fit."""
    fitting = (pair for pair in options if look.width_of(pair[0]) + look.width_of(pair[1]) < width)
    return look.spread(*next(fitting, options[-1]), width)


def title(report: Report, width: int) -> Line:
    parameters, flops, weights = (outline.total(report, name, "≥") for name in ("parameters", "flops", "weight_bytes"))
    totals = [
        (parameters, BOLD),
        (" params  ", DIM),
        (flops, BOLD),
        (" FLOPs  ", DIM),
        (weights, BOLD),
        (" weights", DIM),
    ]
    name = text.clean(report.model.graph.title)
    label = f"  {report.model.graph.label}"
    return _widest(
        [
            ([(name, BOLD), (f"  {outline.heading(report)}", DIM)], totals),
            ([(name, BOLD), (label, DIM)], totals),
            ([(look.fit(name, max(width - look.width_of(totals) - 2, 12)), BOLD)], totals),
        ],
        width,
    )


def tab_labels(names: Sequence[str]) -> list[str]:
    return [f" {number} {name} " for number, name in enumerate(names, 1)]


def tabs(report: Report, names: Sequence[str], active: int, width: int) -> Line:
    left = [(label, "bold reverse" if n == active else DIM) for n, label in enumerate(tab_labels(names))]
    style = look.SEVERITY[report.unsettled[0].severity] if report.unsettled else DIM
    risks = [("risks: ", DIM), (outline.risk_counts(report), style)]
    worst = [(outline.risk_counts(report).partition(",")[0], style)] if report.unsettled else []
    assumed = [(f"  {text.plural(len(report.assumptions), 'assumption')}", DIM)] if report.assumptions else []
    return _widest([(left, risks + assumed), (left, risks), (left, worst), (left, [])], width)


def estimate(report: Report, pinned: Report | None, width: int) -> Line:
    now = report.estimate
    speed = [("Est. ", DIM), (outline.latency(now), BOLD)]
    memory = [(outline.memory(now, "≥"), PLAIN)]
    if pinned:
        speed.append(gauges.change(now.latency_ms, pinned.estimate.latency_ms))
        memory.append(gauges.change(now.memory_bytes, pinned.estimate.memory_bytes))
    memory += [(" ", PLAIN), gauges.verdict(now)]
    doubt = [] if now.calibration.calibrated else [(" uncalibrated", DIM)]
    rate = [(f" · {outline.throughput(now)}", PLAIN)] if now.complete else []
    bound = [(f" · {now.bottleneck}-bound", PLAIN)] if now.bottleneck else []
    bar = [("Memory ", DIM), *gauges.memory_bar(now, 10), (" ", PLAIN)]
    return _widest(
        [
            (speed + doubt + rate + bound, bar + memory),
            (speed + doubt + rate + bound, memory),
            (speed + doubt + bound, memory),
            (speed + doubt, memory),
            (speed, memory),
        ],
        width,
    )
