from pathlib import Path

import pytest

from haoline_analysis import Finding, HaolineError, Severity
from haoline_analysis.config.triage import State, TriageFile
from haoline_tui.state.triage import TriageState
from scripts.driver import explore
from tests.nets import Net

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


async def test_either_of_two_models_can_be_triaged():
    for name in ("a.onnx", "b.onnx"):
        net = Net()
        net.MatMul(net.input(["batch", 8]), net.absent(8, 8))
        net.save(path=name)
    async with explore(Path("a.onnx"), others=[Path("b.onnx")]) as driver:
        await driver.press("b 2 a ctrl+n x")
        assert driver.text().split()[0] == "b.onnx"
        assert driver.explorer.report.scenario.batch_size == 2
        await driver.press("5")
        assert "a.onnx → b.onnx" in driver.text()
    assert "accepted" in Path("a.onnx.triage.json").read_text()
    assert "dismissed" in Path("b.onnx.triage.json").read_text()
