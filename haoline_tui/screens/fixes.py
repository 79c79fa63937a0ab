"""Choose among the fixes that would help the model."""

from __future__ import annotations

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.screen import Screen

from haoline_analysis.exports import fixes
from haoline_analysis.risks.recipes import Fix, Offer
from haoline_tui import actions
from haoline_tui.views import look
from haoline_tui.widgets.lines import Banner, Pager, RowList

_NAME = 15


class OfferList(RowList):
    ACTIONS = actions.OFFERS
    BINDINGS = ACTIONS.bindings

    def __init__(self, offers: Sequence[Offer]) -> None:
        super().__init__()
        self.offers = offers
        self.ticked: set[Fix] = set()
        self.styles.height = len(offers) + 2
        self.styles.padding = (0, 1)

    def count(self) -> int:
        return len(self.offers)

    def header(self) -> look.Line:
        return [(f"    {'Recipe':{_NAME}}What it does", look.DIM)]

    def row(self, index: int) -> look.Line:
        offer = self.offers[index]
        box = ("[x] ", look.GOOD) if offer.name in self.ticked else ("[ ] ", look.DIM)
        return [
            box,
            (f"{offer.name:{_NAME}}", look.BOLD),
            (look.clip(offer.summary, self.width - _NAME - 4), look.PLAIN),
        ]

    def action_tick(self) -> None:
        self.ticked ^= {self.offers[self.cursor].name}
        self.redraw()

    def action_choose(self) -> None:
        self.screen.dismiss([name for name in Fix if name in self.ticked] or [self.offers[self.cursor].name])


class FixesScreen(Screen[Sequence[Fix]]):
    """Gives the recipes to apply: those that are ticked, or else the one under the cursor."""

    ACTIONS = actions.FIXES
    BINDINGS = ACTIONS.bindings

    def __init__(self, offers: Sequence[Offer], scenario: str) -> None:
        super().__init__()
        self.scenario = scenario
        self.list = OfferList(offers)
        self.page = Pager(self._page, id="page")

    def compose(self) -> ComposeResult:
        yield Banner(self._head_lines)
        yield self.list
        yield self.page
        yield Banner(lambda _: [look.keys(self.list.ACTIONS.hints + self.ACTIONS.hints)])

    def _head_lines(self, width: int) -> list[look.Line]:
        return [[("What would help", look.BOLD)], [(look.clip(self.scenario, width), look.DIM)], []]

    def _page(self, width: int, height: int) -> look.Page:
        offer = self.list.offers[self.list.cursor]
        page: look.Page = [look.heading(offer.name, width), *look.prose(f"{offer.summary}.", width)]
        for line in fixes.offer_lines(offer):
            page += look.prose(line, width, bullet=("· ", look.DIM))
        promise = "It writes a new file beside the model, and keeps it only if it computes what the original does."
        return [*page, [], *look.prose(promise, width, look.DIM)]

    def on_row_list_moved(self) -> None:
        self.page.redraw(rewind=True)
