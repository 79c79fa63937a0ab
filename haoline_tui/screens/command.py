"""The trtexec or server command for the scenario on show."""

from __future__ import annotations

from textual.app import ComposeResult
from textual.screen import Screen

from haoline_analysis.exports.sections import Section
from haoline_tui import actions, terminal
from haoline_tui.views import look
from haoline_tui.widgets.lines import Banner, Pager


class CommandScreen(Screen[None]):
    """The screen has to fold a long line, so the command also goes to the clipboard, whole."""

    ACTIONS = actions.COMMAND
    BINDINGS = ACTIONS.bindings

    def __init__(self, section: Section, scenario: str) -> None:
        super().__init__()
        self.section = section
        self.scenario = scenario
        self.copied = ""
        self.foot = Banner(self._foot_lines)

    def compose(self) -> ComposeResult:
        yield Banner(self._head_lines)
        yield Pager(self._page, id="page")
        yield self.foot

    def on_mount(self) -> None:
        self.action_copy()

    def action_copy(self) -> None:
        self.copied = terminal.copy(self.app, "the command, on one line", self.section.command)
        self.foot.redraw()

    def _head_lines(self, width: int) -> list[look.Line]:
        title = f"{self.section.title} {self.section.detail}"
        return [[(title, look.BOLD)], [(look.clip(self.scenario, width), look.DIM)], []]

    def _page(self, width: int, height: int) -> look.Page:
        page: look.Page = [*look.prose(self.section.command, width, look.ACCENT), []]
        for remark, _ in self.section.items:
            page += look.prose(remark, width, bullet=("· ", look.DIM))
        return page

    def _foot_lines(self, width: int) -> list[look.Line]:
        keys = look.keys(actions.PAGE.hints + self.ACTIONS.hints)
        return [[(look.clip(self.copied, width), look.BOLD)], keys]
