"""Pair the nodes of two variants: by name, then by what they compute."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from difflib import SequenceMatcher

from haoline_analysis.compare.snapshot import NodeRecord

_DECORATION = re.compile(r"(_quant(ized)?|_Q4|_myl\d+_\d+|_token_\d+)+$")
_PIECES = re.compile(r" \+ | \|\| |PWN\(|\)|, ")
_GENERATED = re.compile(r"(node_)?[A-Za-z_]*\d*")  # a counter says nothing across two exports

Labels = Callable[[NodeRecord], Sequence[Hashable]]


def pieces(node: NodeRecord) -> list[str]:
    """List the names of the nodes that were fused into this one."""
    return [_DECORATION.sub("", piece) for piece in _PIECES.split(node.name) if piece]


def _family(node: NodeRecord) -> str:
    """An engine may run a dense layer as a convolution."""
    return "product" if node.is_product else node.kind


def _work(node: NodeRecord) -> Hashable:
    if node.is_product:
        return node.macs, node.kind == "attention"
    return node.op, node.output_shape, node.parameters


def _unique(nodes: Sequence[NodeRecord], positions: Sequence[int], labels: Labels) -> dict[Hashable, int]:
    """The labels that occur exactly once, and where."""
    found = [(label, n) for n in positions for label in labels(nodes[n])]
    counts = Counter(label for label, _ in found)
    return {label: n for label, n in found if counts[label] == 1}


def align(base: Sequence[NodeRecord], other: Sequence[NodeRecord]) -> dict[int, int]:
    """Map positions in `base` to positions in `other`."""
    pairs: dict[int, int] = {}

    def free(wanted: Callable[[NodeRecord], bool] = bool) -> tuple[list[int], list[int]]:
        taken = set(pairs.values())
        ours = [n for n, node in enumerate(base) if n not in pairs and wanted(node)]
        return ours, [n for n, node in enumerate(other) if n not in taken and wanted(node)]

    def by_label(labels: Labels) -> None:
        ours, theirs = free()
        partners = _unique(other, theirs, labels)
        used = set()
        for label, n in _unique(base, ours, labels).items():
            if label in partners and n not in pairs and partners[label] not in used:
                pairs[n] = partners[label]
                used.add(pairs[n])

    def by_order(products: bool) -> None:
        if products:
            ours, theirs = free(lambda node: node.is_product)
        else:
            ours, theirs = free(lambda node: not node.is_product and not node.is_plumbing)
        matcher = SequenceMatcher(
            None, [_work(base[n]) for n in ours], [_work(other[n]) for n in theirs], len(ours) > 3000
        )
        for tag, a0, a1, b0, b1 in matcher.get_opcodes():
            # The same number of layers in the same place are the same layers, resized.
            if tag == "equal" or (tag == "replace" and products and a1 - a0 == b1 - b0):
                pairs.update(zip(ours[a0:a1], theirs[b0:b1], strict=True))

    by_label(lambda node: [(node.name, node.key, _work(node))])
    by_label(lambda node: [(_family(node), name) for name in pieces(node) if "/" in name or "." in name])
    by_label(lambda node: [(_family(node), name, _work(node)) for name in pieces(node) if _GENERATED.fullmatch(name)])
    by_order(products=True)
    by_order(products=False)
    ours, theirs = free(lambda node: node.is_plumbing)
    spare: dict[Hashable, list[int]] = {}
    for n in reversed(theirs):
        spare.setdefault(_work(other[n]), []).append(n)
    for n in ours:
        if left := spare.get(_work(base[n])):
            pairs[n] = left.pop()
    return pairs
