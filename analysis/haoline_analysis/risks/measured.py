"""The likely causes of a diagnosis, as findings to triage."""

from __future__ import annotations

from collections.abc import Iterator

from haoline_analysis.report import Finding, Report, Severity

_NOTABLE_SHARE = 0.2
# Every model is limited by something, so these are no defect.
_INHERENT = ("device", "compute", "memory", "underuse")


def causes(report: Report) -> Iterator[Finding]:
    if report.profiled is None or (found := report.profiled.diagnosis) is None:
        return
    from haoline_analysis.exports.diagnoses import recoverable

    # An engine's own rules already judge its layer times.
    for cause in found.recommendations if found.unit != "layer" else ():
        is_notable = cause.id == "throttling" or (cause.recoverable_share or 0) >= _NOTABLE_SHARE
        fallbacks = found.attribution.fallbacks if cause.id == "cpu_fallback" else []
        yield Finding(
            f"measured-{cause.id.replace('_', '-')}",
            Severity.WARNING if is_notable and cause.id not in _INHERENT else Severity.INFO,
            cause.title,
            f"In the profile, {'; '.join(signal.text for signal in cause.evidence)}.",
            cause.recommendation,
            tuple(sorted({operator.node for operator in fallbacks if operator.node is not None})),
            recoverable(cause),
        )


RULES = (causes,)
