"""Lines on a grid of characters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

UP = 1
DOWN = 2
LEFT = 4
RIGHT = 8

# By the sum of a cell's arms. Where two lines only cross, the upright one is drawn alone, so ┼ is always a joint.
GLYPHS = " │││─╯╮┤─╰╭├─┴┬┼"


def arms_along(points: Sequence[tuple[int, int]]) -> Iterator[tuple[tuple[int, int], int]]:
    """Yield each cell of a right-angled line with an arm that it has. A cell comes once for each arm."""
    for start, end in pairwise(points):
        (left, top), (right, bottom) = sorted((start, end))
        for y in range(top, bottom):
            yield (left, y), DOWN
            yield (left, y + 1), UP
        for x in range(left, right):
            yield (x, top), RIGHT
            yield (x + 1, top), LEFT
