"""The boxes of a diagram, in three shapes."""

from __future__ import annotations

from enum import Enum, auto

from rich.cells import cell_len

from haoline_analysis.diagram.captions import Caption
from haoline_analysis.diagram.gutter import INPUT, OUTPUT
from haoline_analysis.diagram.ranking import Size
from haoline_tui.views import look
from haoline_tui.views.look import BOLD, DIM, PLAIN, Line

_LONGEST_TITLE = 30
_LONGEST_NARROW = 24
_LONGEST_TERMINAL = 24
_TIME = 7  # kept free whatever the figure, so that boxes hold still as the sliders move
_LEAST_BOX = 17
_FLAT_BAR = 3


class BoxShape(Enum):
    WIDE = auto()  # one line inside a frame
    NARROW = auto()  # two lines inside a frame, so that more fit side by side
    FLAT = auto()  # one line in brackets, to see much at once


def _name(caption: Caption, longest: int) -> Line:
    marker = "▸ " if caption.is_block else ""
    return [(marker, DIM), (look.fit(caption.name, longest).rstrip(), BOLD if caption.is_stack else PLAIN)]


def _title(caption: Caption, longest: int) -> Line:
    line = _name(caption, longest)
    if caption.kind and cell_len(caption.name) + cell_len(caption.kind) < longest:
        line.append((f"  {caption.kind}", DIM))
    return line


def _terminal(caption: Caption, shape: BoxShape) -> Line:
    assert caption.terminal is not None
    name = look.fit(caption.name, _LONGEST_TERMINAL).rstrip()
    if caption.terminal.is_the_models:
        return [(f"{INPUT if caption.terminal.is_input else OUTPUT} {name}", PLAIN)]
    if not caption.terminal.is_input:
        return [(f"to {name}", DIM)]
    return [(f"from {name}" if shape is BoxShape.WIDE else name, DIM)]


def _mark(caption: Caption) -> Line:
    if caption.severity is None:
        return []
    return [(caption.severity[0].upper(), look.SEVERITY[caption.severity]), (" ", PLAIN)]


def _bar(share: float, width: int) -> str:
    return "━" * max(round(share * width), 1) if share > 0 else ""


def _inside(caption: Caption, shape: BoxShape) -> list[tuple[Line, Line]]:
    """The left and right parts of each line within a frame."""
    time = [(caption.time.rjust(_TIME), PLAIN if caption.share else DIM)]
    if shape is BoxShape.WIDE:
        return [(_title(caption, _LONGEST_TITLE), time)]
    kind = caption.kind if cell_len(caption.kind) <= _LONGEST_NARROW - _TIME else caption.kind.partition(" ")[0]
    kind = look.clip(kind, _LONGEST_NARROW - _TIME).rstrip()
    return [(_name(caption, _LONGEST_NARROW), []), ([(kind, DIM)], time)]


def size_of(caption: Caption, shape: BoxShape) -> Size:
    label = len(caption.label)
    if caption.terminal:
        return Size(look.width_of(_terminal(caption, shape)), 1, label, is_terminal=True)
    if shape is BoxShape.FLAT:
        return Size(look.width_of(_title(caption, _LONGEST_NARROW) + _mark(caption)) + _FLAT_BAR + 5, 1, label)
    lines = _inside(caption, shape)
    width = max(look.width_of(left + right) + (5 if right else 4) for left, right in lines)
    # The right half of the lower edge must hold the precision and a mark.
    return Size(
        max(width, _LEAST_BOX, 2 * (len(caption.precision) + look.width_of(_mark(caption))) + 9), len(lines) + 2, label
    )


def box_lines(caption: Caption, shape: BoxShape, width: int, share: float) -> list[Line]:
    """Draw a box. `share` is how much of its bar to fill."""
    if caption.terminal:
        line = _terminal(caption, shape)
        return [[(" " * ((width - look.width_of(line)) // 2), PLAIN), *line]]
    if shape is BoxShape.FLAT:
        tail = [*_mark(caption), (_bar(share, _FLAT_BAR).ljust(_FLAT_BAR), look.ACCENT)]
        return [[("[ ", DIM), *look.spread(_title(caption, _LONGEST_NARROW), tail, width - 4), (" ]", DIM)]]
    bar = _bar(share, width // 2 - 4)
    notes = _mark(caption)
    if caption.precision:
        notes.insert(0, (f"{caption.precision} ", DIM))
    if notes:
        notes.insert(0, (" ", PLAIN))
    rule = "─" * (width - 3 - len(bar) - look.width_of(notes))
    return [
        [("╭" + "─" * (width - 2) + "╮", DIM)],
        *([("│ ", DIM), *look.spread(*sides, width - 4), (" │", DIM)] for sides in _inside(caption, shape)),
        [("╰─", DIM), (bar, look.ACCENT), (rule, DIM), *notes, ("╯", DIM)],
    ]
