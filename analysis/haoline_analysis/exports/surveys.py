"""A survey of weights as a document and as JSON."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any

from haoline_analysis.base import text
from haoline_analysis.exports.document import SCHEMA_VERSION, Json
from haoline_analysis.exports.outline import Facts
from haoline_analysis.exports.sections import Document, Section
from haoline_analysis.weights.survey import Entry, Survey

SCHEMES = {
    "fp16": "fp16",
    "bf16": "bf16",
    "fp8": "fp8",
    "int8": "int8",
    "int8_channel": "int8/ch",
    "int4_channel": "int4/ch",
}
_LEGEND = "Weight SNR in dB: higher is better, and /ch has a scale for each channel. Keep the worst in float first."
_LEVELS = " ▁▂▃▄▅▆▇█"


def db(value: float | None) -> str:
    """Show a signal-to-noise ratio, without its unit."""
    if value is None:
        return "-"
    if math.isinf(value):
        return "exact" if value > 0 else "overflow"
    return f"{value:.1f}"


def histogram(entry: Entry, width: int = 32) -> str:
    counts = entry.statistics.histogram
    group = math.ceil(len(counts) / width)
    merged = [sum(counts[at : at + group]) for at in range(0, len(counts), group)]
    return "".join(_LEVELS[math.ceil(8 * count / (max(merged) or 1))] for count in merged)


def span(entry: Entry) -> str:
    found = entry.statistics
    return text.UNKNOWN if found.minimum is None else f"{found.minimum:.3g} to {found.maximum:.3g}"


def flags(entry: Entry) -> str:
    """List what stands out in a tensor."""
    found = entry.statistics
    counts = {"NaN": found.nan, "Inf": found.inf, "beyond fp16": found.beyond_fp16}
    words = [f"{number:,} {word}" for word, number in counts.items() if number]
    if found.outlier_channels:
        words.append(text.plural(len(found.outlier_channels), "outlier channel"))
    if found.sparsity >= 0.05:
        words.append(f"{found.sparsity:.0%} zeros")
    if found.two_of_four == 1:
        words.append("2:4")
    return ", ".join(words)


def facts(survey: Survey) -> Facts:
    """Sum up all the tensors that were read."""
    stats = [entry.statistics for entry in survey.entries]
    elements = sum(found.elements for found in stats)
    read = f"{text.plural(len(stats), 'tensor')}, {text.parameters(elements)} values"
    if survey.unread:
        read += f"; {survey.unread} could not be read"
    zeros = sum(found.sparsity * found.elements for found in stats) / elements
    rows = [
        ("Read", read),
        ("NaN, Inf", f"{sum(found.nan for found in stats):,}, {sum(found.inf for found in stats):,}"),
        ("Beyond fp16", f"{sum(found.beyond_fp16 for found in stats):,}"),
        ("Zeros", f"{zeros:.1%}; {sum(found.two_of_four == 1 for found in stats)} tensors are 2:4"),
    ]
    if survey.prune:
        sizes = survey.storage()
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
    """Replace infinities with words and NaN with None, since JSON has neither."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    if not isinstance(value, float) or math.isfinite(value):
        return value
    return None if math.isnan(value) else db(value)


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


def describe(survey: Survey, most: int) -> Document:
    """Build the document that `weights` prints and saves, with the `most` worst tensors."""
    schemes = SCHEMES | {survey.scheme: survey.scheme.replace("_channel", "/ch")}
    rows = [
        [entry.layer, span(entry), *(db(entry.snr(scheme)) for scheme in schemes), flags(entry)]
        for entry in survey.entries[:most]
    ]
    worst = Section(
        f"Worst first, by {survey.scheme}",
        header=["Layer", "Range", *schemes.values(), "Notes"],
        rows=rows,
        text_columns=2,
        ends_in_text=True,
        paragraphs=[_LEGEND],
    )
    return Document("Weights", [Section("", facts=facts(survey)), worst])
