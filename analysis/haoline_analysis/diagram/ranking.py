"""Sort a small graph's boxes into ranks, from top to bottom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

Edge = tuple[int, int]

BOX_GAP = 2


class Size(NamedTuple):
    """In characters."""

    width: int
    height: int
    label: int = 0  # the width of the text beside the line that leaves it
    is_terminal: bool = False


class Net(NamedTuple):
    """A line from one box to boxes below it. It forks, and no other line joins it."""

    upper: int
    lowers: tuple[int, ...]
    is_backward: bool  # the data runs up it, from the lower boxes


def _order(count: int, edges: Sequence[Edge]) -> list[int]:
    """The given order, changed as little as the edges demand. A cycle is entered at its first box."""
    waiting: dict[int, set[int]] = {box: set() for box in range(count)}
    for source, target in edges:
        waiting[target].add(source)
    order = []
    while waiting:
        box = next((box for box, sources in waiting.items() if not sources), min(waiting))
        order.append(box)
        del waiting[box]
        for sources in waiting.values():
            sources.discard(box)
    return order


def rank(sizes: Sequence[Size], edges: Sequence[Edge], width: int) -> tuple[list[int], list[Net]]:
    """Give each box's rank, and the nets. A rank holds two boxes, or as many as fit in `width`."""
    order = _order(len(sizes), edges)
    position = {box: place for place, box in enumerate(order)}
    lowers: dict[tuple[int, bool], list[int]] = defaultdict(list)
    above: list[set[int]] = [set() for _ in sizes]
    below: list[set[int]] = [set() for _ in sizes]
    for source, target in edges:
        upper, lower = sorted((source, target), key=position.__getitem__)
        lowers[upper, upper != source].append(lower)
        above[lower].add(upper)
        below[upper].add(lower)
    ranks = [0] * len(sizes)
    widths: dict[int, list[int]] = defaultdict(list)
    for box in order:
        ranks[box] = max((ranks[upper] + 1 for upper in above[box]), default=0)
        if not sizes[box].is_terminal:
            needed = sizes[box].width + BOX_GAP
            while len(widths[ranks[box]]) >= 2 and sum(widths[ranks[box]]) + needed > width:
                ranks[box] += 1
            widths[ranks[box]].append(needed)
    for box in order:
        # An input is named just above its first reader, which spares a line from the top.
        if sizes[box].is_terminal and below[box]:
            ranks[box] = min(ranks[lower] for lower in below[box]) - 1
    used = {old: new for new, old in enumerate(sorted(set(ranks)))}
    nets = [Net(upper, tuple(found), is_backward) for (upper, is_backward), found in lowers.items()]
    return [used[old] for old in ranks], nets
