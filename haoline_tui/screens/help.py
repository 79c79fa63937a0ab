"""The keys."""

from __future__ import annotations

from itertools import accumulate
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen

from haoline_tui.views import look
from haoline_tui.widgets.lines import Banner, Pager

SECTIONS = {
    "Everywhere": [
        ("1 to 6", "go to a tab"),
        ("tab", "next pane, then the sliders"),
        ("j k ↓ ↑ g G", "move; first and last"),
        ("esc", "back"),
        ("e", "export a model card to this folder"),
        ("y", "copy, through tmux or OSC 52"),
        ("w", "explain the selected block or risk"),
        ("ctrl+p", "command palette"),
        ("q", "quit"),
    ],
    "What-if (capitals step back)": [
        ("d p r", "device, precision, runtime"),
        ("b t z o", "batch, sequence, resolution, past"),
        ("m", "pin this scenario, to see changes"),
        ("!", "show and copy the trtexec command"),
        ("mouse", "click, drag or scroll a slider"),
    ],
    "Explore": [
        ("enter h l", "fold and unfold; + and - do all"),
        ("/ n N", "filter; next and previous match"),
        ("s", "sort by time, FLOPs, params, output"),
        ("f", "flat list of the hottest nodes"),
        ("[ ]", "jump to the producer, the consumer"),
        ("c i", "charts; read the weights' values"),
    ],
    "Risks": [
        ("a x f", "accept, dismiss, mark to fix"),
        ("c u", "add a note; undo"),
        ("n N", "next and previous open finding"),
        ("s v", "filter by severity, by state"),
        ("enter", "show in the tree; esc returns"),
    ],
    "Hardware": [("v", "roofline and sweep curves"), ("enter s", "in the table: use a device, sort")],
    "Summary": [
        ("w W", "write with the LLM; anew, uncached"),
        ("a i", "change audience; ask a question"),
        ("v", "view exactly what would be sent"),
    ],
    "Compare (with several models)": [("u v", "hide unchanged; next variant")],
    "Profile": [("x esc", "benchmark this model; stop")],
    "Reading the figures": [
        ("?  ≥  ·", "unknown, at least, zero"),
        ("×12", "12 alike; figures cover them all"),
        ("H W", "a high risk or a warning inside"),
    ],
}
_COLUMN = 50


def _page(width: int, height: int) -> look.Page:
    column = min(width, _COLUMN)
    sections = [
        [
            look.heading(title, column - 2),
            *([(keys.ljust(13), look.KEY), (action, look.PLAIN)] for keys, action in rows),
            [],
        ]
        for title, rows in SECTIONS.items()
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
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,q", "dismiss")]

    def compose(self) -> ComposeResult:
        yield Banner(lambda _: [[("HaoLine keys", look.BOLD)], []])
        yield Pager(_page, id="page")
        yield Banner(lambda _: [look.keys([("j/k", "scroll"), ("esc", "close")])])
