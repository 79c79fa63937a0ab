"""The roofline and the sweep curves of the Hardware tab."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

from haoline_analysis import Report
from haoline_analysis.base import text
from haoline_analysis.exports.plans import sweep_title
from haoline_analysis.graph import Axis
from haoline_analysis.hardware.roofline import roofline
from haoline_analysis.planning.sweeps import Point
from haoline_tui import charset
from haoline_tui.views import look
from haoline_tui.views.look import ACCENT, BAD, BOLD, DIM, PLAIN, Line, Page

_GUTTER = 8  # for the labels of the vertical axis
_DOT_BITS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # of a braille cell, by row and column


class _Canvas:
    """Positions are shares of the width and height, from the bottom left."""

    def __init__(self, width: int, height: int) -> None:
        self.width = max(width - _GUTTER - 1, 8)
        self.height = max(height - 4, 3)
        self.cells: list[Line] = [[(" ", PLAIN)] * self.width for _ in range(self.height)]
        self._dots: dict[tuple[int, int], int] = {}

    def curve(self, points: Iterable[tuple[float, float]]) -> None:
        """Join points with a line of braille dots, which are two across and four down in a cell."""
        for (x0, y0), (x1, y1) in pairwise(points):
            steps = max(round(2 * abs(x1 - x0) * self.width), round(4 * abs(y1 - y0) * self.height), 1)
            for step in range(steps + 1):
                self._dot(x0 + (x1 - x0) * step / steps, y0 + (y1 - y0) * step / steps)

    def _dot(self, x: float, y: float) -> None:
        if not (0 <= x <= 1 and 0 <= y <= 1):
            return
        # Measured from the cells' middles, where `put` draws its marks.
        column, across = divmod(int(2 * x * (self.width - 1) + 1), 2)
        row, down = divmod(int(4 * (1 - y) * (self.height - 1) + 2), 4)
        dots = self._dots[row, column] = self._dots.get((row, column), 0) | _DOT_BITS[down][across]
        self.cells[row][column] = (chr(charset.BRAILLE + dots) if charset.has_braille() else "·", DIM)

    def put(self, x: float, y: float, glyph: str, style: str) -> None:
        if 0 <= x <= 1 and 0 <= y <= 1:
            self.cells[round((1 - y) * (self.height - 1))][round(x * (self.width - 1))] = (glyph, style)

    def label(self, x: float, y: float, words: str) -> None:
        """Write beside a point, on whichever side has no other point or label."""
        row = self.cells[round((1 - y) * (self.height - 1))]
        column = round(x * (self.width - 1))
        for start in (column + 1, column - len(words)):
            around = row[max(start - 1, 0) : start + len(words) + 1]
            is_clear = sum(glyph != " " and style != DIM for glyph, style in around) == 1
            if is_clear and 0 <= start <= self.width - len(words):
                row[start : start + len(words)] = [(letter, PLAIN) for letter in words]
                return

    def page(self, y_labels: Sequence[str], x_labels: Sequence[tuple[float, str]]) -> Page:
        """Draw the cells with their axes. `y_labels` are the bottom's and the top's."""
        sides = {self.height - 1: y_labels[0], 0: y_labels[1]}
        page: Page = [
            [(f"{sides.get(n, ''):>{_GUTTER - 1}} {'┤' if n in sides else '│'}", DIM), *cells]
            for n, cells in enumerate(self.cells)
        ]
        ticks = ""
        for x, label in x_labels:
            at = min(
                max(_GUTTER + 1 + round(x * (self.width - 1)) - len(label) // 2, 0),
                _GUTTER + 1 + self.width - len(label),
            )
            if at > len(ticks):
                ticks = ticks.ljust(at) + label
        return [*page, [(" " * _GUTTER + "└" + "─" * self.width, DIM)], [(ticks, DIM)]]


def roofline_plot(report: Report, width: int, height: int) -> Page:
    title = look.heading("Roofline", width, "TFLOPS against FLOPs per byte")
    found = roofline(report.estimate)
    if found is None:
        return [title, [("There is no kernel with known work to plot on this device.", DIM)]]
    canvas = _Canvas(width, height)
    left = -1
    right = max(3, math.ceil(math.log10(max(found.ridge * 3, *(k.intensity for k in found.kernels)))))
    top = math.log10(found.peak_tflops)
    bottom = top - 3.5

    def position(intensity: float, tflops: float) -> tuple[float, float]:
        return (math.log10(intensity) - left) / (right - left), (math.log10(tflops) - bottom) / (top - bottom)

    def place(intensity: float, tflops: float, glyph: str, style: str) -> None:
        x, y = position(intensity, tflops)
        canvas.put(max(x, 0), min(max(y, 0), 1), glyph, style)

    corners = (10.0**left, max(found.ridge, 10.0**left), 10.0**right)
    canvas.curve(position(intensity, found.roof(intensity)) for intensity in corners)
    for kernel in sorted(found.kernels, key=lambda kernel: kernel.share):
        place(kernel.intensity, kernel.tflops, *(("●", ACCENT) if kernel.share >= 0.05 else ("○", DIM)))
    place(found.whole.intensity, found.whole.tflops, "◆", BOLD)
    ticks = [((power - left) / (right - left), f"{10.0**power:g}") for power in range(left, right + 1)]
    legend = [(" " * _GUTTER, PLAIN), ("◆", BOLD), (" model  ", DIM), ("●", ACCENT), (" 5%+ of the time  ○ less", DIM)]
    return [title, *canvas.page([f"{10**bottom:.1g}", text.rate(found.peak_tflops)], ticks), legend]


def users_plot(report: Report, points: Sequence[Point], width: int, height: int) -> Page:
    """Draw the total speed against each user's, as users are added. Only set-ups that run have a point."""
    title = look.heading("Total against each user", width, "tokens/s")
    speeds = [point.speed for point in points if point.speed]
    if not speeds:
        return [title, *look.prose("There is no curve, since it cannot run here for even one user.", width, DIM)]
    fastest = max(speed.per_user for speed in speeds)
    most = max(speed.total for speed in speeds)
    xs = [speed.per_user / fastest for speed in speeds]
    ys = [speed.total / most for speed in speeds]
    canvas = _Canvas(width, height)
    canvas.curve(zip(xs, ys, strict=True))
    marks = sorted(zip(xs, ys, speeds, strict=True), key=lambda mark: mark[2].users == (report.estimate.batch or 1))
    for x, y, speed in marks:
        canvas.put(x, y, *(("◆", BOLD) if speed.users == (report.estimate.batch or 1) else ("●", ACCENT)))
    for x, y, speed in reversed(marks):
        canvas.label(x, y, f"{speed.users:,}")
    ticks = [(share, text.rate(share * fastest) if share else "0") for share in (0, 0.25, 0.5, 0.75, 1)]
    legend = [(" " * _GUTTER, PLAIN), ("◆", BOLD), (" now  ", DIM), ("●", ACCENT), (" users  ↑ in all  → each", DIM)]
    return [title, *canvas.page(["0", text.rate(most)], ticks), legend]


