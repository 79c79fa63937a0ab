"""Which rows of the block tree are on show: folding, sorting, the flat view and the filter."""

from __future__ import annotations

import heapq
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from haoline_analysis import Report
from haoline_analysis.blocks.tree import PLUMBING, Block, Item
from haoline_analysis.diagram.captions import time_figure
from haoline_analysis.diagram.gutter import Gutter, gutter_of
from haoline_analysis.diagram.wires import is_plumbing
from haoline_analysis.graph import ABSENT, Kind
from haoline_analysis.structure.flow import Ints

SORTS = (None, "time_ms", "flops", "parameters", "activation_bytes")  # None: the model's own order
_LEAST_OPENED_SHARE = 0.02
TENSOR_PREFIX = "tensor:"


class ShownItem(NamedTuple):
    item: Item
    depth: int
    more: int = 0  # not the item itself, but this many of its repeats that are folded away
    start: int = 0  # the first of those, among the stack's children

    @property
    def items(self) -> Sequence[Item]:
        """What the row stands for."""
        if self.more and isinstance(self.item, Block):
            return self.item.children[self.start : self.start + self.more]
        return [self.item]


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
        self.shown_repeat: dict[Block, Item] = {}  # of a folded stack, where that is not its first
        self._leading: set[Block] = set()  # the blocks above a match
        self._unfiltered: set[Block] = set()
        self.rows: list[ShownItem] = []
        self.row_of: Ints | None = None  # by node, while the rows are all there and in the model's order
        self.gutter = Gutter(())
        self.rebuild()

    @property
    def figure(self) -> str:
        """What the bars show."""
        return time_figure(self.report) if self._chosen_figure == "time_ms" else self._chosen_figure

    @property
    def _chosen_figure(self) -> str:
        is_timed = self.report.figures["time_ms"][self.tree.root] > 0
        return self.sort or ("time_ms" if is_timed or not self.report.totals.parameters else "parameters")

    def open_to_fit(self, height: int) -> None:
        """Open the costliest path as deep as `height` rows allow, and then whatever is next in cost."""
        model = self.report.model
        # Opening a norm or an activation shows only its arithmetic.
        units = {PLUMBING, *(motif.kind for motif in (*model.motifs.spelled, *model.motifs.conv_units))}
        self.open = {self.tree.root}
        room = height - 1 - len(self.tree.root.children)
        waiting: list[tuple[bool, float, int, int]] = []  # off the path, minus the share, the block, its repeats

        def offer(parent: Block, is_on_path: bool, repeats: int) -> None:
            blocks = [child for child in parent.children if isinstance(child, Block) and child.kind not in units]
            shares = [repeats * np.nan_to_num(self.report.share(self.figure, block)) for block in blocks]
            costliest = max(shares, default=0)
            for block, share in zip(blocks, shares, strict=True):
                leads = is_on_path and share == costliest
                is_on_path = is_on_path and not leads
                if leads or share >= _LEAST_OPENED_SHARE:
                    heapq.heappush(waiting, (not leads, -share, block.number, repeats))

        offer(self.tree.root, is_on_path=True, repeats=1)
        while waiting and room > 0:
            is_off_path, _, number, repeats = heapq.heappop(waiting)
            chain = [self.tree.blocks[number]]
            while chain[-1].repeats > 1 and isinstance(first := chain[-1].children[0], Block):
                repeats *= chain[-1].repeats
                chain.append(first)
            needed = 2 * (len(chain) - 1) + len(chain[-1].children)
            is_worth_it = chain[-1].kind not in units and (len(chain) > 1 or not self._is_one_layer(chain[0]))
            if needed <= room and is_worth_it:
                room -= needed
                self.open.update(chain)
                offer(chain[-1], not is_off_path, repeats)
        self.rebuild()

    def _is_one_layer(self, block: Block) -> bool:
        """Such as a product and its bias."""
        parts = [child for child in block.children if not is_plumbing(child)]
        if len(parts) != 2 or isinstance(parts[0], Block) or isinstance(parts[1], Block):
            return False
        return self.report.model.graph.nodes[parts[1]].kind is Kind.ELEMENTWISE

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
        self.row_of = None if self.flat or self.sort or self.query else self._rows_by_node()
        self.gutter = Gutter(()) if self.row_of is None else gutter_of(self.report.model, self.row_of)

    def _rows_by_node(self) -> Ints:
        row_of = np.zeros(len(self.tree.order), dtype=np.intp)
        for number, row in enumerate(self.rows):
            if row.more or row.item not in self.open:
                for item in row.items:
                    row_of[item if isinstance(item, int) else self.tree.nodes(item)] = number
        return row_of

    def extent(self, number: int) -> range:
        """A row, and those of its children."""
        row = self.rows[number]
        if self.row_of is None or row.more or number == 0 or row.item not in self.open:
            return range(number, number + 1)
        return range(number, int(self.row_of[self.tree.nodes(row.item)].max()) + 1)

    def _add_children(self, block: Block, depth: int) -> None:
        children = block.children
        narrowed = bool(self.query) and (block in self._leading or block is self.tree.root)
        if narrowed:
            children = [child for child in children if child in self.matches or child in self._leading]
        if self.sort:
            rollup = self.report.figures[self.figure]
            children = sorted(children, key=lambda child: -value if (value := rollup[child]) >= 0 else 1)
        before = 0
        after = 0
        if block.repeats > 1 and block not in self.unrolled and not narrowed:
            before = children.index(self.shown_repeat.get(block, children[0]))
            after = len(children) - before - 1
        if before:
            self.rows.append(ShownItem(block, depth, before))
        for child in children[before : len(children) - after]:
            self.rows.append(ShownItem(child, depth))
            if child in self.open:
                assert isinstance(child, Block)
                self._add_children(child, depth + 1)
        if after:
            self.rows.append(ShownItem(block, depth, after, before + 1))

    def toggle(self, row: ShownItem) -> None:
        if isinstance(row.item, Block) and row.item is not self.tree.root:
            if row.more:
                self.unrolled.add(row.item)
            else:
                self.open ^= {row.item}
                self.unrolled.discard(row.item)
                self.shown_repeat.pop(row.item, None)
            self.rebuild()

    def set_all(self, opened: bool) -> None:
        self.open = {b for b in self.tree.blocks if opened and b.kind != PLUMBING} | {self.tree.root}
        self.unrolled.clear()
        self.shown_repeat.clear()
        self.rebuild()

    def next_sort(self) -> None:
        sorts = SORTS[1:] if self.flat else SORTS
        self.sort = sorts[(sorts.index(self._chosen_figure if self.flat else self.sort) + 1) % len(sorts)]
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
        if query and not query.lower().startswith(TENSOR_PREFIX):
            self._search(self.tree.root, matcher(query), by_block=not self.flat and not query.startswith("!"))
        # Tensors are named after their nodes, so searching both at once would bury a module called `output`.
        if query and not self.matches and not query.lower().startswith(("!", "op:")):
            self._search_tensors(re.sub(f"(?i)^{TENSOR_PREFIX}", "", query))
        self.open = self._leading | {self.tree.root} if query else set(self._unfiltered)
        self.rebuild()

    def _search_tensors(self, query: str) -> None:
        """Match the nodes that write or read a tensor."""
        model = self.report.model
        test = matcher(query)
        for tensor, name in enumerate(model.graph.tensors):
            if test(name, name):
                self.matches.update(model.flow.consumers[tensor], [model.flow.producer[tensor]])
        self.matches.discard(ABSENT)
        for home in {self.tree.parent(item) for item in self.matches}:
            self._leading.update([home, *home.ancestors()] if home else ())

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

    def parents(self, item: Item) -> list[Block]:
        """List the blocks above an item, from the outermost, without the whole model."""
        parent = self.tree.parent(item)
        return [parent, *parent.ancestors()][-2::-1] if parent else []

    def isolate(self, item: Item, height: int) -> int:
        """Reveal an item, and fold the other blocks if that brings its parents within `height` rows of it."""
        row = self.reveal(item)
        parents = self.parents(item)
        if parents and not self.flat and not self.query and row - self.nearest(parents[0]) >= height:
            self.open = {self.tree.root}
            self.unrolled.clear()
            self.rebuild()
            row = self.reveal(item)
        return row

    def reveal(self, item: Item) -> int:
        """Open whatever hides an item, and give its row."""
        if (found := self.position(item)) is not None:
            return found
        self.flat = False
        if self.query:
            self.filter("")
        below = item
        block = self.tree.parent(item)
        while block is not None:
            self.open.add(block)
            if block.repeats > 1:
                self.shown_repeat[block] = below
            below = block
            block = block.parent
        self.rebuild()
        return self.nearest(item)
