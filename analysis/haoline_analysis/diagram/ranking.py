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


def rank(sizes: Sequence[Size], edges: Sequence[Edge], width: int | None) -> tuple[list[int], list[Net]]:
    """Give each box's rank, and the nets.

    With no `width`, each box stands as high as it can. With one, branches come one after another, in the order in
    which they run, and only branches that start together stand side by side, as many as fit.
    """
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
    beside: list[int] = []  # the boxes of the lowest rank so far
    for box in order:
        ranks[box] = max((ranks[upper] + 1 for upper in above[box]), default=0)
        if width is None or sizes[box].is_terminal:
            continue
        if beside:
            is_sibling = not above[box] or any(above[box] & above[other] or not above[other] for other in beside)
            is_sibling = is_sibling or ranks[box] == ranks[beside[0]]
            fits = sum(sizes[other].width + BOX_GAP for other in (*beside, box)) <= width
            ranks[box] = max(ranks[box], ranks[beside[0]] + (0 if is_sibling and fits else 1))
        beside = [other for other in (*beside, box) if ranks[other] == ranks[box]]
    for box in order:
        # An input is named just above its first reader, which spares a line from the top.
        if sizes[box].is_terminal and below[box]:
            ranks[box] = min(ranks[lower] for lower in below[box]) - 1
    used = {old: new for new, old in enumerate(sorted(set(ranks)))}
    nets = [Net(upper, tuple(found), is_backward) for (upper, is_backward), found in lowers.items()]
    return [used[old] for old in ranks], nets


def least_width(sizes: Sequence[Size], edges: Sequence[Edge]) -> int:
    """Give the width of the fullest rank, below which no layout with branches side by side can go."""
    ranks, _ = rank(sizes, edges, None)
    widths: dict[int, int] = defaultdict(int)
    for size, own in zip(sizes, ranks, strict=True):
        widths[own] += size.width + BOX_GAP
    return max(widths.values(), default=BOX_GAP) - BOX_GAP
