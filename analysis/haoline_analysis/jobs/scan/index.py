"""The index of a scan: its rows, sorting and filtering them, and its page."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from urllib.parse import quote

from haoline_analysis.base import figures, text
from haoline_analysis.base.errors import HaolineError, nearest
from haoline_analysis.base.figures import Figure
from haoline_analysis.base.quantities import UNITS, split_comparison
from haoline_analysis.exports.tables import to_csv

Entry = dict[str, Any]

COLUMNS = figures.select("parameters", "flops", "weight_bytes", "memory_bytes", "latency_ms", "risks")
HEADER = ["Model", "Format", *(figure.column for figure in COLUMNS)]

_NOT_REACHED = "Not scanned: the scan was interrupted, or is still running"
_FOR_SCRIPT = [{"words": [each.word, each.column.lower()], "units": UNITS[each.unit][0]} for each in COLUMNS]
_SCRIPT = (
    f"const figures = {json.dumps(_FOR_SCRIPT)};"
    + """
const table = document.getElementById("index"), rows = [...table.rows].slice(1), names = [...table.rows[0].cells];
names.forEach((name, column) => name.onclick = () => {
  const sign = name.dataset.sign = name.dataset.sign == -1 ? 1 : -1;
  const key = row => row.cells[column]?.dataset.value ?? "";
  rows.sort((a, b) => column < 2 ? -sign * key(a).localeCompare(key(b))
    : (key(a) === "") - (key(b) === "") || sign * (key(a) - key(b)));
  table.tBodies[0].append(...rows);
});
document.getElementById("filter").oninput = event => {
  const query = event.target.value.toLowerCase().trim(), rule = query.match(/^(\\w+) *([<>]) *([\\d.]+) *(\\w*)$/);
  const found = rule ? figures.findIndex(figure => figure.words.some(word => word.startsWith(rule[1]))) : -1;
  for (const row of rows) {
    const value = parseFloat(row.cells[found + 2]?.dataset.value), limit = rule?.[3] * figures[found]?.units[rule[4]];
    row.hidden = !(found >= 0 ? (rule[2] == ">" ? value > limit : value < limit)
      : row.textContent.toLowerCase().includes(query));
  }
};
"""
)


def figure_named(name: str) -> Figure:
    figure = figures.named(name, COLUMNS)
    if figure is None:
        words = [each.word for each in COLUMNS]
        guess = nearest(name.strip().lower(), words) or ", ".join(words)
        raise HaolineError(f"There is no metric named {name}. Did you mean {guess}?")
    return figure


def condition(written: str) -> Callable[[Entry], bool]:
    """Make a test of a row from a rule such as parameters>10M. An unknown figure meets no condition."""
    name, symbol, amount = split_comparison(written)
    figure = figure_named(name)
    limit = figure.limit(symbol, amount)
    return lambda row: row.get(figure.key) is not None and limit.holds(row[figure.key])


def ordered(rows: Iterable[Entry], by: Figure | None = None) -> list[Entry]:
    """Sort rows by a figure, largest first and unknowns last, or else by path."""
    by_path = sorted(rows, key=lambda row: row["path"])
    if by is None:
        return by_path
    return sorted(by_path, key=lambda row: (row.get(by.key) is None, -(row.get(by.key) or 0)))


def _problem(row: Entry) -> str | None:
    """Why a row shows no figures. Those of a row that was not reached are an earlier scan's."""
    return _NOT_REACHED if row.get("pending") else row.get("error")


def to_table(rows: Sequence[Entry]) -> str:
    """Write the index as CSV."""
    columns = ["path", "format", *(figure.key for figure in COLUMNS), "sha256", "changed", "error"]
    shown = ({"path": row["path"], "error": _NOT_REACHED} if row.get("pending") else row for row in rows)
    return to_csv(columns, ([row.get(column) for column in columns] for row in shown))


def cells(row: Entry) -> list[str]:
    """Show a row, with a cell for each title of HEADER."""
    path = text.clean(row["path"])
    if _problem(row):
        return [path, "pending" if row.get("pending") else "error", *("" for _ in COLUMNS)]
    partial = row.get("partial", ())
    shown = (text.at_least(each.show(row.get(each.key)), each.key not in partial, "≥") for each in COLUMNS)
    return [path, row["format"], *shown]


def to_html(folder: str, rows: Sequence[Entry]) -> str:
    """Make the index page, which sorts and filters in the browser."""
    from haoline_analysis.exports.html import Markup, page, tag

    def line(row: Entry) -> str:
        path, kind, *shown = cells(row)
        problem = _problem(row)
        name = [path if problem else tag("a", path, href=quote(f"{row['report']}.html"))]
        if row.get("changed"):
            name.append(tag("b", " content changed", class_="warning"))
        first = [tag("td", *name, data_value=path), tag("td", kind, data_value=kind)]
        if problem:
            return tag("tr", *first, tag("td", problem, colspan=str(len(COLUMNS)), class_="high"))
        values = ["" if row[each.key] is None else str(row[each.key]) for each in COLUMNS]
        rest = (tag("td", cell, data_value=value) for cell, value in zip(shown, values, strict=True))
        return tag("tr", *first, *rest)

    search = Markup('<input id="filter" aria-label="Filter" placeholder="A name, or a rule such as params>10M">')
    table = tag("table", tag("tr", *(tag("th", name) for name in HEADER)), *map(line, rows), id="index")
    counted = text.plural(len(rows), "model")
    if pending := sum(bool(row.get("pending")) for row in rows):
        counted = f"Incomplete: the scan was interrupted, or is still running, with {pending:,} of {counted} to go"
    return page(
        folder,
        f"{counted}. Memory and latency are estimates. Click a heading to sort.",
        search,
        table,
        script=_SCRIPT,
    )
