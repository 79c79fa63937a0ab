"""Gates' results, for the files that a command writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from haoline_analysis.exports.sections import Document, Section
from haoline_analysis.gates import Verdict

_RESULTS = {True: "FAILED", False: "passed", None: "NOT JUDGED"}


def with_verdicts(document: Document, verdicts: Sequence[Verdict]) -> Document:
    """Open a document with the verdicts. The terminal leaves them out, since it gets them on stderr."""
    if not verdicts:
        return document
    rows = [[_RESULTS[verdict.failed], verdict.rule, verdict.reason] for verdict in verdicts]
    gates = Section("Gates", header=["Result", "Gate", "Found"], rows=rows, text_columns=3, wraps=True, files_only=True)
    sections = list(document.sections)
    untitled = next((n for n, section in enumerate(sections) if section.title), len(sections))
    return replace(document, sections=[*sections[:untitled], gates, *sections[untitled:]])


def in_a_cell(verdicts: Sequence[Verdict]) -> str:
    """Write the verdicts as one line."""
    return "; ".join(f"{_RESULTS[verdict.failed]} {verdict.rule} ({verdict.reason})" for verdict in verdicts)
