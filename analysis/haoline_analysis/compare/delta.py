"""What changed between a baseline and one variant, layer by layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from haoline_analysis.base import text
from haoline_analysis.compare.align import Json, align, is_plumbing, is_product, pieces

FIGURES = ("parameters", "macs", "weight_bytes", "activation_bytes", "time_ms")
SAME, CHANGED, ADDED, REMOVED, FUSED = "same", "changed", "added", "removed", "fused"
_FLOATS = ("fp64", "fp32", "tf32", "fp16", "bf16")
_ALIKE = 0.9  # of the MACs, in layers that both have

Figures = dict[str, float | None]


@dataclass(eq=False)
class Row:
    """A block or a layer. A side is empty where it does not exist."""

    name: str
    status: str = SAME
    op: str = ""
    precision: tuple[str | None, str | None] = (None, None)
    before: Figures = field(default_factory=dict)
    after: Figures = field(default_factory=dict)
    children: list[Row] = field(default_factory=list)
    is_plumbing: bool = False

    def change(self, figure: str) -> float | None:
        before, after = self.before.get(figure, 0), self.after.get(figure, 0)
        return None if before is None or after is None else after - before

    def leaves(self) -> Iterator[Row]:
        for child in self.children:
            yield from [child] if child.op else child.leaves()


@dataclass(frozen=True)
class Shift:
    """Products of one op that went from one precision to another, or stayed."""

    op: str
    before: str | None
    after: str | None
    count: int
    of: int  # products of that op in the baseline
    macs_share: float | None
    attention: int  # of them, those that multiply two activations

    def __str__(self) -> str:
        verb = f"stayed {self.before}" if self.before == self.after else f"went from {self.before} to {self.after}"
        share = "" if self.macs_share is None else f" ({self.macs_share:.1%} of MACs)"
        which = "; they are the attention products" if self.attention == self.count else ""
        return f"{self.count} of {self.of} {self.op} layers {verb}{share}{which}."


@dataclass(frozen=True)
class Delta:
    root: Row
    same_architecture: bool | None
    shifts: Sequence[Shift]
    counts: dict[str, Counter[str]]  # ops, by status, without plumbing
    is_measured: bool  # whether the layers' times come from profiles

    @property
    def quantize_nodes_added(self) -> int:
        return sum(
            n for op, n in self.counts[ADDED].items() if "quantize" in op.lower() and "dequantize" not in op.lower()
        )

    def sentences(self) -> Iterator[str]:
        if not self.same_architecture:
            yield (
                "They are not the same architecture."
                if self.same_architecture is False
                else "Whether they are the same architecture cannot be told."
            )
        if any(shift.before != shift.after for shift in self.shifts):
            yield from map(str, self.shifts)
        if added := self.quantize_nodes_added:
            yield f"{text.plural(added, 'quantize node')} added."
        for status in (ADDED, REMOVED, FUSED, CHANGED):
            if ops := [f"{op} ×{number}" for op, number in self.counts[status].most_common()]:
                yield f"{status.capitalize()}: {text.listing(ops, 6)}."
        if not any(self.counts[status] for status in (ADDED, REMOVED, FUSED, CHANGED)):
            yield "No layer differs."
        yield f"The layers' times are {'measured' if self.is_measured else 'estimates'}."


def _figures(node: Json, measured: bool) -> Figures:
    return {
        name: node.get(("measured_ms" if measured else "latency_ms") if name == "time_ms" else name) for name in FIGURES
    }


def precision_of(node: Json) -> str | None:
    """Such as int8, or fp16/int4 where only the weights are quantized."""
    found: str | None = node.get("precision") or node["dtype"]
    stored = node.get("weight_dtype")
    return f"{found}/{stored}" if found in _FLOATS and stored not in (None, *_FLOATS) else found


def _leaf(before: Json | None, after: Json | None, measured: bool, is_fused: bool = False) -> Row:
    node = before or after
    assert node is not None
    row = Row(node.get("label") or node["name"] or node["key"], op=node["op"], is_plumbing=is_plumbing(node))
    row.before, row.after = (_figures(side, measured) if side else {} for side in (before, after))
    row.precision = (precision_of(before) if before else None, precision_of(after) if after else None)
    if before and after:
        differs = any(before[name] != after[name] for name in ("op", "parameters", "macs"))
        row.status = CHANGED if differs or len(set(row.precision)) > 1 else SAME
        row.op = before["op"] if before["op"] == after["op"] else f"{before['op']} → {after['op']}"
    else:
        row.status = ADDED if after else FUSED if is_fused else REMOVED
    return row


def _is_folded(node: Json, host: Json) -> bool:
    """A batch norm that is gone, where the product before it has the bias that folding leaves."""
    is_batch_norm = "batchnorm" in node["op"].lower().replace("_", "")
    return is_batch_norm and is_product(host) and len(host["shapes"]["inputs"]) > 2


def _blocks(blocks: Sequence[Json], parent: Row, by_path: dict[str, Row], keys: set[str]) -> None:
    for block in (block for block in blocks if block["path"] not in keys):
        row = by_path[block["path"]] = Row(block["name"] + f" ×{block['repeats']}" * (block["repeats"] > 1))
        parent.children.append(row)
        _blocks(block["children"], row, by_path, keys)


def _settle(row: Row, order: dict[Row, float]) -> None:
    """Sum a block's children, and put them in execution order."""
    for child in row.children:
        if not child.op:
            _settle(child, order)
    row.children = sorted((c for c in row.children if c.op or c.children), key=lambda c: (c.is_plumbing, order[c]))
    row.is_plumbing = all(child.is_plumbing for child in row.children)
    order[row] = min((order[c] for c in row.children if c.is_plumbing == row.is_plumbing), default=0)
    for side in ("before", "after"):
        for figure in FIGURES:
            values = [getattr(child, side).get(figure, 0) for child in row.children]
            getattr(row, side)[figure] = None if None in values else sum(values)
    statuses = {child.status for child in row.children if not child.is_plumbing}
    row.status = SAME if not statuses else statuses.pop() if len(statuses) == 1 else CHANGED


