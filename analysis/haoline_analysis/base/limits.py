"""How much a file may ask of us. Each limit is far above any real model's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from haoline_analysis.base.errors import HaolineError

Key = TypeVar("Key", bound=Hashable)

MOST_NODES = 1_000_000  # and as many stored tensors
MOST_NESTING = 64  # of functions, subgraphs and nested models
MOST_RANK = 64
MOST_ELEMENTS = 2**63 - 1  # in one stored tensor
MOST_TEXT_BYTES = 256 * 2**20  # of anything that is read whole: JSON, a pickle, a settings file


class LimitError(HaolineError):
    def __init__(self, what: str, limit: str) -> None:
        super().__init__(f"{what} is beyond the limit of {limit}. If it is not damaged, split it or export it again.")


def check_count(count: int, things: str = "nodes") -> None:
    if count > MOST_NODES:
        raise LimitError("The model", f"{MOST_NODES:,} {things}")


def check_nesting(depth: int) -> None:
    if depth > MOST_NESTING:
        raise HaolineError(
            f"The model's functions or subgraphs nest without end, or over {MOST_NESTING} deep. Export it again."
        )


def check_rank(rank: int) -> None:
    if rank > MOST_RANK:
        raise LimitError(f"A tensor of rank {rank:,}", f"{MOST_RANK} dimensions")


def check_bytes(size: int, what: object) -> None:
    if size > MOST_TEXT_BYTES:
        raise LimitError(str(what), f"{MOST_TEXT_BYTES // 2**20} MiB")


def check_expansion(nodes: Iterable[Key | None], body_of: Callable[[Key], Iterable[Key | None]]) -> None:
    """Functions that call each other can multiply without bound, so they are counted before they are written out.

    A node is given as the function that it calls, or as None.
    """
    sizes: dict[Key, int] = {}

    def size(calls: Iterable[Key | None], depth: int) -> int:
        check_nesting(depth)
        total = 0
        for call in calls:
            if call is not None and call not in sizes:
                sizes[call] = size(body_of(call), depth + 1)
            total += 1 if call is None else 1 + sizes[call]
        check_count(total)
        return total

    size(nodes, 0)
