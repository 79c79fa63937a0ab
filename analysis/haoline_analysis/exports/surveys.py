"""A survey of weights as text and JSON."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any

from haoline_analysis.base import text
from haoline_analysis.exports.document import SCHEMA_VERSION, Json
from haoline_analysis.exports.outline import Facts
from haoline_analysis.weights.survey import Entry, Survey

SCHEMES = {
    "fp16": "fp16",
    "bf16": "bf16",
    "fp8": "fp8",
    "int8": "int8",
    "int8_channel": "int8/ch",
    "int4_channel": "int4/ch",
}
_LEVELS = " ▁▂▃▄▅▆▇█"


def db(value: float | None) -> str:
    return (
        "-" if value is None else "exact" if value == math.inf else "overflow" if value == -math.inf else f"{value:.1f}"
    )


def histogram(entry: Entry, width: int = 32) -> str:
    counts, group = entry.statistics.histogram, math.ceil(len(entry.statistics.histogram) / width)
    merged = [sum(counts[at : at + group]) for at in range(0, len(counts), group)]
    return "".join(_LEVELS[math.ceil(8 * count / (max(merged) or 1))] for count in merged)


def span(entry: Entry) -> str:
    found = entry.statistics
    return text.UNKNOWN if found.minimum is None else f"{found.minimum:.3g} to {found.maximum:.3g}"


def flags(entry: Entry) -> str:
    found = entry.statistics
    counts = {
        "NaN": found.nan,
        "Inf": found.inf,
        "beyond fp16": found.beyond_fp16,
        "outlier channel" + "s" * (len(found.outlier_channels) > 1): len(found.outlier_channels),
    }
    words = [f"{number:,} {word}" for word, number in counts.items() if number]
    return ", ".join(
        words + [f"{found.sparsity:.0%} zeros"] * (found.sparsity >= 0.05) + ["2:4"] * (found.two_of_four == 1)
    )


def facts(survey: Survey) -> Facts:
    stats = [entry.statistics for entry in survey.entries]
    elements, sizes = sum(found.elements for found in stats), survey.storage()
    rows = [
        (
            "Read",
            f"{text.plural(len(stats), 'tensor')}, {text.parameters(elements)} values"
            + f"; {survey.unread} could not be read" * bool(survey.unread),
        ),
        ("NaN, Inf", f"{sum(found.nan for found in stats):,}, {sum(found.inf for found in stats):,}"),
        ("Beyond fp16", f"{sum(found.beyond_fp16 for found in stats):,}"),
        (
            "Zeros",
            f"{sum(found.sparsity * found.elements for found in stats) / elements:.1%}; "
            f"{sum(f.two_of_four == 1 for f in stats)} tensors are 2:4",
        ),
    ]
    if survey.prune:
        stored = ", ".join(
            f"{name} {text.size(size)} ({size / sizes['dense'] - 1:+.0%})" for name, size in sizes.items()
        )
        worst = min((found.pruned_snr for found in stats if found.pruned_snr is not None), default=None)
        rows.append(
            (
                f"Pruned {survey.prune:.0%}",
                f"{stored}, indices included; worst SNR {db(worst)} dB. Only 2:4 patterns run faster.",
            )
        )
    return rows


def finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return db(value) if isinstance(value, float) and math.isinf(value) else None if value != value else value


def to_document(survey: Survey) -> Json:
    tensors = [
        {
            "name": e.name,
            "layer": e.layer,
            "dtype": e.weight.dtype,
            "shape": list(e.weight.shape),
            **finite(asdict(e.statistics)),
        }
        for e in survey.entries
    ]
    pruning = {"share": survey.prune, "bytes": survey.storage()} if survey.prune else None
    return {
        "schema_version": SCHEMA_VERSION,
        "ranked_by": survey.scheme,
        "unread": survey.unread,
        "pruning": pruning,
        "tensors": tensors,
    }


LEGEND = "Weight SNR in dB: higher is better, and /ch has a scale for each channel. Keep the worst in float first."


def table(survey: Survey, most: int) -> tuple[list[str], list[list[str]]]:
    schemes = dict(SCHEMES) | {survey.scheme: survey.scheme.replace("_channel", "/ch")}
    rows = [
        [e.layer[-34:], span(e), *(db(e.snr(scheme)) for scheme in schemes), flags(e)] for e in survey.entries[:most]
    ]
    return ["Layer", "Range", *schemes.values(), "Notes"], rows
