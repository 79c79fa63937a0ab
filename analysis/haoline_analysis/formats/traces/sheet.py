"""CSV as a tool wrote it, or as a spreadsheet saved it again."""

from __future__ import annotations

import contextlib
import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.formats.traces import source

_PREAMBLE_LINES = 50
_NUMBER = re.compile(r"(-?\d[\d.,' \xa0\u202f\ufffd]*?)(e[-+]?\d{1,3})?\s*(?:%|[a-z]+)?", re.IGNORECASE)


@dataclass
class Sheet:
    path: Path
    header: list[str]  # in lower case
    rows: Iterator[list[str]]
    delimiter: str
    is_quoted: bool  # a spreadsheet drops the quotes that a plain header does not need

    def column(self, *names: str) -> int | None:
        bare = [re.sub("[ _-]", "", name) for name in self.header]
        return next((bare.index(key) for name in names if (key := re.sub("[ _-]", "", name)) in bare), None)

    def whole(self, cell: str) -> str:
        """An id or a size, in one spelling: a spreadsheet may write 512 as 512.0."""
        value = None if cell.isascii() and cell.isdecimal() else self.number(cell)
        return cell.strip() if value is None or value.adjusted() > 18 else str(int(value))

    def ruined(self, cause: str) -> HaolineError:
        return HaolineError(f"{self.path}: {cause}, as a spreadsheet does on saving. Use the tool's original file.")

    def number(self, cell: str, is_whole: bool = False) -> Decimal | None:
        """Without its unit. None for N/A and the like."""
        if cell.isascii() and cell.isdecimal() and len(cell) < 30:
            return Decimal(cell)
        if len(cell) > 60 or not (found := _NUMBER.fullmatch(cell.strip())):
            return None
        digits = re.sub(r"[^-\d.,]", "", found[1])
        if found[2] and is_whole:
            raise self.ruined(f"its timestamps were rounded to scientific notation ({cell.strip()})")
        is_grouped = re.fullmatch(r"-?[1-9]\d{0,2}([.,]\d{3})+", digits)
        points_group = is_whole and self.delimiter != ","
        commas_group = is_whole or self.delimiter != ";"
        if is_grouped and (points_group if "." in digits else commas_group):
            digits = re.sub("[.,]", "", digits)
        elif "," in digits:
            is_point = digits.rfind(",") > digits.rfind(".")
            digits = digits.replace(".", "").replace(",", ".") if is_point else digits.replace(",", "")
        return Decimal(digits + (found[2] or "")) if digits.count(".") < 2 else None


def _split(lines: Iterator[str] | list[str], delimiter: str) -> Iterator[list[str]]:
    csv.field_size_limit(source.LARGEST_VALUE)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=False)


def _cells(row: Sequence[str]) -> list[str]:
    """Without the empty columns that a spreadsheet may add."""
    cells = [" ".join(cell.lower().split()) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


@contextlib.contextmanager
def opened(path: Path, is_header: Callable[[list[str]], bool], given: Sequence[str] = ()) -> Iterator[Sheet | None]:
    """None if no line near the top is a header. `given` stands in for one."""
    with source.text(path) as stream:
        lines = source.lines(stream)
        for line in itertools.islice(lines, _PREAMBLE_LINES):
            delimiter = max(",;\t", key=lambda mark: len(next(_split([line.replace("\0", "")], mark), [])))
            if is_header(header := _cells(next(_split([line.replace("\0", "")], delimiter), []))):
                break
            if given and line.strip():
                header = _cells(given)
                lines = itertools.chain([line], lines)
                break
        else:
            yield None
            return
        rows = (row for row in _split(lines, delimiter) if any(map(str.strip, row)) and not _is_extra(row, header))
        yield Sheet(path, header, rows, delimiter, line.startswith('"'))


def _is_extra(row: list[str], header: list[str]) -> bool:
    """A log that was restarted repeats its header, and people add a total."""
    first = row[0].strip().lower()
    # A kernel may be called sum too, but then it stands under the names, with every figure given.
    is_kernel = "name" in header[0] and row[0].islower() and len(_cells(row)) == len(header) and all(_cells(row))
    return (first in ("total", "sum", "grand total") and not is_kernel) or (
        first == header[0] and _cells(row) == header
    )
