"""A level's diagram as characters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from rich.cells import cell_len

from haoline_analysis import Report
from haoline_analysis.diagram.captions import Caption, captions
from haoline_analysis.diagram.gutter import BACKWARD, INPUT, OUTPUT
from haoline_analysis.diagram.layout import Point, Rectangle, Route, lay_out
from haoline_analysis.diagram.levels import Level
from haoline_analysis.diagram.ranking import Size
from haoline_analysis.diagram.strokes import DOWN, GLYPHS, UP, arms_along
from haoline_tui.views import look
from haoline_tui.views.look import BOLD, DIM, PLAIN, Line, Span

_LONGEST_TITLE = 30
_LONGEST_TERMINAL = 28
_TIME = 7  # kept free whatever the figure, so that boxes hold still as the sliders move
_LEAST_BOX = 21
_FLAT_BAR = 4
_BLANK = (" ", PLAIN)


def _title(caption: Caption) -> Line:
    marker = "▸ " if caption.is_block else ""
    name = look.fit(caption.name, _LONGEST_TITLE).rstrip()
    line = [(marker, DIM), (name, BOLD if caption.is_stack else PLAIN)]
    if caption.kind and cell_len(name) + cell_len(caption.kind) < _LONGEST_TITLE:
        line.append((f"  {caption.kind}", DIM))
    return line


def _terminal(caption: Caption) -> Line:
    assert caption.terminal is not None
    name = look.fit(caption.name, _LONGEST_TERMINAL).rstrip()
    if not caption.terminal.is_the_models:
        return [(name, DIM)]
    return [(f"{INPUT if caption.terminal.is_input else OUTPUT} {name}", PLAIN)]


def _mark(caption: Caption) -> Line:
    if caption.severity is None:
        return []
    return [(caption.severity[0].upper(), look.SEVERITY[caption.severity]), _BLANK]


def _bar(share: float, width: int) -> str:
    return "━" * max(round(share * width), 1) if share > 0 else ""


class Drawing:
    """The boxes are one line high if `is_flat`, and three otherwise."""

    def __init__(self, report: Report, level: Level, width: int, is_flat: bool) -> None:
        self.level = level
        self.is_flat = is_flat
        self.captions = captions(report, level)
        self._largest = max((caption.share for caption in self.captions if caption.share > 0), default=1.0)
        self._has_marks = any(caption.severity for caption in self.captions)
        self._precision = max((len(caption.precision) for caption in self.captions), default=0)
        self.layout = lay_out([self._size(caption) for caption in self.captions], list(level.edges), width)
        self._rows: list[dict[int, Span]] = [{} for _ in range(self.layout.height)]
        for caption, box in zip(self.captions, self.layout.boxes, strict=True):
            for y, line in enumerate(self._box(caption, box.width), box.y):
                self._write(box.x, y, line)
        self._upright: dict[Point, int] = {}  # at a crossing, the net that is drawn
        self._draw_lines()
        for number, (x, y) in self.layout.labels.items():
            self._write(x, y, [(self.captions[number].label, DIM)])
        self._lit: tuple[int | None, set[Point]] = (None, set())

    def _size(self, caption: Caption) -> Size:
        if caption.terminal:
            return Size(look.width_of(_terminal(caption)), 1, len(caption.label), is_terminal=True)
        width = look.width_of(_title(caption)) + max(_TIME, len(caption.time)) + 5
        if self.is_flat:
            return Size(width + look.width_of(self._flat_tail(caption)) - 1, 1, len(caption.label))
        return Size(max(width, _LEAST_BOX, 2 * len(caption.precision) + 15), 3, len(caption.label))

    def _flat_tail(self, caption: Caption) -> Line:
        line = [(" " + _bar(caption.share / self._largest, _FLAT_BAR).ljust(_FLAT_BAR + 1), look.ACCENT)]
        if self._precision:
            line.append((caption.precision.ljust(self._precision + 1), DIM))
        if self._has_marks:
            line += _mark(caption) or [("  ", PLAIN)]
        return line

    def _box(self, caption: Caption, width: int) -> list[Line]:
        if caption.terminal:
            line = _terminal(caption)
            return [[(" " * ((width - look.width_of(line)) // 2), PLAIN), *line]]
        time = [(caption.time, PLAIN if caption.share else DIM)]
        if self.is_flat:
            inner = look.spread(_title(caption), [*time, *self._flat_tail(caption)], width - 3)
            return [[("[ ", DIM), *inner, ("]", DIM)]]
        # The lower edge holds the time's bar on its left, and the precision and the mark on its right.
        bar = _bar(caption.share / self._largest, width // 2 - 4)
        notes = [*([(f"{caption.precision} ", DIM)] if caption.precision else []), *_mark(caption)]
        notes = [_BLANK, *notes] if notes else []
        rule = "─" * (width - 4 - len(bar) - look.width_of(notes))
        return [
            [("╭" + "─" * (width - 2) + "╮", DIM)],
            [("│ ", DIM), *look.spread(_title(caption), time, width - 4), (" │", DIM)],
            [("╰─", DIM), (bar, look.ACCENT), (rule, DIM), *notes, ("─╯", DIM)],
        ]

    def _write(self, x: int, y: int, line: Line) -> None:
        row = self._rows[y]
        for words, style in line:
            for char in words:
                if size := cell_len(char):  # a combining mark would need a cell's text to be more than one character
                    row[x] = (char, style)
                    row.update((x + spill, ("", style)) for spill in range(1, size))
                    x += size

    def _draw_lines(self) -> None:
        arms: dict[Point, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        backward = {route.net for route in self.layout.routes.values() if route.is_backward}
        for route in self.layout.routes.values():
            for point, arm in arms_along(route.points):
                if point not in (route.points[0], route.points[-1]):
                    arms[point][route.net] |= arm
        for (x, y), nets in arms.items():
            net = max(nets, key=lambda each: nets[each] & (UP | DOWN))
            glyph = GLYPHS[nets[net]]
            if net in backward:
                glyph = {"│": BACKWARD, "─": "╌"}.get(glyph, glyph)
            self._upright[x, y] = net
            self._rows[y][x] = (glyph, DIM)
        for edge, route in self.layout.routes.items():
            self._draw_pins(route, *(edge[::-1] if route.is_backward else edge))

    def _draw_pins(self, route: Route, upper: int, lower: int) -> None:
        x, y = route.points[0]
        if self.layout.boxes[upper].height > 1:
            self._rows[y][x] = ("▴" if route.is_backward else "┬", DIM)
        x, y = route.points[-1]
        if self.layout.boxes[lower].height > 1:
            self._rows[y][x] = ("┴", DIM)

    def _lit_cells(self, selected: int) -> set[Point]:
        if self._lit[0] != selected:
            cells = set(_border(self.layout.boxes[selected]))
            for edge, route in self.layout.routes.items():
                if selected in edge:
                    cells.update(p for p, _ in arms_along(route.points) if self._upright.get(p) == route.net)
            self._lit = (selected, cells)
        return self._lit[1]

    def line(self, y: int, columns: range, selected: int | None = None, has_focus: bool = False) -> Line:
        """Give some columns of a row, with a box and its edges lit."""
        if not 0 <= y < len(self._rows):
            return []
        cells = [self._rows[y].get(x, _BLANK) for x in columns]
        if selected is not None:
            lit = self._lit_cells(selected)
            box = self.layout.boxes[selected]
            for position, (x, (char, style)) in enumerate(zip(columns, cells, strict=True)):
                if (x, y) in lit and style == DIM and not char.isalnum():
                    cells[position] = (char, look.LIT)
                elif has_focus and y == box.y + box.height // 2 and box.x < x < box.x + box.width - 1:
                    cells[position] = (char, "reverse")
        if cells and not cells[0][0]:
            cells[0] = _BLANK  # half of a wide character
        return cells

    def plain(self) -> str:
        """Give the whole drawing as text."""
        return "".join(f"{look.plain(self.line(y, range(self.layout.width)))}\n" for y in range(self.layout.height))

    def box_at(self, x: int, y: int) -> int | None:
        boxes = self.layout.boxes[: len(self.level.parts)]
        return next((number for number, box in enumerate(boxes) if box.holds(x, y)), None)


def _border(box: Rectangle) -> Iterable[Point]:
    for y in range(box.y, box.y + box.height):
        is_edge = box.height > 1 and y in (box.y, box.y + box.height - 1)
        columns = range(box.x, box.x + box.width) if is_edge else (box.x, box.x + box.width - 1)
        yield from ((x, y) for x in columns)
