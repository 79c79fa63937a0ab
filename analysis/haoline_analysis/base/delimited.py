"""CSV as a tool wrote it, or as a spreadsheet saved it again."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from haoline_analysis.base import numbers
from haoline_analysis.base.errors import HaolineError

_DELIMITERS = ",;\t|"
_PREAMBLE_LINES = 50
_SAMPLE_ROWS = 200  # that are searched for the decimal mark
_LARGEST_CELL = 64 * 2**20
# A row may begin with a spreadsheet's error, such as #DIV/0!, or a header with a column named #. Neither is a comment.
_REMARK = re.compile(r'\s*"?(#(?![#,;\t|"]|[A-Z/0]+[!?]|N/A)|sep=|```)', re.IGNORECASE)


@dataclass
class Delimited:
    header: list[str]  # as written, without the empty columns that a spreadsheet may add
    rows: Iterator[list[str]]  # read as they are asked for; one may be shorter or longer than the header
    delimiter: str
    decimal_mark: str | None  # for numbers.parse
    is_quoted: bool  # a spreadsheet drops the quotes that a plain header does not need


def read(lines: Iterable[str], is_header: Callable[[list[str]], bool], given: Sequence[str] = ()) -> Delimited | None:
    """Find the table in these lines. Gives None if none near the top `is_header`. `given` stands in for a header.

    The separator is the one that splits the header into most cells. Title rows, comments, empty rows, empty columns
    on the left and repeats of the header are left out.
    """
    content = (line.replace("\0", "") for line in lines if not _REMARK.match(line))
    for line in itertools.islice(content, _PREAMBLE_LINES):
        delimiter = _delimiter(line)
        header = _cells(line, delimiter)
        if any(header) and is_header(header):
            margin = next(n for n, cell in enumerate(header) if cell)
            return _table(header, content, delimiter, margin, line.startswith('"'))
        if given and any(header):
            return _table(_trimmed(given), itertools.chain([line], content), delimiter, 0, False)
    return None


def _table(header: list[str], lines: Iterable[str], delimiter: str, margin: int, is_quoted: bool) -> Delimited:
    rows = (row for row in _split(lines, delimiter) if any(map(str.strip, row)) and not _repeats(row, header))
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    mark = numbers.decimal_mark(cell for row in sample for cell in row if not cell.isdecimal())
    if any(cell.strip() for row in sample for cell in row[:margin]):
        margin = 0  # a column with no name, such as a data frame's index
    body = (row[margin:] for row in itertools.chain(sample, rows))
    return Delimited(header[margin:], body, delimiter, mark, is_quoted)


def _split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    csv.field_size_limit(_LARGEST_CELL)
    try:
        yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise HaolineError(f"it is not valid CSV ({error}). Save it again.") from None


def _delimiter(line: str) -> str:
    return max(_DELIMITERS, key=lambda delimiter: len(_cells(line, delimiter)))


def _cells(line: str, delimiter: str) -> list[str]:
    return _trimmed(next(_split([line], delimiter), []))


def _trimmed(row: Sequence[str]) -> list[str]:
    cells = [" ".join(cell.split()) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _repeats(row: list[str], header: list[str]) -> bool:
    """A log that was restarted repeats its header."""
    return row[0].strip() == header[0] and _trimmed(row) == header
