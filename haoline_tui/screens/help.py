"""The keys."""

from __future__ import annotations

from itertools import accumulate

from textual.app import ComposeResult
from textual.screen import Screen

from haoline_tui import actions
from haoline_tui.views import look
from haoline_tui.widgets.lines import Banner, Pager

_LEGEND = [
    ("?  ≥  ·", "unknown, at least, zero"),
    ("×12", "12 alike; figures cover them all"),
    ("H W", "a high risk or a warning inside"),
]
_COLUMN = 50


def _page(width: int, height: int) -> look.Page:
    column = min(width, _COLUMN)
    table = {title: [(each.shown, each.text) for each in listed] for title, listed in actions.listed().items()}
    table["Reading the figures"] = _LEGEND
    sections = [
        [
            look.heading(title, column - 2),
            *([(keys.ljust(13), look.KEY), (action, look.PLAIN)] for keys, action in rows),
            [],
        ]
        for title, rows in table.items()
    ]
    lines = [line for section in sections for line in section]
    if width < 2 * _COLUMN:
        return list(lines)
    split = min(accumulate(map(len, sections)), key=lambda count: abs(2 * count - len(lines)))
    left = lines[:split]
    right = lines[split:]
    left += [[]] * (len(right) - len(left))
    return [look.spread(line, [], column) + (right[n] if n < len(right) else []) for n, line in enumerate(left)]


class HelpScreen(Screen[None]):
    ACTIONS = actions.HELP
    BINDINGS = ACTIONS.bindings

    def compose(self) -> ComposeResult:
        yield Banner(lambda _: [[("HaoLine keys", look.BOLD)], []])
        yield Pager(_page, id="page")
        yield Banner(lambda _: [look.keys(actions.PAGE.hints + self.ACTIONS.hints)])
