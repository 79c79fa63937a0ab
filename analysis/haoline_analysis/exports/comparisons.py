"""A Comparison as a document and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from haoline_analysis.base import figures, text
from haoline_analysis.base.figures import FIGURES, Figure
from haoline_analysis.compare.comparison import Comparison
from haoline_analysis.compare.delta import DIFFERENT, DeltaRow, Figures, Status
from haoline_analysis.exports.agreements import Item, run_items
from haoline_analysis.exports.document import SCHEMA_VERSION, Json, rounded
from haoline_analysis.exports.sections import Document, Section, TreeRow, TreeTable, left_out, sentences
from haoline_analysis.exports.surveys import finite

if TYPE_CHECKING:
    from haoline_analysis.exports.charts import Chart

MARKS = {Status.SAME: " ", Status.CHANGED: "~", Status.ADDED: "+", Status.REMOVED: "-", Status.FUSED: ">"}
LAYER_FIGURES = figures.select("weight_bytes", "macs", "activation_bytes", "time_ms")
_TOTALS = figures.select("parameters", "macs", "weight_bytes", "peak_activation_bytes", "memory_bytes")
_LEGEND = "~ changed, + added, - removed, > fused"
_MOST_MAIN_ROWS = 30
_MOST_CHILDREN = 300


def _signed(change: float | None, figure: Figure) -> str:
    if change is None:
        return text.UNKNOWN
    if abs(change) < 1e-9:
        return "·"
    sign = "-" if change < 0 else "+"
    return sign + figure.show(abs(change))


def precision(row: DeltaRow) -> str:
    before, after = row.precision
    if before and after and before != after:
        return f"{before}→{after}"
    return before or after or ""


def layer_header(is_measured: bool) -> list[str]:
    """Give the titles of `layer_cells`."""
    return ["Precision", *(figure.column for figure in LAYER_FIGURES[:-1]), figures.time_column(is_measured)]


def layer_cells(row: DeltaRow) -> list[str]:
    """Show a row's precision, and the change in each of LAYER_FIGURES."""
    return [precision(row), *(_signed(row.change(figure.key), figure) for figure in LAYER_FIGURES)]


def _tree_row(row: DeltaRow, depth: int, is_open: bool = False) -> TreeRow:
    return TreeRow(
        row.name, depth, row.op, layer_cells(row), mark=MARKS[row.status], status=row.status, is_open=is_open
    )


def _changed(row: DeltaRow, depth: int, deepest: int) -> Iterator[tuple[DeltaRow, int]]:
    """Of a stack, only the first repeat that changed."""
    children = [child for child in row.children if child.status is not Status.SAME and not child.is_plumbing]
    for child in children[:1] if row.is_stack else children:
        yield child, depth
        if depth < deepest:
            yield from _changed(child, depth + 1, deepest)


def _main_rows(root: DeltaRow) -> list[TreeRow]:
    """What changed, as deep as there is room for."""
    for deepest in reversed(range(6)):
        found = list(_changed(root, 0, deepest))
        if len(found) <= _MOST_MAIN_ROWS:
            break
    rows = [_tree_row(row, depth) for row, depth in found[:_MOST_MAIN_ROWS]]
    if len(found) > len(rows):
        rows.append(left_out(len(found) - len(rows)))
    return rows


def _all_rows(row: DeltaRow, depth: int = 0) -> Iterator[TreeRow]:
    yield _tree_row(row, depth, is_open=depth == 0 and row.status is not Status.SAME)
    if row.is_plumbing:
        return
    for child in row.children[:_MOST_CHILDREN]:
        yield from _all_rows(child, depth + 1)
    if len(row.children) > _MOST_CHILDREN:
        yield left_out(len(row.children) - _MOST_CHILDREN, depth + 1)


def _against_first(values: Sequence[float | None], figure: Figure) -> Iterator[str]:
    base = values[0]
    for value in values:
        change = value / base - 1 if base and value is not None else 0
        yield f"{figure.show(value)} ({change:+.1%})" if abs(change) >= 5e-4 else figure.show(value)


def _on_the_front(comparison: Comparison, position: int) -> str:
    if comparison.drops[position] is None or comparison.latencies[position] is None:
        return text.UNKNOWN
    return "yes" if position in comparison.pareto else "no"


