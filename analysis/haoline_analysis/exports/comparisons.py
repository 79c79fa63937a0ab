"""A Comparison as text, JSON and Markdown."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict

from haoline_analysis.base import text
from haoline_analysis.compare.comparison import Comparison
from haoline_analysis.compare.delta import ADDED, CHANGED, FUSED, REMOVED, SAME, Row
from haoline_analysis.exports import markdown
from haoline_analysis.exports.document import SCHEMA_VERSION, Json, rounded
from haoline_analysis.exports.surveys import db, finite

MARKS = {SAME: " ", CHANGED: "~", ADDED: "+", REMOVED: "-", FUSED: ">"}
LAYER_COLUMNS: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "weight_bytes": ("Weights", text.size),
    "macs": ("MACs", text.count),
    "activation_bytes": ("Output", text.size),
    "time_ms": ("Time", text.duration),
}
LAYER_HEADER = ["Layer", "Precision", *(title for title, _ in LAYER_COLUMNS.values())]


def signed(change: float | None, shown: Callable[[float | None], str]) -> str:
    return text.UNKNOWN if change is None else "·" if abs(change) < 1e-9 else "+-"[change < 0] + shown(abs(change))


def precision(row: Row) -> str:
    before, after = row.precision
    return f"{before}→{after}" if before and after and before != after else before or after or ""


def layer_cells(row: Row) -> list[str]:
    return [precision(row), *(signed(row.change(name), shown) for name, (_, shown) in LAYER_COLUMNS.items())]


def changed_rows(row: Row, depth: int = 0, deepest: int = 3) -> Iterator[tuple[Row, int]]:
    """Of a stack, only the first repeat that changed."""
    children = [child for child in row.children if child.status != SAME and not child.is_plumbing]
    for child in children[: 1 if " ×" in row.name else None]:
        yield child, depth
        yield from changed_rows(child, depth + 1, deepest) if depth < deepest else ()


def layer_table(root: Row, most: int = 30) -> list[list[str]]:
    rows = next(
        (found for deepest in (5, 4, 3, 2, 1) if len(found := list(changed_rows(root, 0, deepest))) <= most), None
    )
    rows = list(changed_rows(root, 0, 0)) if rows is None else rows
    table = [[f"{MARKS[row.status]} {'· ' * depth}{row.name}", *layer_cells(row)] for row, depth in rows[:most]]
    return table + [[f"and {len(rows) - most} more", *[""] * (len(LAYER_HEADER) - 1)]] * (len(rows) > most)


def overview(comparison: Comparison) -> tuple[list[str], list[list[str]]]:
    variants = comparison.variants

    def line(label: str, values: Sequence[float | None], shown: Callable[[float | None], str]) -> list[str]:
        base = values[0]
        return [
            label,
            *(
                shown(v)
                + (f" ({v / base - 1:+.1%})" if n and base and v is not None and abs(v / base - 1) >= 5e-4 else "")
                for n, v in enumerate(values)
            ),
        ]

    figures = [
        ("Parameters", "parameters", text.parameters),
        ("MACs", "macs", text.count),
        ("Weights", "weight_bytes", text.size),
    ]
    figures += [
        ("Peak activations", "peak_activation_bytes", text.size),
        ("Memory, estimated", "memory_bytes", text.size),
    ]
    rows = [["Precision", *(variant.precision for variant in variants)]]
    rows += [line(label, [variant.figure(name) for variant in variants], shown) for label, name, shown in figures]
    rows.append(line(f"Latency, {comparison.latency_source}", comparison.latencies, text.duration))
    if comparison.accuracy_metric:
        rows.append(
            [comparison.accuracy_metric, *(text.UNKNOWN if v is None else f"{v:.4g}" for v in comparison.accuracies)]
        )
        is_known = [None not in point for point in zip(comparison.drops, comparison.latencies, strict=True)]
        front = [
            "yes" if n in comparison.pareto else "no" if known else text.UNKNOWN for n, known in enumerate(is_known)
        ]
        rows.append(["On the Pareto front", *front])
    rows.append(
        [
            "New risks",
            "",
            *(text.listing([r["id"] for r in comparison.new_risks(n)], 2) or "none" for n in range(1, len(variants))),
        ]
    )
    return ["", f"{variants[0].name} (baseline)", *(variant.name for variant in variants[1:])], rows


def run_sentences(run: Json) -> Iterator[str]:
    for number, output in enumerate(run["outputs"][:4]):
        parts = [
            f"SNR {db(output['snr_db'])}{' dB' * db(output['snr_db'])[-1].isdecimal()}"
            if output["snr_db"] is not None
            else "not comparable"
        ]
        names = {
            "top1_agreement": "top-1 agreement {:.1%}",
            "top5_overlap": "top-5 overlap {:.1%}",
            "spearman": "Spearman {:.4f}",
        }
        parts += [form.format(output[key]) for key, form in names.items() if output[key] is not None]
        yield f"Output {number}, on {run['inputs']}: {', '.join(parts)}."
    if first := run["first_divergence"]:
        yield f"They first diverge, below 30 dB, at {text.clean(first['layer'])} ({db(first['snr_db'])} dB)."
    else:
        yield f"None of the {run['layers_compared']} layers that both name falls below 30 dB."
    yield "Agreement with the baseline is not accuracy: evaluate on your own data."


def findings(comparison: Comparison, position: int, runs: Sequence[Json]) -> list[str]:
    return [*comparison.deltas[position - 1].sentences(), *(run_sentences(runs[position - 1]) if runs else ())]


def scenario_line(comparison: Comparison) -> str:
    scenario = comparison.variants[0].document["scenario"]
    sizes = [f"{key.removesuffix('_size')} {scenario[key]}" for key in ("batch_size", "sequence") if scenario[key]]
    return " · ".join(
        [
            scenario["hardware"],
            scenario["runtime"],
            *sizes,
            *([text.shape(scenario["resolution"])] if scenario["resolution"] else []),
        ]
    )


def _row(row: Row) -> Json:
    sides = {
        side: {name: value if name != "time_ms" else rounded(value) for name, value in getattr(row, side).items()}
        or None
        for side in ("before", "after")
    }
    own = (
        {"op": row.op, "precision": list(row.precision)}
        if row.op
        else {"children": [_row(child) for child in row.children]}
    )
    return {"name": row.name, "status": row.status, **sides, **own}


def to_document(comparison: Comparison, runs: Sequence[Json] = ()) -> Json:
    variants, best = comparison.variants, comparison.recommended
    return {
        "schema_version": SCHEMA_VERSION,
        "baseline": variants[0].name,
        "latency_source": comparison.latency_source,
        "accuracy_metric": comparison.accuracy_metric,
        "variants": [
            {
                "name": variant.name,
                "precision": variant.precision,
                **{key: variant.document[key] for key in ("scenario", "totals", "estimate")},
                "latency_ms": comparison.latencies[n],
                "accuracy": comparison.accuracies[n],
                "accuracy_drop": rounded(comparison.drops[n]),
                "metrics": dict(variant.metrics),
            }
            for n, variant in enumerate(variants)
        ],
        "changes": [
            {
                "variant": variants[n].name,
                "same_architecture": delta.same_architecture,
                "precision_changes": [asdict(shift) for shift in delta.shifts],
                "quantize_nodes_added": delta.quantize_nodes_added,
                **{status: dict(delta.counts[status]) for status in (ADDED, REMOVED, FUSED, CHANGED)},
                "new_risks": [risk["id"] for risk in comparison.new_risks(n)],
                "run": finite(dict(runs[n - 1])) if runs else None,
                "tree": _row(delta.root),
            }
            for n, delta in enumerate(comparison.deltas, 1)
        ],
        "pareto_front": [variants[n].name for n in comparison.pareto],
        "recommended": None if best is None else variants[best].name,
        "advice": list(comparison.advice()),
        "notes": list(comparison.notes),
    }


def to_markdown(comparison: Comparison, runs: Sequence[Json] = ()) -> str:
    def bullets(sentences: Sequence[str]) -> str:
        return "\n".join(f"- {markdown.escape(sentence)}" for sentence in sentences)

    header, rows = overview(comparison)
    parts = [
        "# Comparison",
        markdown.escape(scenario_line(comparison)),
        markdown.table(list(map(markdown.escape, header)), rows),
    ]
    parts.append(bullets([*comparison.notes, *comparison.advice()]))
    for n, delta in enumerate(comparison.deltas, 1):
        layers = layer_table(delta.root)
        parts += [f"## {markdown.escape(comparison.variants[n].name)}", bullets(findings(comparison, n, runs))]
        parts += [markdown.table(LAYER_HEADER, layers, 2)] if layers else []
    return "\n\n".join(parts) + "\n"
