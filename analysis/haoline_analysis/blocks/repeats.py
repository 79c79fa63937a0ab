"""Fold runs of identical sibling blocks into one stack."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby

from haoline_analysis.blocks.tree import STACK, Block, Item

_NUMBERED = re.compile(r"(.*?)([._ ]?)(\d*)")


def _parts(block: Block) -> tuple[str, str, str]:
    found = _NUMBERED.fullmatch(block.name)
    assert found is not None
    return found[1], found[2], found[3]


def fold(children: Sequence[Item], prefix: str, signature: Callable[[Block], Hashable]) -> list[Item]:
    """Fold runs of like blocks into stacks. Their names may differ only by a number, so q, k and v stay apart."""
    blocks = [child for child in children if isinstance(child, Block)]
    stems = Counter(_parts(block)[0] for block in blocks)
    stacks: dict[Item, Block | None] = {}
    for stem, alike in groupby(blocks, lambda block: _parts(block)[0]):
        if stems[stem] < 2:
            continue
        for _, group in groupby(alike, signature):
            if len(run := list(group)) > 1:
                whole = stem and len(run) == stems[stem]
                name = stem if whole else f"{run[0].name}–{_parts(run[-1])[2] or run[-1].name}"
                stacks.update(dict.fromkeys(run))
                stacks[run[0]] = Block(name, f"{prefix}{name}[]", STACK, list(run), len(run), run[0].attention)
    return [kept for child in children if (kept := stacks.get(child, child)) is not None]