def overview(comparison: Comparison) -> list[list[str]]:
    """Give a row for each headline figure: its title, and then a cell for each variant."""
    snapshots = [variant.snapshot for variant in comparison.variants]
    positions = range(len(snapshots))
    rows = [["Precision", *(snapshot.precision for snapshot in snapshots)]]
    for figure in _TOTALS:
        rows.append([figure.title, *_against_first([each.figure(figure.key) for each in snapshots], figure)])
    rows.append([f"Latency, {comparison.latency_source}", *_against_first(comparison.latencies, FIGURES["latency_ms"])])
    if comparison.accuracy_metric:
        scores = (text.UNKNOWN if value is None else f"{value:.4g}" for value in comparison.accuracies)
        rows.append([comparison.accuracy_metric, *scores])
        rows.append(["On the Pareto front", *(_on_the_front(comparison, n) for n in positions)])
    new = ([risk.id for risk in comparison.new_risks(n)] for n in positions[1:])
    rows.append(["New risks", "", *(text.listing(ids, 2) or "none" for ids in new)])
    return rows


def _scenario_line(comparison: Comparison) -> str:
    scenario = comparison.variants[0].snapshot.scenario
    parts = [scenario["hardware"], scenario["runtime"]]
    if scenario["batch_size"]:
        parts.append(f"batch {scenario['batch_size']}")
    if scenario["sequence"]:
        parts.append(f"sequence {scenario['sequence']}")
    if scenario["resolution"]:
        parts.append(text.shape(scenario["resolution"]))
    return " · ".join(parts)


def _variant(comparison: Comparison, position: int) -> Section:
    delta = comparison.deltas[position - 1]
    lines = list(delta.sentences())
    lines += [f"New risk, {risk.severity}: {risk.title}." for risk in comparison.new_risks(position)]
    items: list[Item] = [(line, ()) for line in lines]
    if comparison.agreements:
        items += run_items(comparison.agreements[position - 1])
    header = ["Layer", *layer_header(delta.is_measured)]
    tree = TreeTable(header, _main_rows(delta.root), lambda: _all_rows(delta.root), text_columns=2)
    return Section(comparison.variants[position].name, _LEGEND, items=items, tree=tree)


def describe(comparison: Comparison, charts: Sequence[Chart] = ()) -> Document:
    """Build the document that `compare` prints and saves."""
    baseline, *others = (variant.name for variant in comparison.variants)
    sections = [
        Section("", header=["", f"{baseline} (baseline)", *others], rows=overview(comparison), wraps=True),
        sentences("Advice", [*comparison.notes, *comparison.advice()]),
        *(_variant(comparison, position) for position in range(1, len(comparison.variants))),
        Section("Charts", charts=charts, files_only=True),
    ]
    return Document("Comparison", sections, _scenario_line(comparison))


def _side(values: Figures) -> Json | None:
    return {**values, "time_ms": rounded(values["time_ms"])} if values else None


def _row(row: DeltaRow) -> Json:
    common = {"name": row.name, "status": row.status, "before": _side(row.before), "after": _side(row.after)}
    if row.op:
        return {**common, "op": row.op, "precision": list(row.precision)}
    return {**common, "children": [_row(child) for child in row.children]}


def to_document(comparison: Comparison) -> Json:
    """Give what `compare --json` prints."""
    variants = comparison.variants
    best = comparison.recommended
    runs = comparison.agreements
    return {
        "schema_version": SCHEMA_VERSION,
        "baseline": variants[0].name,
        "latency_source": comparison.timing.source,
        "latency_percentile": comparison.timing.percentile,
        "accuracy_metric": comparison.accuracy_metric,
        "variants": [
            {
                "name": variant.name,
                "precision": variant.snapshot.precision,
                **variant.snapshot.published,
                "latency_ms": comparison.latencies[n],
                "accuracy": comparison.accuracies[n],
                "accuracy_drop": rounded(comparison.drops[n]),
                "metrics": {**variant.percentiles, **variant.metrics},
            }
            for n, variant in enumerate(variants)
        ],
        "changes": [
            {
                "variant": variants[n].name,
                "same_architecture": delta.same_architecture,
                "port_changes": [asdict(change) for change in delta.ports],
                "precision_changes": [asdict(shift) for shift in delta.shifts],
                "quantize_nodes_added": delta.quantize_nodes_added,
                **{status: dict(delta.counts[status]) for status in DIFFERENT},
                "new_risks": [risk.id for risk in comparison.new_risks(n)],
                "run": finite(asdict(runs[n - 1])) if runs else None,
                "tree": _row(delta.root),
            }
            for n, delta in enumerate(comparison.deltas, 1)
        ],
        "pareto_front": [variants[n].name for n in comparison.pareto],
        "recommended": None if best is None else variants[best].name,
        "advice": list(comparison.advice()),
        "notes": list(comparison.notes),
    }
