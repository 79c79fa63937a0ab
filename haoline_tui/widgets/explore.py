"""The Explore tab: the tree, the details of the selected row, and the charts."""

from __future__ import annotations

from dataclasses import dataclass

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message
from textual.timer import Timer

from haoline_analysis import HaolineError, Report
from haoline_analysis.blocks.tree import Block, Item
from haoline_analysis.weights.survey import Survey, survey
from haoline_tui import actions
from haoline_tui.state.background import Latest, SupersededError
from haoline_tui.state.tree import TreeState
from haoline_tui.views import look, tree
from haoline_tui.views.charts import charts
from haoline_tui.views.details import details, neighbours, weight_values
from haoline_tui.widgets.lines import Pager, RowList
from haoline_tui.widgets.prompt import Ask
from haoline_tui.widgets.tab import Notice, Tab

# While a key is held, redrawing the details on every row would multiply the bytes sent over SSH.
DETAILS_DELAY_S = 0.08


class TreeView(RowList):
    ACTIONS = actions.TREE
    BINDINGS = ACTIONS.bindings
    empty = "Nothing to show. Esc goes back to the tree."

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.state = TreeState(report)
        self.marks = tree.risk_marks(report)

    @property
    def item(self) -> Item:
        rows = self.state.rows
        return rows[self.cursor].item if self.cursor < len(rows) else self.state.tree.root

    def count(self) -> int:
        return len(self.state.rows)

    def header(self) -> look.Line:
        return tree.header(self.state, self.width)

    def row(self, index: int) -> look.Line:
        return tree.row_line(self.state, self.state.rows[index], self.marks, self.width)

    def show_report(self, report: Report) -> None:
        item = self.item
        state = self.state
        state.report = report
        self.marks = tree.risk_marks(report)
        if state.sort or state.flat:
            state.rebuild()
            self.redraw(state.nearest(item))
        self.refresh()

    def filter(self, query: str) -> None:
        item = self.item
        state = self.state
        state.filter(query)
        first = next((n for n, row in enumerate(state.rows) if row.item in state.matches), 0)
        self.redraw(first if query else state.reveal(item))

    def action_choose(self) -> None:
        item = self.item
        state = self.state
        if state.flat:
            state.toggle_flat()
            self.redraw(state.reveal(item))
        else:
            state.toggle(state.rows[self.cursor])
            self.redraw()

    def action_open(self) -> None:
        if isinstance(self.item, Block) and not self.state.flat:
            if self.item in self.state.open and not self.state.rows[self.cursor].more:
                self.action_move(1)
            else:
                self.action_choose()

    def action_close(self) -> None:
        if self.state.flat:
            return
        row = self.state.rows[self.cursor]
        if row.item in self.state.open and not row.more:
            self.action_choose()
        elif parent := row.item if row.more else self.state.tree.parent(row.item):
            self.move_to(self.state.nearest(parent))

    def action_set_all(self, opened: bool) -> None:
        item = self.item
        self.state.set_all(opened)
        self.redraw(self.state.nearest(item))

    def action_sort(self) -> None:
        item = self.item
        self.state.next_sort()
        self.redraw(0 if self.state.flat else self.state.nearest(item))

    def action_flat(self) -> None:
        self.state.toggle_flat()
        self.redraw(0)

    def action_next_match(self, direction: int) -> None:
        rows = self.state.rows
        total = self.count()
        if not self.state.matches:
            self.post_message(Notice("Nothing is matched. Press / to filter."))
            return
        following = ((self.cursor + direction * step) % total for step in range(1, total + 1))
        self.move_to(next((n for n in following if rows[n].item in self.state.matches), self.cursor))


class Details(Pager):
    ACTIONS = actions.DETAILS


