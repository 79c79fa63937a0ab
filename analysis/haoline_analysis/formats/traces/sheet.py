"""A profiler's CSV, and the harm that a trip through a spreadsheet does to it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from haoline_analysis.base import delimited, numbers
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.formats.traces import source


@dataclass
class Sheet:
    path: Path
    header: list[str]  # in lower case
    rows: Iterator[list[str]]
    decimal_mark: str | None
    is_as_written: bool  # it has the commas and quotes that a spreadsheet would have dropped

    def column(self, *names: str) -> int | None:
        bare = [re.sub("[ _-]", "", name) for name in self.header]
        return next((bare.index(key) for name in names if (key := re.sub("[ _-]", "", name)) in bare), None)

    def whole(self, cell: str) -> str:
        """An id or a size, in one spelling: a spreadsheet may write 512 as 512.0."""
        found = None if cell.isdecimal() else self._parsed(cell, is_whole=True)
        return cell.strip() if found is None or found.value.adjusted() > 18 else str(int(found.value))

    def ruined(self, cause: str) -> HaolineError:
        return HaolineError(f"{self.path}: {cause}, as a spreadsheet does on saving. Use the tool's original file.")

    def number(self, cell: str, is_whole: bool = False) -> Decimal | None:
        """Without its unit. None for N/A and the like."""
        found = self._parsed(cell, is_whole)
        if found and found.has_exponent and is_whole:
            raise self.ruined(f"its timestamps were rounded to scientific notation ({cell.strip()})")
        return found.value if found else None

    def _parsed(self, cell: str, is_whole: bool) -> numbers.Number | None:
        try:
            return numbers.parse(cell, self.decimal_mark, is_whole)
        except numbers.AmbiguousNumberError as error:
            raise HaolineError(f"{self.path}: {error}") from None


def _lower(cells: Sequence[str]) -> list[str]:
    return [cell.lower() for cell in cells]


@contextlib.contextmanager
def opened(path: Path, is_header: Callable[[list[str]], bool], given: Sequence[str] = ()) -> Iterator[Sheet | None]:
    """None if no line near the top is a header. `given` stands in for one."""
    with source.text(path) as stream:
        table = delimited.read(source.lines(stream), lambda cells: is_header(_lower(cells)), given)
        if table is None:
            yield None
            return
        header = _lower(table.header)
        rows = (row for row in table.rows if not _is_extra(row, header))
        yield Sheet(path, header, rows, table.decimal_mark, table.is_quoted and table.delimiter == ",")


def _is_extra(row: list[str], header: list[str]) -> bool:
    """People add a total, and a restarted log may repeat a header that --columns spells another way."""
    first = row[0].strip().lower()
    if first not in ("total", "sum", "grand total"):
        return first == header[0] == "timestamp"
    # A kernel may be called sum too, but then it stands under the names, with every figure given.
    given = sum(bool(cell.strip()) for cell in row)
    return not ("name" in header[0] and row[0].islower() and given == len(header))
