"""The result of a conversion, as a document and as JSON."""

from __future__ import annotations

from collections.abc import Iterator

from haoline_analysis.base import text
from haoline_analysis.exports import fixes, outline
from haoline_analysis.exports.agreements import Item
from haoline_analysis.exports.document import SCHEMA_VERSION, Json
from haoline_analysis.exports.sections import Document, Section, sentences
from haoline_analysis.formats.convert.result import Conversion

_CHANNELS_LAST = [0, 2, 3, 1]


def _done(conversion: Conversion) -> Iterator[str]:
    yield f"Converted by {', then '.join(conversion.converters)}."
    for side, layouts in conversion.layouts.items():
        for name, order in layouts.items():
            moved = f"its axes in the order {', '.join(map(str, order))}"
            if list(order) == _CHANNELS_LAST:
                moved = "its channels last (NHWC)"
            yield f"{side.removesuffix('s').capitalize()} {text.clean(name)} now has {moved}."
    yield from conversion.remarks


def _check_items(conversion: Conversion) -> Iterator[Item]:
    yield from fixes.verification_items(conversion)
    if conversion.runtimes:
        ran = "The original ran in {}, and the new file in {}.".format(*conversion.runtimes)
        yield f"{ran} Agreement is not accuracy: evaluate on your own data.", ()


def _change(conversion: Conversion) -> Section:
    """Much of a change in latency is that of the runtime, which follows the format."""
    runtimes = dict.fromkeys(report.estimate.runtime for report in (conversion.before, conversion.after) if report)
    detail = f"estimates for runtime {', then '.join(runtimes)}" if conversion.after else ""
    return Section("Change", detail, header=["", "Before", "After", ""], rows=fixes.change_rows(conversion.changes))


def describe(conversion: Conversion) -> Document:
    """Build the document that `convert` prints and saves."""
    sections = [
        sentences("Done", list(_done(conversion))),
        Section("Check", items=list(_check_items(conversion))),
        _change(conversion),
    ]
    if conversion.after:
        sections.append(sentences("Findings", fixes.finding_lines(conversion)))
    before = conversion.before
    name = conversion.after.model.graph.title if conversion.after else conversion.name
    return Document(f"{before.model.graph.title} → {name}", sections, outline.scenario_line(before))


def to_document(conversion: Conversion) -> Json:
    """Give what `convert --json` prints."""
    return {
        "schema_version": SCHEMA_VERSION,
        "model": conversion.before.model.graph.title,
        "to": conversion.target,
        "written": list(map(str, conversion.written)),
        "converters": list(conversion.converters),
        "runtimes": list(conversion.runtimes),
        "layouts": conversion.layouts,
        "remarks": list(conversion.remarks),
        **fixes.outcome_document(conversion),
    }
