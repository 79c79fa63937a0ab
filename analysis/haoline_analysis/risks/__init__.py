"""Rules that turn a report into findings."""

from __future__ import annotations

from haoline_analysis.report import Finding, Report
from haoline_analysis.risks import structure

_RULES = (structure.no_skips, structure.oversized_dense, structure.dynamic_shapes, structure.uncosted_ops)


def find_risks(report: Report) -> tuple[Finding, ...]:
    findings = [finding for rule in _RULES for finding in rule(report)]
    return tuple(sorted(findings, key=lambda finding: finding.severity.rank))