class ExploreTab(Tab):
    ACTIONS = actions.EXPLORE
    BINDINGS = ACTIONS.bindings

    @dataclass
    class Surveyed(Message):
        result: tuple[Item, Survey] | float | Exception

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.view = TreeView(report)
        self.details = Details(lambda width, _: self._details(width))
        self.surveys: dict[Item, Survey] = {}
        self.reader = Latest[tuple[Item, Survey]](lambda result: self.post_message(self.Surveyed(result)))
        self.charts = Pager(lambda width, height: charts(self.report, self.view.item, width, height), id="charts")
        self.trail: list[Item] = []
        self.delay: Timer | None = None
        self._shown = self.view.item

    def compose(self) -> ComposeResult:
        yield self.view
        with Vertical(classes="side"):
            yield self.details
            yield self.charts

    @property
    def busy(self) -> bool:
        return self.delay is not None or self.reader.busy

    @property
    def selected(self) -> Item | None:
        return None if self.view.item is self.report.model.tree.root else self.view.item

    def refresh_report(self) -> None:
        self.view.show_report(self.report)
        self.details.redraw()
        self.charts.redraw()

    def on_row_list_moved(self) -> None:
        if self.delay:
            self.delay.stop()
        self.delay = self.set_timer(DETAILS_DELAY_S, self._follow_cursor)

    def _follow_cursor(self) -> None:
        self.delay = None
        if self.view.item != self._shown:
            self._shown = self.view.item
            self.details.redraw(rewind=True)
            self.charts.redraw()

    def jump(self, node: int, remember: bool = True) -> None:
        self.trail = [*self.trail, self.view.item] if remember else []
        self.show_pane(0)
        self.view.redraw(self.view.state.reveal(node))

    def on_pager_followed(self, message: Pager.Followed) -> None:
        message.stop()
        self.jump(message.node)

    def action_neighbour(self, side: int) -> None:
        if found := neighbours(self.report, self.view.item)[side]:
            self.jump(found[0])
        else:
            self.post_message(Notice(("No node feeds this.", "No node reads this.")[side]))

    def _details(self, width: int) -> look.Page:
        found = self.surveys.get(self.view.item)
        return (weight_values(found, width) if found else []) + details(self.report, self.view.item, width)

    def action_weights(self) -> None:
        """Read the values of the weights under the cursor, for as long as the cursor stays."""
        item = self.view.item
        model = self.report.model
        shown = -1

        def progress(share: float) -> None:
            nonlocal shown
            if self.view.item != item:
                raise SupersededError
            if int(share * 20) > shown:
                shown = int(share * 20)
                self.post_message(self.Surveyed(share))

        self.reader.submit(lambda: (item, survey(model, model.tree.nodes(item).tolist(), progress=progress)))

    def on_explore_tab_surveyed(self, message: Surveyed) -> None:
        if isinstance(message.result, float):
            self.post_message(Notice(f"Reading weights {look.bar(message.result, 20)} {message.result:.0%}"))
        elif isinstance(message.result, HaolineError):
            self.post_message(Notice(str(message.result), is_error=True))
        elif isinstance(message.result, Exception):
            raise message.result
        else:
            self.surveys[message.result[0]] = message.result[1]
            self.post_message(Notice(""))
            self.details.redraw(rewind=True)
            if not self.details.region:
                self.show_pane(1)

    def action_charts(self) -> None:
        self.show_pane(0 if self.charts.has_focus else 2)

    def action_filter(self) -> None:
        self.show_pane(0)
        ask = Ask("/", "name, op or regex; op:Conv for one op; ! inverts", self.view.state.query, self.view.filter)
        self.post_message(ask)

    def clipping(self) -> tuple[str, str]:
        if self.view.item is self.report.model.tree.root:
            return super().clipping()
        return "these details", "\n".join(map(look.plain, details(self.report, self.view.item, 120))) + "\n"

    def back(self) -> bool:
        state = self.view.state
        if super().back():
            pass
        elif self.trail:
            self.view.redraw(state.reveal(self.trail.pop()))
        elif state.query:
            self.view.filter("")
        elif state.flat:
            self.view.action_flat()
        else:
            return False
        return True
