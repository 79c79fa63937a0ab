"""Rules that turn a report into findings."""

from __future__ import annotations

from collections.abc import Sequence

from haoline_analysis.report import Finding, Report
from haoline_analysis.risks import custom, fit, measured, numerics, portability, serving, sizes, speed, structure

_BUILT_IN: Sequence[custom.Rule] = (
    *sizes.RULES,
    *fit.RULES,
    *serving.RULES,
    *numerics.RULES,
    *portability.RULES,
    *structure.RULES,
    *speed.RULES,
    *measured.RULES,
)


def find_risks(report: Report) -> tuple[Finding, ...]:
    rules = (*report.model.graph.rules, *_BUILT_IN, *report.rules, *custom.plugin_rules())
    findings = [finding for rule in rules for finding in rule(report)]
    return tuple(sorted(findings, key=lambda finding: finding.severity.rank))
