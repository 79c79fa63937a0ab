"""What rules share: finding nodes, and stating what they cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from haoline_analysis.base import text
from haoline_analysis.graph import Function, Kind
from haoline_analysis.model import Model
from haoline_analysis.report import Report, Severity


def _index(model: Model) -> dict[Function | Kind, list[int]]:
    found: dict[Function | Kind, list[int]] = {}
    for index in model.walker.data:
        node = model.graph.nodes[index]
        for label in (node.function, node.kind):
            found.setdefault(label, []).append(index)
    return found


def nodes_doing(model: Model, *what: Function | Kind) -> list[int]:
    """List the data nodes with one of these functions or kinds, in order."""
    index = model.once(_index)
    return sorted({n for label in what for n in index.get(label, ())})


def names(report: Report, nodes: Sequence[int], limit: int = 2) -> str:
    return text.listing(
        [report.model.name_of(index) for index in nodes[: limit + 1]] + [""] * len(nodes[limit + 1 :]), limit
    )


def ops(report: Report, nodes: Iterable[int]) -> str:
    counts = Counter(report.model.graph.nodes[index].op for index in nodes).most_common()
    return text.listing([f"{op} ×{number}" if number > 1 else op for op, number in counts], 5)


def time_share(report: Report, nodes: Sequence[int]) -> float:
    times = report.figures["time_ms"].nodes
    total = float(np.nansum(times))
    return float(np.nansum(times[list(nodes)])) / total if total else 0.0


def time_at_stake(report: Report, nodes: Sequence[int]) -> str | None:
    spent = float(np.nansum(report.figures["time_ms"].nodes[list(nodes)]))
    kind = "measured" if report.measured else "estimated"
    return f"{text.duration(spent)}, {text.percent(time_share(report, nodes))} of the {kind} time" if spent else None


def takes_notable_time(report: Report, nodes: Sequence[int]) -> bool:
    return bool(nodes) and time_share(report, nodes) >= report.settings["thresholds.notable_time"]


def by_time(report: Report, nodes: Sequence[int]) -> Severity:
    return Severity.WARNING if takes_notable_time(report, nodes) else Severity.INFO
