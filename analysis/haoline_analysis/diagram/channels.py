"""Route the lines between one rank and the next, and find room for their labels."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(eq=False)
class Passage:
    """One net's way through a channel: down from `top`, along its track, and down to each bottom."""

    top: int
    label: int = 0  # its width
    pins: dict[int, int] = field(default_factory=dict)  # where it enters each box of the next rank
    onward: int | None = None  # where it goes on past that rank
    track: int = 0
    label_at: tuple[int, int] | None = None  # x and row

    @property
    def bottoms(self) -> list[int]:
        return [*self.pins.values(), *([] if self.onward is None else [self.onward])]

    @property
    def span(self) -> range:
        columns = [self.top, *self.bottoms]
        return range(min(columns), max(columns) + 1)

    def cells(self, row: int) -> Sequence[int]:
        if row == self.track:
            return self.span
        return [self.top] if row < self.track else self.bottoms


def pin(box: int, edge: range, arriving: Sequence[Passage], tops: Collection[int]) -> None:
    """Choose where each line enters a box's upper edge. No line may end under another's start, or they would merge."""
    straight = [passage for passage in arriving if passage.top in edge]
    for passage in straight:
        passage.pins[box] = passage.top
    free = [x for x in edge if x not in tops]
    middle = edge[len(edge) // 2]
    from_left = sorted((p for p in arriving if p.top < edge.start), key=lambda p: -p.top)
    from_right = sorted((p for p in arriving if p.top >= edge.stop), key=lambda p: p.top)
    taken = [passage.top for passage in straight]
    step = max(min(len(edge) // (2 * len(arriving)), 4), 2)
    for side, passages in ((-1, from_left), (1, from_right)):
        for passage in passages:
            outermost = min(taken, default=middle) if side < 0 else max(taken, default=middle)
            wanted = outermost + side * step if len(arriving) > 1 else middle
            _, x = min((abs(x - wanted), x) for x in free)
            free.remove(x)
            taken.append(x)
            passage.pins[box] = x


def _crossings(upper: Passage, lower: Passage, spans: Mapping[Passage, range]) -> int:
    return sum(x in spans[lower] for x in upper.bottoms) + (lower.top in spans[upper])


def _assign_tracks(passages: Sequence[Passage]) -> int:
    spans = {passage: passage.span for passage in passages}
    waiting = [passage for passage in passages if len(spans[passage]) > 1]
    regret = {a: {b: _crossings(a, b, spans) - _crossings(b, a, spans) for b in waiting} for a in waiting}
    done: list[Passage] = []
    while waiting:
        passage = min(waiting, key=lambda a: sum(max(regret[a][b], 0) for b in waiting))
        waiting.remove(passage)
        own = spans[passage]
        touched = (other for other in done if spans[other].start <= own.stop and own.start <= spans[other].stop)
        passage.track = max((other.track + 1 for other in touched), default=0)
        done.append(passage)
    return max((passage.track + 1 for passage in done), default=1)


def _label_spots(passage: Passage, rows: int) -> Iterator[tuple[int, int]]:
    """Beside the line where it leaves its box if possible, else further along it."""
    yield passage.top + 2, 0
    yield passage.top - passage.label - 1, 0
    if len(passage.bottoms) == 1:
        yield from ((max(passage.cells(row)) + 2, row) for row in range(rows))


def _place_labels(passages: Sequence[Passage], rows: int) -> bool:
    """False if a label has no room."""
    used = [{x for passage in passages for x in passage.cells(row)} for row in range(rows)]
    for passage in (each for each in passages if each.label):
        for x, row in _label_spots(passage, rows):
            # Two clear cells on the far side, so that it is plain which line it belongs to.
            before = 1 if x > passage.top or row else 2
            needed = range(x - before, x + passage.label + 3 - before)
            if used[row].isdisjoint(needed):
                used[row].update(needed)
                passage.label_at = (x, row)
                break
        else:
            return False
    return True


def route(passages: Sequence[Passage]) -> int:
    """Give every passage its track and its label's place, and return the rows that the channel needs."""
    rows = _assign_tracks(passages)
    if _place_labels(passages, rows):
        return rows
    # Placement has left room beside each box's own line, so a row above all the tracks holds every label.
    for passage in passages:
        passage.track += 1
        passage.label_at = (passage.top + 2, 0) if passage.label else None
    return rows + 1
