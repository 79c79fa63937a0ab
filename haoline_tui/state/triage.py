"""Triage as the user goes through it: the filters, and what can be undone."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from haoline_analysis import Finding, Report, Severity
from haoline_analysis.config.triage import Decision, State, TriageFile

SEVERITY_FILTERS = (None, *Severity)
STATE_FILTERS = (None, *State)


class TriageState:
    def __init__(self, file: TriageFile) -> None:
        self.file = file
        self.severity: Severity | None = None
        self.state: State | None = None
        self._history: list[tuple[Finding, Decision]] = []

    def visible(self, report: Report) -> list[Finding]:
        return [
            finding
            for finding in report.risks
            if self.severity in (None, finding.severity) and self.state in (None, report.decision(finding).state)
        ]

    def next_severity(self) -> None:
        self.severity = SEVERITY_FILTERS[(SEVERITY_FILTERS.index(self.severity) + 1) % len(SEVERITY_FILTERS)]

    def next_state(self) -> None:
        self.state = STATE_FILTERS[(STATE_FILTERS.index(self.state) + 1) % len(STATE_FILTERS)]

    def decide(self, finding: Finding, state: State | None = None, note: str | None = None) -> Path:
        """What is not given stays as the file has it now. The state that a finding already has reopens it."""
        triage = self.file.read()
        current = triage.of(finding.key, finding.severity)
        chosen = current.state if state is None else State.OPEN if state is current.state else state
        decision = replace(
            current, state=chosen, note=current.note if note is None else note, severity=finding.severity
        )
        saved = self.file.save(finding.key, decision)
        self._history.append((finding, triage.decisions.get(finding.key.lower(), Decision())))
        return saved

    def undo(self) -> Finding | None:
        if not self._history:
            return None
        finding, before = self._history[-1]
        self.file.save(finding.key, before)
        return self._history.pop()[0]
