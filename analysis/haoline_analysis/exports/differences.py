"""What changed between two traces, as JSON and as sections of text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from haoline_analysis.base import text
from haoline_analysis.exports.diagnoses import MOST_JSON_ROWS, tidy, to_document
from haoline_analysis.exports.document import Json
from haoline_analysis.exports.sections import Section
from haoline_analysis.traces.difference import Change, Difference
from haoline_analysis.traces.families import short_name


def difference_document(found: Difference) -> Json:
    def changes(rows: Sequence[Change]) -> list[Json]:
        return [asdict(change) | {"delta_ms": change.delta_ms} for change in rows[:MOST_JSON_ROWS]]

    figures = {
        "per_inference": found.per_inference,
        "latency": found.latency and asdict(found.latency),
        "families": changes(found.families),
        "kernels": changes(found.kernels),
    }
    return {"baseline": to_document(found.before), "diff": tidy(figures)}


def difference_sections(found: Difference, most: int = 10) -> list[Section]:
    def row(change: Change) -> list[str]:
        (old, new), sign = change.time_ms, "+" if change.delta_ms >= 0 else "-"
        ratio = (
            "new" if not change.calls[0] else "gone" if not change.calls[1] else f"{new / old - 1:+.0%}" if old else ""
        )
        calls = " → ".join(f"{round(count, 1):,.10g}" for count in change.calls)
        return [
            short_name(change.name),
            calls,
            *map(text.duration, (old, new)),
            sign + text.duration(abs(change.delta_ms)),
            ratio,
        ]

    sides, facts = (found.before, found.after), []
    facts += [("A", text.clean(found.before.path.name)), ("B", text.clean(found.after.path.name))]
    facts.append(("Bottleneck", " → ".join(side.bottleneck for side in sides)))
    if all(side.devices for side in sides):
        facts.append(("Busy", " → ".join(", ".join(text.percent(d.busy) for d in side.devices[:8]) for side in sides)))
    if change := found.latency:
        test = "too few inferences for a test"
        if change.interval:
            test = (
                f"95% interval {change.interval[0] - 1:+.1%} to {change.interval[1] - 1:+.1%}, p = {change.p_value:.2g}"
            )
        times = " → ".join(text.duration(side.latency_ms[50]) for side in sides)
        facts.append(("Latency", f"{times}, {change.ratio - 1:+.1%} ({test})"))
    if found.before.unit != found.after.unit:
        facts.append(("Caution", f"A times {found.before.unit}s and B times {found.after.unit}s."))
    if found.before.shapes and found.after.shapes and found.before.shapes != found.after.shapes:
        facts.append(("Caution", "The tensor sizes differ, so the two did not do the same work."))
    basis = "per inference" if found.per_inference else "over each whole trace, which may hold different work"
    figures = ["Calls", "A", "B", "Change", "%"]
    return [
        Section("A/B", facts=facts),
        Section("By family", basis, header=["Family", *figures], rows=list(map(row, found.families))),
        Section(
            f"By {found.after.unit}",
            "largest change first",
            header=["Name", *figures],
            rows=list(map(row, found.kernels[:most])),
        ),
    ]
