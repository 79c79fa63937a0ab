"""The likely causes of a diagnosis, as findings to triage."""

from __future__ import annotations

from collections.abc import Iterator

from haoline_analysis.report import Finding, Report, Severity

_NOTABLE_SHARE = 0.2
# Every model is limited by something, so these are no defect.
_INHERENT = ("device", "compute", "memory", "underuse")
# The causes that trtexec's times can show, and its own warning of each.
_OF_WHOLE_RUNS = {"launch": "trtexec-enqueue-bound", "transfer": "trtexec-transfer-bound", "jitter": "trtexec-unstable"}


def causes(report: Report) -> Iterator[Finding]:
    """One finding for each likely cause."""
    if report.profiled is None or (found := report.profiled.diagnosis) is None:
        return

    said = {finding.id for finding in found.findings}
    for cause in found.recommendations:
        # An engine's own rules already judge its layer times.
        if found.unit == "layer" and cause.id not in _OF_WHOLE_RUNS:
            continue
        if _OF_WHOLE_RUNS.get(cause.id) in said:
            continue
        is_notable = cause.id == "throttling" or (cause.recoverable_share or 0) >= _NOTABLE_SHARE
        fallbacks = found.attribution.fallbacks if cause.id == "cpu_fallback" else []
        yield Finding(
            f"measured-{cause.id.replace('_', '-')}",
            Severity.WARNING if is_notable and cause.id not in _INHERENT else Severity.INFO,
            cause.title,
            f"In the profile, {'; '.join(signal.text for signal in cause.evidence)}.",
            cause.recommendation,
            tuple(sorted({operator.node for operator in fallbacks if operator.node is not None})),
            cause.stake,
        )


def logged(report: Report) -> Iterator[Finding]:
    """The warnings and errors of a trtexec log."""
    if report.profiled and report.profiled.diagnosis:
        yield from report.profiled.diagnosis.findings


RULES = (causes, logged)
