"""Carry on with a fixed model."""

from __future__ import annotations

from haoline_analysis.compare.snapshot import Variant
from haoline_analysis.config.triage import State, TriageFile
from haoline_analysis.jobs import snapshots
from haoline_analysis.risks.repair import Repair


def before_and_after(repair: Repair) -> list[Variant]:
    """Give the two sides of a fix, to compare."""
    titles = [report.model.graph.title for report in (repair.before, repair.after)]
    if repair.before.model.is_redacted:
        titles = ["before", "after"]
    reports = (repair.before, repair.after)
    return [Variant(title, snapshots.of_report(report)) for title, report in zip(titles, reports, strict=True)]


def carry_triage(repair: Repair, old: TriageFile, new: TriageFile) -> None:
    """Copy the old file's decisions to the new one's, but for the marks on what has been fixed."""
    if old.path == new.path:
        return
    gone = {finding.key.lower() for finding in repair.gone}
    decided = new.read().decisions
    for key, decision in old.read().decisions.items():
        if key not in decided and not (key in gone and decision.state is State.TO_FIX):
            new.save(key, decision)
