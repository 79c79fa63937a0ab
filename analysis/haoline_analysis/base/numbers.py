"""Numbers as people and spreadsheets write them: 1234.5, 1,234.5, 1.234,5, 1 234,5 or 1'234.5."""

from __future__ import annotations

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

from haoline_analysis.base.errors import HaolineError

POINT = "."
COMMA = ","

_LONGEST = 80
# U+FFFD is what a no-break space becomes far down a streamed file that began as plain ASCII.
_GAP = re.compile(r"(?<=\d)(?:['\u2019 \xa0\u2009\u202f\ufffd](?=\d{3}(?!\d))|_(?=\d))")
_FIGURE = re.compile(r"([-+]?)([.,]?\d[\d.,]*)(e[-+]?\d{1,3})?\s*(%|[^\W\d_]*)", re.IGNORECASE)
# The digits that are valid under each decimal mark. No group follows a lone zero, so 0,040 is a fraction.
_DIGITS = {
    POINT: re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?"),
    COMMA: re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"),
}


class AmbiguousNumberError(HaolineError):
    """A number such as 1,234, whose mark may set off thousands or decimals."""

    def __init__(self, written: str) -> None:
        super().__init__(f"{written.strip()!r} may be thousands or decimals. Write it with no thousands mark.")


class Number(NamedTuple):
    value: Decimal
    unit: str = ""  # the letters or percent sign after it, as written
    has_exponent: bool = False


def _split(written: str) -> re.Match[str] | None:
    if len(written) > _LONGEST:
        return None
    return _FIGURE.fullmatch(_GAP.sub("", written.strip().replace("−", "-")))


def _marks(digits: str) -> list[str]:
    """The decimal marks under which these digits are a number."""
    return [mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(digits)]


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Find the decimal mark that these cells prove. None if they prove none, or both."""
    proven = set()
    for cell in cells:
        if (found := _split(cell)) and len(marks := _marks(found[2])) == 1:
            proven.update(marks)
    return proven.pop() if len(proven) == 1 else None


def _unproven_mark(written: str, digits: str, is_whole: bool) -> str:
    """The decimal mark of a number like 1,234 or 1.234 that stands alone."""
    if is_whole and not digits.endswith(".000"):
        return POINT if COMMA in digits else COMMA
    if COMMA in digits or is_whole:
        raise AmbiguousNumberError(written)
    return POINT


def parse(written: str, mark: str | None = None, is_whole: bool = False) -> Number | None:
    """Read a number and the unit after it. Gives None for anything else, such as N/A.

    Only 1,234 and 1.234 need more than their own digits. `mark` settles them: it is the decimal mark of the numbers
    around. Failing that, a number that `is_whole` has no decimals; otherwise 1.234 has three, and 1,234 is refused.
    """
    if written.isdecimal() and len(written) < _LONGEST:
        return Number(Decimal(written))
    found = _split(written)
    if not found or not (marks := _marks(found[2])):
        return None
    sign, digits, exponent, unit = found.groups("")
    if len(marks) == 1 or digits.isdecimal():
        mark = marks[0]
    elif exponent:
        mark = COMMA if COMMA in digits else POINT
    elif mark is None:
        mark = _unproven_mark(written, digits, is_whole)
    thousands = COMMA if mark == POINT else POINT
    plain = digits.replace(thousands, "").replace(COMMA, POINT)
    return Number(Decimal(sign + plain + exponent), unit, bool(exponent))
