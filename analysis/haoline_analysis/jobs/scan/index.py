"""The index of a scan: its rows, sorting and filtering them, and its page."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any
from urllib.parse import quote

from haoline_analysis.base import text
from haoline_analysis.base.errors import HaolineError, nearest
from haoline_analysis.base.quantities import Comparison, parse_quantity, split_comparison

Entry = dict[str, Any]

# The name that a user types: its key in a row, its kind of unit, and how it is shown.
METRICS: dict[str, tuple[str, str, Callable[[float | None], str]]] = {
    "parameters": ("parameters", "count", text.parameters),
    "flops": ("flops", "count", text.count),
    "weights": ("weight_bytes", "bytes", text.size),
    "memory": ("memory_bytes", "bytes", text.size),
    "latency": ("latency_ms", "time", text.duration),
    "risks": ("risks", "count", text.count),
}
HEADER = ["Model", "Format", "Params", "FLOPs", "Weights", "Est. mem", "Est. time", "Risks"]

_SCRIPT = (
    f"const metrics = {['', '', *METRICS]};"
    + """
const table = document.getElementById("index"), rows = [...table.rows].slice(1), names = [...table.rows[0].cells];
const units = {k: 1e3, m: 1e6, g: 1e9, b: 1e9, t: 1e12, kb: 1e3, mb: 1e6, gb: 1e9,
  kib: 1024, mib: 2 ** 20, gib: 2 ** 30, s: 1e3, ms: 1, "": 1};
names.forEach((name, column) => name.onclick = () => {
  const sign = name.dataset.sign = name.dataset.sign == -1 ? 1 : -1;
  const key = row => row.cells[column]?.dataset.value ?? "";
  rows.sort((a, b) => column < 2 ? -sign * key(a).localeCompare(key(b))
    : (key(a) === "") - (key(b) === "") || sign * (key(a) - key(b)));
  table.tBodies[0].append(...rows);
});
document.getElementById("filter").oninput = event => {
  const query = event.target.value.toLowerCase().trim(), rule = query.match(/^(\\w+) *([<>]) *([\\d.]+) *(\\w*)$/);
  const column = rule ? metrics.findIndex(name => name.startsWith(rule[1].slice(0, 5))) : -1;
  for (const row of rows) {
    const value = parseFloat(row.cells[column]?.dataset.value), limit = rule && rule[3] * units[rule[4]];
    row.hidden = !(column > 1 ? (rule[2] == ">" ? value > limit : value < limit)
      : row.textContent.toLowerCase().includes(query));
  }
};
"""
)


def metric_named(name: str) -> str:
    plain = name.strip().lower().replace("params", "parameters")
    if plain not in METRICS:
        raise HaolineError(
            f"There is no metric named {name}. Did you mean {nearest(plain, METRICS) or ', '.join(METRICS)}?"
        )
    return plain


def condition(written: str) -> Callable[[Entry], bool]:
    """Such as parameters>10M. An unknown figure meets no condition."""
    name, symbol, limit = split_comparison(written)
    key, kind, _ = METRICS[metric_named(name)]
    comparison = Comparison(symbol, parse_quantity(limit, kind))
    return lambda row: row.get(key) is not None and comparison.holds(row[key])


def ordered(rows: Iterable[Entry], metric: str | None) -> list[Entry]:
    """Largest first, with unknowns last; by path when no metric is named."""
    key = METRICS[metric_named(metric)][0] if metric else ""
    return sorted(rows, key=lambda row: (bool(key) and row.get(key) is None, -(row.get(key) or 0), row["path"]))


def cells(row: Entry) -> list[str]:
    figures = [
        text.at_least(shown(row.get(key)), key not in row.get("partial", ()), "≥") for key, _, shown in METRICS.values()
    ]
    return [
        text.clean(row["path"]),
        row.get("format") or "error",
        *([""] * len(figures) if row.get("error") else figures),
    ]


def to_html(folder: str, rows: Sequence[Entry]) -> str:
    from haoline_analysis.exports.html import Markup, page, tag

    def line(row: Entry) -> str:
        path, kind, *figures = cells(row)
        name = path if row.get("error") else tag("a", path, href=quote(f"{row['report']}.html"))
        first = [
            tag("td", name, tag("b", " content changed" * bool(row.get("changed")), class_="warning"), data_value=path),
            tag("td", kind, data_value=kind),
        ]
        if row.get("error"):
            return tag("tr", *first, tag("td", row["error"], colspan="6", class_="high"))
        values = ["" if row[key] is None else str(row[key]) for key, _, _ in METRICS.values()]
        return tag(
            "tr", *first, *(tag("td", shown, data_value=value) for shown, value in zip(figures, values, strict=True))
        )

    search = Markup('<input id="filter" aria-label="Filter" placeholder="A name, or a rule such as params>10M">')
    table = tag("table", tag("tr", *(tag("th", name) for name in HEADER)), *map(line, rows), id="index")
    return page(
        folder,
        f"{text.plural(len(rows), 'model')}. Memory and latency are estimates. Click a heading to sort.",
        search,
        table,
        script=_SCRIPT,
    )
