from pathlib import Path

import pytest

from haoline_analysis import Finding, HaolineError, Severity
from haoline_analysis.config.triage import State, TriageFile
from haoline_tui.state.triage import TriageState

FINDING = Finding("rule", Severity.HIGH, "Title", "Description", "Fix")


@pytest.fixture
def pair():
    return [TriageState(TriageFile(Path("net.onnx"))) for _ in range(2)]


def saved():
    decision = TriageFile(Path("net.onnx")).read().of(FINDING.key, FINDING.severity)
    return decision.state, decision.note


def test_two_accepts_do_not_reopen(pair):
    for explorer in pair:
        explorer.decide(FINDING, State.OPEN, State.ACCEPTED)
    assert saved() == (State.ACCEPTED, "")
    pair[1].undo()
    assert saved() == (State.ACCEPTED, "")


def test_undo_keeps_anothers_note(pair):
    pair[0].decide(FINDING, State.OPEN, State.ACCEPTED)
    pair[1].decide(FINDING, State.ACCEPTED, note="ticket 7")
    pair[0].undo()
    assert saved() == (State.OPEN, "ticket 7")


def test_undo_keeps_anothers_decision(pair):
    pair[0].decide(FINDING, State.OPEN, State.ACCEPTED)
    pair[1].decide(FINDING, State.ACCEPTED, State.TO_FIX)
    with pytest.raises(HaolineError, match="changed elsewhere"):
        pair[0].undo()
    assert saved() == (State.TO_FIX, "")
    assert pair[0].undo() is None
