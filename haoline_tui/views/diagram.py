"""A level's diagram as characters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from rich.cells import cell_len

from haoline_analysis import Report
from haoline_analysis.diagram.captions import captions
from haoline_analysis.diagram.gutter import BACKWARD
from haoline_analysis.diagram.layout import Layout, Point, Rectangle, Route, lay_out
from haoline_analysis.diagram.levels import Level
from haoline_analysis.diagram.ranking import least_width
from haoline_analysis.diagram.strokes import DOWN, GLYPHS, UP, arms_along
from haoline_tui.views import look
from haoline_tui.views.boxes import BoxShape, box_lines, size_of
from haoline_tui.views.look import DIM, PLAIN, Line, Span

_BLANK = (" ", PLAIN)


class Drawing:
    """A level laid out for a width. Its boxes are flat if asked, and narrow if wide ones would not fit."""

    def __init__(self, report: Report, level: Level, width: int, is_flat: bool) -> None:
        self.level = level
        self.width = width  # that it was made for
        self.captions = captions(report, level)
        shape, self.layout = self._lay_out(width, is_flat)
        largest = max((caption.share for caption in self.captions if caption.share > 0), default=1.0)
        self._rows: list[dict[int, Span]] = [{} for _ in range(self.layout.height)]
        for caption, box in zip(self.captions, self.layout.boxes, strict=True):
            for y, line in enumerate(box_lines(caption, shape, box.width, caption.share / largest), box.y):
                self._write(box.x, y, line)
        self._upright: dict[Point, int] = {}  # the net that is drawn in each cell
        self._draw_lines()
        for number, (x, y) in self.layout.labels.items():
            self._write(x, y, [(self.captions[number].label, DIM)])
        self._lit: tuple[int | None, set[Point]] = (None, set())

    def _lay_out(self, width: int, is_flat: bool) -> tuple[BoxShape, Layout]:
        def attempt(shape: BoxShape, may_stagger: bool) -> tuple[BoxShape, Layout]:
            sizes = [size_of(caption, shape) for caption in self.captions]
            return shape, lay_out(sizes, list(self.level.edges), width, may_stagger)

        if is_flat:
            return attempt(BoxShape.FLAT, may_stagger=True)
        if least_width([size_of(caption, BoxShape.WIDE) for caption in self.captions], list(self.level.edges)) <= width:
            wide = attempt(BoxShape.WIDE, may_stagger=False)
            if wide[1].width <= width:
                return wide
        return attempt(BoxShape.NARROW, may_stagger=True)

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
                elif has_focus and y == box.y + min(box.height // 2, 1) and box.x < x < box.x + box.width - 1:
                    cells[position] = (char, "reverse")
        if cells and not cells[0][0]:
            cells[0] = _BLANK  # half of a wide character
        return look.joined(cells)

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
