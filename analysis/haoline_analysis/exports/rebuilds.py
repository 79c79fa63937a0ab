"""Say plainly that a report is of a model as if rebuilt, and what the file itself gives."""

from __future__ import annotations

from haoline_analysis.base import text
from haoline_analysis.report import Report


def label(report: Report) -> str:
    """Name what the report supposes."""
    return "As if built again" if report.model.graph.engine else "As if exported again"


def facts(report: Report) -> list[tuple[str, str]]:
    """Give the estimate for the file as it is, if the report is of a rebuild."""
    own = report.as_it_is
    if own is None:
        return []
    place = "" if own.device.id == report.estimate.device.id else f" on the {own.device.name}"
    latency = text.at_least(text.duration(own.latency_ms), own.complete)
    batch = f" at batch {own.batch:,}" if own.batch else ""
    return [("Rebuild", f"{label(report)}. The file as it is takes {latency}{batch}{place}")]