def delta(base: Json, other: Json) -> Delta:
    ours, theirs, measured = base["nodes"], other["nodes"], "measured" in base and "measured" in other
    pairs, root = align(ours, theirs), Row("Whole model")
    by_path: dict[str, Row] = {}
    _blocks(base["blocks"], root, by_path, {node["key"] for node in ours})
    fused, order = {name for node in theirs if " + " in node["name"] for name in pieces(node)}, dict[Row, float]()

    def place(row: Row, block: str, position: float) -> None:
        by_path.get(block, root).children.append(row)
        order[row] = position

    for n, node in enumerate(ours):
        is_fused = node["name"] in fused or (n - 1 in pairs and _is_folded(node, theirs[pairs[n - 1]]))
        place(_leaf(node, theirs[pairs[n]] if n in pairs else None, measured, is_fused), node["block"], n)
    partners, beside = {b: a for a, b in pairs.items()}, len(ours) - 1
    for n in reversed(range(len(theirs))):  # a new node goes with the next layer that both have
        if n not in partners:
            nearby = ours[beside]["block"] if ours else ""
            place(
                _leaf(None, theirs[n], measured),
                theirs[n]["block"] if theirs[n]["block"] in by_path else nearby,
                beside - 0.5 + n * 1e-9,
            )
        elif not is_plumbing(theirs[n]):
            beside = partners[n]
    _settle(root, order)
    counts = {status: Counter[str]() for status in (SAME, CHANGED, ADDED, REMOVED, FUSED)}
    for row in root.leaves():
        counts[row.status].update([] if row.is_plumbing else [row.op])
    return Delta(root, _same_architecture(base, other, pairs), _shifts(base, theirs, pairs), counts, measured)


def _same_architecture(base: Json, other: Json, pairs: dict[int, int]) -> bool | None:
    """By the parameters, which no input size changes, and where it can be told, by the work of the paired layers."""
    ours, theirs = base["totals"], other["totals"]
    if ours["parameters"] and theirs["parameters"] and "parameters" not in (*ours["partial"], *theirs["partial"]):
        if abs(theirs["parameters"] / ours["parameters"] - 1) > 0.02:
            return False
    elif not (ours["complete"] and theirs["complete"]):
        return True if base["nodes"] == other["nodes"] and base["nodes"] else None
    if (
        not (ours["macs"] and theirs["macs"] and ours["complete"] and theirs["complete"])
        or ours["macs"] == theirs["macs"]
    ):
        return True
    # Shares, so that a different batch does not count as a different network.
    shares = (
        (base["nodes"][a]["macs"] / ours["macs"], other["nodes"][b]["macs"] / theirs["macs"]) for a, b in pairs.items()
    )
    return bool(sum(map(min, shares)) >= _ALIKE)


def _shifts(base: Json, theirs: Sequence[Json], pairs: dict[int, int]) -> list[Shift]:
    groups: dict[tuple[str, str | None, str | None], list[Json]] = {}
    layers = [(n, node) for n, node in enumerate(base["nodes"]) if is_product(node) and not is_plumbing(node)]
    for n, node in layers:
        if n in pairs:
            groups.setdefault((node["op"], precision_of(node), precision_of(theirs[pairs[n]])), []).append(node)
    # A share of a partial total would mislead, and a layer of unknown size would read as 0%.
    totals, macs = Counter(node["op"] for _, node in layers), base["totals"]["macs"]
    macs = None if any(node["macs"] is None for _, node in layers) else macs
    return [
        Shift(
            *key,
            len(nodes),
            totals[key[0]],
            sum(n["macs"] or 0 for n in nodes) / macs if macs else None,
            sum(bool(n.get("in_attention")) for n in nodes),
        )
        for key, nodes in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
