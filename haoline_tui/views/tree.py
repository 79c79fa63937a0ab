"""The rows of the block tree."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from haoline_analysis import Report
from haoline_analysis.base import text
from haoline_analysis.base.figures import FIGURES
from haoline_analysis.blocks.tree import PLUMBING, Block, Item, Rollup
from haoline_analysis.exports import outline
from haoline_analysis.report import Severity
from haoline_tui.state.tree import ShownItem, TreeState
from haoline_tui.views import look
from haoline_tui.views.look import DIM, PLAIN, Line

_CELL = 10
_PERCENT = 5
_MARK = 2


def risk_marks(report: Report) -> dict[Severity, Rollup]:
    """Find where the findings that deserve attention are, most severe first."""
    marks = {}
    for severity in (Severity.HIGH, Severity.WARNING):
        if nodes := [index for finding in report.unsettled if finding.severity is severity for index in finding.nodes]:
            flagged = np.zeros(len(report.model.graph.nodes))
            flagged[nodes] = 1
            marks[severity] = report.model.tree.rollup(flagged)
    return marks


def _columns(state: TreeState, width: int) -> tuple[list[str], int, int]:
    """The figures shown, and the widths of the name and of the bar."""
    figures = ["activation_bytes" if state.sort == "activation_bytes" else "parameters", "flops", "time_ms"]
    if state.report.measured:
        # The estimate stands beside the measurement, in place of a count if there is no room for both.
        counts = figures[:2]
        if width < 92:
            counts = [state.sort if state.sort in counts else "flops"]
        figures = [*counts, "estimated_ms", "time_ms"]
    if width < 60:
        figures = [state.figure]
    bar = min(max((width - 56) // 3, 4), 16)
    return figures, width - _CELL * len(figures) - bar - _PERCENT - _MARK - 1, bar


def header(state: TreeState, width: int) -> Line:
    figures, name_width, bar = _columns(state, width)
    title = "Hottest nodes" if state.flat else "Block"
    if state.query:
        title = f"/{state.query}  {len(state.matches):,} found"
    line = [(look.fit(title, name_width + _MARK), look.KEY if state.query else DIM)]
    for figure in figures:
        name = FIGURES[figure].column
        if figure == "time_ms":
            name = "Measured" if state.report.measured else "Estimate"
        is_sorted = figure == (state.figure if state.flat else state.sort)
        line.append((look.column_title(name, is_sorted).rjust(_CELL), look.BOLD if is_sorted else DIM))
    return [*line, ("Share".rjust(bar + _PERCENT + 1), DIM)]


def _label(state: TreeState, item: Item) -> tuple[str, str, str]:
    """An item's fold marker, name and style."""
    if item is state.tree.root:
        return "", "Whole model", look.BOLD
    name = outline.label(state.report, item)
    if isinstance(item, Block):
        marker = "▾ " if item in state.open else "▸ "
        if item.kind == PLUMBING:
            return marker, name, DIM
        return marker, name, look.BOLD if item.repeats > 1 else PLAIN
    if not state.flat:
        return "  ", name, PLAIN
    path = state.tree.home[item].path
    return "", f"{path}.{name}" if path else name, PLAIN


def _name(state: TreeState, row: ShownItem, width: int) -> Line:
    report = state.report
    item = row.item
    indent = " " * min(2 * max(row.depth - 1, 0), width // 2)
    marker, name, style = _label(state, item)
    room = width - len(indent) - len(marker)
    kind = "" if item is state.tree.root else outline.kind_of(report, item)
    name = look.fit(name, room).rstrip()
    room -= look.width_of([(name, PLAIN)])
    return [
        (indent + marker, DIM),
        (name, f"{style} underline" if item in state.matches else style),
        ((f" {kind}" if len(kind) < room else "").ljust(room), DIM),
    ]


def _mark(item: Item, marks: Mapping[Severity, Rollup]) -> look.Span:
    severity = next((severity for severity, rollup in marks.items() if rollup[item]), None)
    return (" " * _MARK, PLAIN) if severity is None else (f" {severity[0].upper()}", look.SEVERITY[severity])


def row_line(state: TreeState, row: ShownItem, marks: Mapping[Severity, Rollup], width: int) -> Line:
    if row.more:
        return [(f"{'  ' * (row.depth - 1)}… {row.more} more alike", DIM)]
    report = state.report
    figures, name_width, bar = _columns(state, width)
    line = [*_name(state, row, name_width), _mark(row.item, marks)]
    for figure in figures:
        is_zero = report.figures[figure][row.item] == 0
        line.append(
            ("·".rjust(_CELL), DIM) if is_zero else (outline.figure(report, figure, row.item).rjust(_CELL), PLAIN)
        )
    share = report.share(state.figure, row.item)
    # Single nodes are all slivers of the whole, so the flat view draws them against the largest.
    scale = report.share(state.figure, state.rows[0].item) or 1 if state.flat else 1
    return [
        *line,
        (" " + look.bar(share / scale, bar), look.ACCENT),
        ((text.percent(share) if share else "").rjust(_PERCENT), DIM),
    ]
