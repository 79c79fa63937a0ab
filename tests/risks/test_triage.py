import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from haoline_analysis import HaolineError
from haoline_analysis.config.triage import Decision, State, TriageFile
from tests.nets import Net

ACCEPTED = Decision(State.ACCEPTED, "shipped in libacme", "high")
VERSION_1 = """{
  "format_version": 1,
  "decisions": {
    "custom-op:acme.warp": {
      "state": "accepted",
      "severity": "high",
      "note": "shipped in libacme"
    }
  }
}
"""
PATH = Path("net.onnx.triage.json")


@pytest.fixture
def file():
    return TriageFile(Path("net.onnx"))


def export(*ops, padding=0):
    net = Net(prefix=f"run{padding}_")
    x = net.input([4])
    for op in ["Relu"] * padding + list(ops):
        x = getattr(net, op)(x, domain=None if op == "Relu" else "acme")
    return net.save()


def test_the_format(file):
    file.save("custom-op:acme.Warp", ACCEPTED)
    assert PATH.read_text() == VERSION_1


@pytest.mark.parametrize(
    "content", [VERSION_1.encode(), VERSION_1.upper().replace(': "', ': " ').replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_decision_survives_a_re_export_and_settles_the_gate(haoline, content):
    def gate(model):
        return haoline("inspect", model, "--fail-on", "risk>=high", "--out-md", "card.md")[0]

    assert gate(export("Warp")) == 1
    PATH.write_bytes(content)
    assert gate(export("Warp", padding=3)) == 0
    assert "*triage:* accepted: shipped in libacme" in Path("card.md").read_text().lower()
    assert gate(export("Warp", "Bend")) == 1  # a new finding of the same rule


def test_to_fix_still_fails_and_a_worse_finding_reopens(file, haoline):
    for decision in (Decision(State.TO_FIX), Decision(State.DISMISSED, severity="warning")):
        file.save("custom-op:acme.Warp", decision)
        assert haoline("inspect", export("Warp"), "--fail-on", "risk>=high")[0] == 1


def test_writers_at_the_same_time_lose_nothing(file):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: TriageFile(Path("net.onnx")).save(f"rule-{n}", ACCEPTED), range(40)))
    assert len(file.read().decisions) == 40


def test_a_kill_in_mid_write_leaves_the_file_whole(file):
    PATH.write_text(VERSION_1)
    script = (
        "import os, pathlib; from haoline_analysis.config.triage import *\n"
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "TriageFile(pathlib.Path('net.onnx')).save('other', Decision(State.TO_FIX))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGKILL
    assert PATH.read_text() == VERSION_1
    file.save("other", ACCEPTED)  # and the lock died with it
    assert len(file.read().decisions) == 2


@pytest.mark.parametrize(
    "content",
    [
        "",
        VERSION_1[:60],
        f"<<<<<<< HEAD\n{VERSION_1}",
        VERSION_1.replace("accepted", "maybe"),
        VERSION_1.replace(": 1", ": 2"),
        "[]",
    ],
)
def test_a_damaged_file_is_reported_and_never_overwritten(file, haoline, content):
    PATH.write_text(content)
    with pytest.raises(HaolineError, match="left as it is"):
        file.save("other", ACCEPTED)
    status, _, err = haoline("inspect", export("Warp"))
    assert (status, "left as it is" in err, PATH.read_text()) == (0, True, content)
    assert haoline("inspect", "net.onnx", "--fail-on", "risk>=high")[0] == 2


def test_keys_from_a_later_release_are_kept(file):
    PATH.write_text(
        VERSION_1.replace('"state"', '"owner": "infra", "state"').replace('"decisions"', '"team": 1, "decisions"')
    )
    file.save("custom-op:acme.warp", Decision(State.TO_FIX))
    document = json.loads(PATH.read_text())
    assert (document["team"], document["decisions"]["custom-op:acme.warp"]["owner"]) == (1, "infra")


def test_a_read_only_folder_falls_back_and_overlays_the_teams_file(file, monkeypatch):
    PATH.write_text(VERSION_1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
        assert file.save("custom-op:acme.warp", Decision()) == file.save("other", ACCEPTED) == file.fallback
    assert PATH.read_text() == VERSION_1
    assert TriageFile(Path("net.onnx")).read().decisions == {"custom-op:acme.warp": Decision(), "other": ACCEPTED}
    file.save("other", Decision(State.TO_FIX))  # writable again
    assert file.read().decisions["other"].state == "to-fix"
