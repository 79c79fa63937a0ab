"""What is painted first, while the model loads."""

from __future__ import annotations

from pathlib import Path

from textual.app import ComposeResult
from textual.screen import Screen

from haoline_analysis.base import text
from haoline_tui import actions
from haoline_tui.views import look
from haoline_tui.widgets.lines import Banner

STAGES = ("Starting", "Reading the file", "Resolving shapes", "Finding blocks", "Estimating")


class LoadingScreen(Screen[None]):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.stage = STAGES[0]
        self.banner = Banner(self._lines)

    def compose(self) -> ComposeResult:
        yield self.banner

    def _lines(self, width: int) -> list[look.Line]:
        done = STAGES.index(self.stage) + 1
        return [
            [(look.fit(text.clean(self.path.name), width), look.BOLD)],
            [],
            [("━━━━" * done, look.ACCENT), ("────" * (len(STAGES) - done), look.DIM), (f"  {self.stage}…", look.PLAIN)],
            [],
            look.keys(actions.APP.hints),
        ]

    def show_stage(self, stage: str) -> None:
        self.stage = stage
        if self.is_mounted:
            self.banner.redraw()
