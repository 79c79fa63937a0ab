"""Which rows of the block tree are on show: folding, sorting, the flat view and the filter."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from haoline_analysis import Report
from haoline_analysis.blocks.tree import PLUMBING, Block, Item

SORTS = (None, "time_ms", "flops", "parameters", "activation_bytes")  # None: the model's own order
_FIRST_SCREEN_ROWS = 16


class ShownItem(NamedTuple):
    item: Item
    depth: int
    more: int = 0  # not the item itself, but this many of its repeats that are folded away


def matcher(query: str) -> Callable[[str, str], bool]:
    """Make a test of a name and an op. `op:` looks at the op alone, `!` inverts, and a bad regex is literal."""
    inverted = query.startswith("!")
    query = query.removeprefix("!")
    op_only = query.lower().startswith("op:")
    query = re.sub(r"(?i)^op:", "", query)
    try:
        pattern = re.compile(f"(?:{query})|{re.escape(query)}", re.IGNORECASE)
    except (re.error, OverflowError, RecursionError):
        pattern = re.compile(re.escape(query), re.IGNORECASE)
    if op_only:
        return lambda name, op: bool(pattern.fullmatch(op)) != inverted
    return lambda name, op: bool(pattern.search(name) or pattern.search(op)) != inverted


class TreeState:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.tree = report.model.tree
        self.sort: str | None = None
        self.flat = False
        self.query = ""
        self.matches: set[Item] = set()
        self.open: set[Block] = {self.tree.root}
        self.unrolled: set[Block] = set()  # stacks that show every repeat
        self._leading: set[Block] = set()  # the blocks above a match
        self._unfiltered: set[Block] = set()
        self.rows: list[ShownItem] = []
        self._open_to_the_cost()
        self.rebuild()

    @property
    def figure(self) -> str:
        """What the bars show."""
        is_timed = self.report.figures["time_ms"][self.tree.root] > 0
        return self.sort or ("time_ms" if is_timed or not self.report.totals.parameters else "parameters")

    def _open_to_the_cost(self) -> None:
        """Follow the heaviest blocks down into the first repeated stack, as far as a small screen has room."""
        block = self.tree.root
        rows = len(self.tree.root.children)
        weight = self.report.figures["flops" if self.report.totals.flops else "parameters"]
        while blocks := [c for c in block.children if isinstance(c, Block) and c.kind != PLUMBING]:
            inside_stack = block.repeats > 1
            block = (
                blocks[0] if inside_stack else max(blocks, key=lambda c: (np.nan_to_num(weight[c]), c.stop - c.start))
            )
            rows += 2 if block.repeats > 1 else len(block.children)
            if rows > _FIRST_SCREEN_ROWS and (
                inside_stack or not any(getattr(c, "repeats", 1) > 1 for c in block.children)
            ):
                return
            self.open.add(block)
            if inside_stack:
                return

    def rebuild(self) -> None:
        if self.flat:
            values = np.nan_to_num(self.report.figures[self.figure].nodes, nan=-1)
            ranked = np.argsort(-values, kind="stable").tolist()
            self.rows = [
                ShownItem(index, 0) for index in ranked if (index in self.matches if self.query else values[index])
            ]
        else:
            self.rows = [ShownItem(self.tree.root, 0)]
            self._add_children(self.tree.root, 1)

    def _add_children(self, block: Block, depth: int) -> None:
        children = block.children
        narrowed = bool(self.query) and (block in self._leading or block is self.tree.root)
        if narrowed:
            children = [child for child in children if child in self.matches or child in self._leading]
        if self.sort:
            rollup = self.report.figures[self.sort]
            children = sorted(children, key=lambda child: -value if (value := rollup[child]) >= 0 else 1)
        folded = len(children) - 1 if block.repeats > 1 and block not in self.unrolled and not narrowed else 0
        for child in children[: len(children) - folded]:
            self.rows.append(ShownItem(child, depth))
            if child in self.open:
                assert isinstance(child, Block)
                self._add_children(child, depth + 1)
        if folded:
            self.rows.append(ShownItem(block, depth, folded))

    def toggle(self, row: ShownItem) -> None:
        if isinstance(row.item, Block) and row.item is not self.tree.root:
            if row.more:
                self.unrolled.add(row.item)
            else:
                self.open ^= {row.item}
                self.unrolled.discard(row.item)
            self.rebuild()

    def set_all(self, opened: bool) -> None:
        self.open = {b for b in self.tree.blocks if opened and b.kind != PLUMBING} | {self.tree.root}
        self.unrolled.clear()
        self.rebuild()

    def next_sort(self) -> None:
        sorts = SORTS[1:] if self.flat else SORTS
        self.sort = sorts[(sorts.index(self.figure if self.flat else self.sort) + 1) % len(sorts)]
        self.rebuild()

    def toggle_flat(self) -> None:
        self.flat = not self.flat
        self.filter(self.query)

    def filter(self, query: str) -> None:
        """Show only what matches. Clearing the filter puts the folds back as they were."""
        if not self.query:
            self._unfiltered = set(self.open)
        self.query = query
        self.matches = set()
        self._leading = set()
        if query:
            self._search(self.tree.root, matcher(query), by_block=not self.flat and not query.startswith("!"))
        self.open = self._leading | {self.tree.root} if query else set(self._unfiltered)
        self.rebuild()

    def _search(self, block: Block, test: Callable[[str, str], bool], by_block: bool) -> bool:
        """A block that matches is one result, not one for each node inside it."""
        nodes = self.report.model.graph.nodes
        labels = self.tree.labels
        found = False
        for child in block.children:
            if isinstance(child, int):
                name = nodes[child].name
                hit = test(name if labels[child] in name else f"{labels[child]} {name}", nodes[child].op)
            elif not (hit := by_block and child.repeats == 1 and test(child.path, child.kind)):
                found |= self._search(child, test, by_block)
            if hit:
                self.matches.add(child)
                found = True
        if found:
            self._leading.add(block)
        return found

    def position(self, item: Item) -> int | None:
        return next((n for n, row in enumerate(self.rows) if row.item == item and not row.more), None)

    def nearest(self, item: Item) -> int:
        """Give the item's row, or that of the closest block above it that is on show."""
        parent = self.tree.parent(item)
        lineage = [item, parent, *parent.ancestors()] if parent else [item]
        return next((found for each in lineage if (found := self.position(each)) is not None), 0)

    def reveal(self, item: Item) -> int:
        """Open whatever hides an item, and give its row."""
        if (found := self.position(item)) is not None:
            return found
        self.flat = False
        self.filter("")
        below = item
        block = self.tree.parent(item)
        while block is not None:
            self.open.add(block)
            if block.repeats > 1 and (self.sort or below is not block.children[0]):
                self.unrolled.add(block)
            below = block
            block = block.parent
        self.rebuild()
        return self.nearest(item)
