"""The edges that `[` and `]` offer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from haoline_analysis import Report
from haoline_analysis.diagram.captions import name_of, shapes_of
from haoline_analysis.diagram.levels import Level
from haoline_analysis.diagram.wires import OUTSIDE, wiring
from haoline_tui.state.tree import TreeState
from haoline_tui.views.details import neighbours


class Choice(NamedTuple):
    end: int  # a node, or in a diagram a box
    name: str
    shape: str
    tensor: str


def _choice(report: Report, end: int, name: str, tensors: Sequence[int]) -> Choice:
    distinct = list(dict.fromkeys(tensors))
    return Choice(end, name, shapes_of(report, distinct), report.model.graph.tensors[distinct[0]] if distinct else "")


def of_box(report: Report, level: Level, box: int, side: int) -> list[Choice]:
    """List the boxes that feed one (side 0), or that it feeds (side 1)."""
    return [
        _choice(report, edge[side], name_of(report.model, level.parts[edge[side]]), tensors)
        for edge, tensors in level.edges.items()
        if edge[1 - side] == box and edge[side] < len(level.parts)
    ]


def of_row(state: TreeState, number: int, side: int) -> list[Choice]:
    """List the rows that feed one (side 0), or that it feeds (side 1). Where there are no lanes, list nodes."""
    report = state.report
    model = report.model
    row = state.rows[number]
    nodes = np.concatenate([model.tree.nodes(item) for item in row.items])
    if not wiring(model).is_drawn[nodes].any():  # plumbing, which has no lanes of its own
        return [_choice(report, node, model.name_of(node), ()) for node in neighbours(report, row.item)[side]]
    ends: dict[int, tuple[int, list[int]]] = {}
    for wire in wiring(model).around(nodes)[side]:
        node = wire.target if side else wire.source
        if node != OUTSIDE:
            key = node if state.row_of is None else int(state.row_of[node])
            ends.setdefault(key, (node, []))[1].append(wire.tensor)

    def name(key: int) -> str:
        if state.row_of is None:
            return model.name_of(key)
        shown = state.rows[key]
        more = f" and {shown.more - 1} more" if shown.more > 1 else ""
        return name_of(model, shown.items[0]) + more

    # The nearest comes first.
    return [_choice(report, ends[key][0], name(key), ends[key][1]) for key in sorted(ends, reverse=not side)]
