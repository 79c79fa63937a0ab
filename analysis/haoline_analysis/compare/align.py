"""Pair the nodes of two variants: by name, then by what they compute."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from haoline_analysis.graph import PRODUCTS

Json = Mapping[str, Any]

_DECORATION = re.compile(r"(_quant(ized)?|_Q4|_myl\d+_\d+|_token_\d+)+$")
_PIECES = re.compile(r" \+ | \|\| |PWN\(|\)|, ")
_GENERATED = re.compile(r"(node_)?[A-Za-z_]*\d*")  # a counter says nothing across two exports


def is_product(node: Json) -> bool:
    return node["kind"] in PRODUCTS


def is_plumbing(node: Json) -> bool:
    return bool(node["block"].endswith("plumbing"))


def pieces(node: Json) -> list[str]:
    """The names of the nodes that were fused into this one."""
    return [_DECORATION.sub("", piece) for piece in _PIECES.split(node["name"]) if piece]


def _family(node: Json) -> str:
    """An engine may run a dense layer as a convolution."""
    return "product" if is_product(node) else node["kind"]


def _work(node: Json) -> Hashable:
    shapes = node["shapes"]["outputs"][:1]
    return (
        (node["macs"], node["kind"] == "attention")
        if is_product(node)
        else (node["op"], str(shapes), node["parameters"])
    )


def align(base: Sequence[Json], other: Sequence[Json]) -> dict[int, int]:
    """Positions in `base`, to positions in `other`."""
    pairs: dict[int, int] = {}

    def free(wanted: Callable[[Json], bool] = bool) -> tuple[list[int], list[int]]:
        taken = set(pairs.values())
        ours = [n for n, node in enumerate(base) if n not in pairs and wanted(node)]
        return ours, [n for n, node in enumerate(other) if n not in taken and wanted(node)]

    def by(labels: Callable[[Json], Sequence[Hashable]]) -> None:
        """Pair on labels that each side has exactly once."""
        sides = []
        for nodes, positions in zip((base, other), free(), strict=True):
            found = [(label, n) for n in positions for label in labels(nodes[n])]
            counts = Counter(label for label, _ in found)
            sides.append({label: n for label, n in found if counts[label] == 1})
        used = set()
        for label, n in sides[0].items():
            if label in sides[1] and n not in pairs and sides[1][label] not in used:
                pairs[n] = sides[1][label]
                used.add(pairs[n])

    by(lambda node: [(node["name"], node["key"], _work(node))])
    by(lambda node: [(_family(node), name) for name in pieces(node) if "/" in name or "." in name])
    by(lambda node: [(_family(node), name, _work(node)) for name in pieces(node) if _GENERATED.fullmatch(name)])
    for wanted in (is_product, lambda node: not is_product(node) and not is_plumbing(node)):
        ours, theirs = free(wanted)
        matcher = SequenceMatcher(
            None, [_work(base[n]) for n in ours], [_work(other[n]) for n in theirs], len(ours) > 3000
        )
        for tag, a0, a1, b0, b1 in matcher.get_opcodes():
            # The same number of layers in the same place are the same layers, resized.
            if tag == "equal" or (tag == "replace" and wanted is is_product and a1 - a0 == b1 - b0):
                pairs.update(zip(ours[a0:a1], theirs[b0:b1], strict=True))
    ours, theirs = free(is_plumbing)
    spare: dict[Hashable, list[int]] = {}
    for n in reversed(theirs):
        spare.setdefault(_work(other[n]), []).append(n)
    pairs.update((n, left.pop()) for n in ours if (left := spare.get(_work(base[n]))))
    return pairs
