"""The tree pane: blocks and nodes, with the data flow beside them."""

from __future__ import annotations

from textual import events, on
from textual.geometry import Region

from haoline_analysis import Report
from haoline_analysis.blocks.tree import Block, Item
from haoline_tui import actions
from haoline_tui.state.tree import TreeState
from haoline_tui.views import look, tree
from haoline_tui.widgets.lines import RowList
from haoline_tui.widgets.tab import Notice


class TreeView(RowList):
    ACTIONS = actions.TREE
    BINDINGS = ACTIONS.bindings
    empty = "Nothing to show. Esc goes back to the tree."

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.state = TreeState(report)
        self.marks = tree.risk_marks(report)
        self.marked = range(0)  # the rows of a cut
        self.marked_items: list[Item] = []
        self._chosen = range(1)  # the rows whose edges are lit
        self._hidden_parent: Block | None = None
        self._columns: tree.Columns | None = None
        self._columns_for = 0  # the width
        self._is_opened = False

    @property
    def item(self) -> Item:
        rows = self.state.rows
        return rows[self.cursor].item if self.cursor < len(rows) else self.state.tree.root

    def count(self) -> int:
        return len(self.state.rows)

    def header(self) -> look.Line:
        return tree.header(self.state, self.columns, self._hidden_parent)

    def margin(self, index: int) -> look.Line:
        return tree.gutter_line(self.state, index, self._chosen, self.columns, index in self.marked)

    def row(self, index: int) -> look.Line:
        return tree.row_line(self.state, self.state.rows[index], self.marks, self.columns)

    @property
    def columns(self) -> tree.Columns:
        if self._columns is None or self._columns_for != self.width:
            self._columns = tree.columns(self.state, self.width)
            self._columns_for = self.width
        return self._columns

    @on(events.Resize)
    def _fit(self, event: events.Resize) -> None:
        event.prevent_default()  # a resize paints by itself, and a second paint would delay the diagram
        if not self._is_opened and self.size.height:
            self._is_opened = True
            self.state.open_to_fit(self.height)
            self.redraw()
        elif self.size.height:
            self.scroll_lines(self.top)
            self.move_to(self.cursor)

    def redraw(self, cursor: int | None = None) -> None:
        self._columns = None
        self._chosen = range(0)
        ends = [self.state.extent(self.state.nearest(item)) for item in self.marked_items if self.count()]
        self.marked = range(min((end.start for end in ends), default=0), max((end.stop for end in ends), default=0))
        super().redraw(cursor)

    def move_to(self, index: int) -> None:
        super().move_to(index)
        before = self._chosen
        self._chosen = self.state.extent(self.cursor) if self.count() else range(0)
        gutter = self.state.gutter
        # Only the lanes that change are sent to the terminal.
        in_view = range(self.top, self.top + self.height)
        for row in gutter.lit_rows(before, in_view) | gutter.lit_rows(self._chosen, in_view):
            if gutter.cells(row, before) != gutter.cells(row, self._chosen):
                self.refresh(Region(0, row - self.top + 1, gutter.width, 1))
        parent = self._parent_out_of_view()
        if parent is not self._hidden_parent:
            self._hidden_parent = parent
            self.refresh(Region(0, 0, self.size.width, 1))

    def _parent_out_of_view(self) -> Block | None:
        """The cursor's parent, if any block above it has scrolled away."""
        above = self.state.rows[self.top : self.cursor + 1]
        if self.state.flat or any(row.depth <= 1 for row in above):
            return None
        parents = self.state.parents(self.item)
        return parents[-1] if parents else None

    def jump_to(self, item: Item) -> None:
        """Put the cursor on an item, with as many of its parents in view as there is room for."""
        self._is_opened = True
        row = self.state.isolate(item, self.height)
        tops = (self.state.nearest(parent) for parent in self.state.parents(item))
        top = next((top for top in tops if row - top < self.height), row)
        if not self.top <= top <= row < self.top + self.height:
            self.scroll_lines(min(top, max(row - self.height // 2, 0)))
        self.redraw(row)

    def show_report(self, report: Report) -> None:
        item = self.item
        state = self.state
        state.report = report
        self.marks = tree.risk_marks(report)
        self._columns = None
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
