"""Figures and comparisons as people type them: 30M, 8GB, 5ms, 10%."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import NamedTuple

from haoline_analysis.base import numbers
from haoline_analysis.base.errors import HaolineError

_PREFIXES = {"k": 1, "m": 2, "g": 3, "t": 4}

# Each gives the size of a unit in the figure's own terms, and an example.
UNITS: dict[str, tuple[dict[str, float], str]] = {
    "count": ({"": 1, "b": 1e9, "p": 1e15} | {p: 1000.0**n for p, n in _PREFIXES.items()}, "30M"),
    "bytes": (
        {"": 1.0, "b": 1.0}
        | {f"{p}{b}": 1000.0**n for p, n in _PREFIXES.items() for b in ("", "b")}
        | {f"{p}ib": 1024.0**n for p, n in _PREFIXES.items()},
        "8GB or 8GiB",
    ),
    "time": ({"ms": 1, "s": 1000, "us": 1e-3, "µs": 1e-3}, "5ms"),
    "share": ({"%": 0.01}, "10%"),
}
_OPERATORS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}


def parse_quantity(written: str, kind: str) -> float:
    """Read a figure with its unit, and give it in the base unit of that kind: ones, bytes, ms or a fraction."""
    units, example = UNITS[kind]
    is_whole = kind in ("count", "bytes") and written.strip()[-1:].isdecimal()
    found = numbers.parse(written, is_whole=is_whole and "." not in written)
    if not found or found.value.is_signed() or found.value.adjusted() > 99 or found.unit.lower() not in units:
        raise HaolineError(f"{written.strip()!r} is not a figure with a known unit. Write it like {example}.")
    return float(found.value) * units[found.unit.lower()]


class Limit(NamedTuple):
    symbol: str
    value: float

    def holds(self, found: float) -> bool:
        return _OPERATORS[self.symbol](found, self.value)

    @property
    def is_ceiling(self) -> bool:
        """Whether it holds for figures that are too large."""
        return self.symbol in (">", ">=")


def split_comparison(written: str) -> tuple[str, str, str]:
    """Split a rule into what stands before the operator, the operator, and what follows."""
    parts = re.split(r"(>=|<=|>|<)", written.replace("≥", ">=").replace("≤", "<="))
    if len(parts) != 3:
        raise HaolineError(f"{written!r} needs one of >, >=, < or <=. In a shell, put quotes around it.")
    return parts[0].strip(), parts[1], parts[2].strip()
