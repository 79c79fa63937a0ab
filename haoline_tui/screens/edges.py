"""A choice among the edges of the selected row or box."""

from __future__ import annotations

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.screen import ModalScreen

from haoline_tui import actions
from haoline_tui.views import look
from haoline_tui.views.edges import Choice
from haoline_tui.widgets.lines import RowList


class EdgeList(RowList):
    def __init__(self, title: str, choices: Sequence[Choice]) -> None:
        super().__init__()
        self.border_title = title
        self.border_subtitle = "enter follows · esc cancels"
        self.styles.height = len(choices) + 3
        self.choices = choices
        self._name_width = min(max(len(choice.name) for choice in choices), 30)
        self._shape_width = max(len(choice.shape) for choice in choices)

    def count(self) -> int:
        return len(self.choices)

    def _line(self, choice: Choice, style: str) -> look.Line:
        start = f"{look.fit(choice.name, max(self._name_width, 5))}  {choice.shape.ljust(max(self._shape_width, 5))}  "
        return [(start, style), (look.fit(choice.tensor, self.width - len(start)), look.DIM)]

    def header(self) -> look.Line:
        return self._line(Choice(0, "Block", "Shape", "Tensor"), look.DIM)

    def row(self, index: int) -> look.Line:
        return self._line(self.choices[index], look.PLAIN)

    def action_choose(self) -> None:
        self.screen.dismiss(self.cursor)


class EdgeScreen(ModalScreen[int]):
    ACTIONS = actions.EDGES
    BINDINGS = ACTIONS.bindings

    def __init__(self, title: str, choices: Sequence[Choice]) -> None:
        super().__init__()
        self.choices = EdgeList(title, choices)

    def compose(self) -> ComposeResult:
        yield self.choices

    def action_next(self) -> None:
        self.choices.move_to((self.choices.cursor + 1) % self.choices.count())