def sweep_plot(report: Report, axis: Axis, points: Sequence[tuple[str, Point]], width: int, height: int) -> Page:
    by_rate = axis is not Axis.SEQUENCE
    name = sweep_title(report, axis)
    values = [(point.rate if by_rate else point.wait_ms) or 0 for _, point in points]
    sizes = [math.log(point.sizes[axis]) if axis is not Axis.HEIGHT else point.sizes[axis] for _, point in points]
    xs = [(size - sizes[0]) / ((sizes[-1] - sizes[0]) or 1) for size in sizes]
    ys = [value / (max(values) or 1) for value in values]
    canvas = _Canvas(width, height)
    canvas.curve(zip(xs, ys, strict=True))
    for x, y, (_, point) in zip(xs, ys, points, strict=True):
        if point.fits is False:
            canvas.put(x, y, "×", BAD)
        elif point.sizes[axis] == report.binding.sizes[axis]:
            canvas.put(x, y, "◆", BOLD)
        else:
            canvas.put(x, y, "●", ACCENT)
    units = ("tokens a second", "first token") if report.estimate.service else ("samples a second", "latency")
    top = text.rate(max(values)) if by_rate else text.duration(max(values))
    return [
        look.heading(f"{name} sweep", width, units[0] if by_rate else units[1]),
        *canvas.page(["0", top], [(x, label) for x, (label, _) in zip(xs, points, strict=True)]),
        [(" " * _GUTTER, PLAIN), ("◆", BOLD), (" now  ", DIM), ("×", BAD), (" does not fit", DIM)],
    ]
