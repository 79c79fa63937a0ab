"""A titled group of facts, sentences and a table, which each front end lays out in its own way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Section:
    title: str
    detail: str = ""
    facts: Sequence[tuple[str, str]] = ()
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    text_columns: int = 1  # the rest hold figures
    items: Sequence[tuple[str, Sequence[str]]] = ()  # a sentence, and lines under it
    command: str = ""  # one shell line, shown last and never wrapped, so that it can be pasted

    def __bool__(self) -> bool:
        return bool(self.facts or self.rows or self.items or self.command)


def sentences(title: str, lines: Sequence[str]) -> Section:
    return Section(title, items=[(line, ()) for line in lines])
