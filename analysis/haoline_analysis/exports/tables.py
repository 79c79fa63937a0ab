"""CSV that a spreadsheet opens as data, never as formulas."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from haoline_analysis.base import text
from haoline_analysis.compare.delta import SUMMED
from haoline_analysis.exports.verdicts import in_a_cell

if TYPE_CHECKING:
    from haoline_analysis.compare.comparison import Comparison
    from haoline_analysis.exports.document import Json
    from haoline_analysis.gates import Verdict

_COLUMNS = (
    "key",
    "name",
    "op",
    "kind",
    "block",
    "dtype",
    "precision",
    "parameters",
    "macs",
    "flops",
    "weight_bytes",
    "activation_bytes",
    "latency_ms",
    "measured_ms",
)


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    cleaned = text.clean(value)
    return f"'{cleaned}" if cleaned.lstrip().startswith(("=", "+", "-", "@")) else cleaned


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Write rows as CSV. An unknown figure is an empty cell."""
    stream = io.StringIO()
    # With every text quoted, a semicolon inside a name cannot start a cell either.
    csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(
        [header, *(map(_cell, row) for row in rows)]
    )
    return stream.getvalue()


def _with_gates(header: Sequence[str], rows: Iterable[Sequence[Any]], verdicts: Sequence[Verdict]) -> str:
    """The gates are of the whole model, so only the first row has them."""
    if not verdicts:
        return to_csv(header, rows)
    first, *rest = list(rows) or [[None for _ in header]]
    return to_csv([*header, "gates"], [[*first, in_a_cell(verdicts)], *([*row, None] for row in rest)])


def of_report(document: Json, verdicts: Sequence[Verdict] = ()) -> str:
    def shape(node: Json) -> str:
        return " ".join(text.shape(dims).replace("×", "x") for dims in node["shapes"]["outputs"])

    def row(node: Json) -> list[Any]:
        tensors = [" | ".join(node.get(side, ())) for side in ("inputs", "outputs")]
        return [*map(node.get, _COLUMNS), shape(node), *tensors]

    return _with_gates([*_COLUMNS, "output_shape", "inputs", "outputs"], map(row, document["nodes"]), verdicts)


def of_comparison(comparison: Comparison, verdicts: Sequence[Verdict] = ()) -> str:
    sides = [f"{figure}_{side}" for figure in SUMMED for side in ("before", "after")]
    rows = (
        [
            variant.name,
            row.name,
            row.op,
            row.status,
            *row.precision,
            *(side.get(figure) for figure in SUMMED for side in (row.before, row.after)),
        ]
        for variant, delta in zip(comparison.variants[1:], comparison.deltas, strict=True)
        for row in delta.root.leaves()
    )
    header = ["variant", "name", "op", "status", "precision_before", "precision_after", *sides]
    return _with_gates(header, rows, verdicts)
