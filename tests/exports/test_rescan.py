import hashlib
import inspect
import json
import os
import shutil
import time
from pathlib import Path

import onnx
import pytest

from haoline_analysis import HaolineError, Scenario
from haoline_analysis.base.workers import Workers
from haoline_analysis.jobs.scan.run import Scan
from tests.nets import Net
from tests.promises import RELEASED


@pytest.fixture
def scan(haoline):
    Path("models").mkdir()
    net = Net()
    net.linear(net.input([1, 64]), 64, 64)
    model = onnx.load(net.save(path="models/lone.onnx"))
    onnx.save(model, "models/split.onnx", save_as_external_data=True, location="blob", size_threshold=0)
    shutil.copy(RELEASED / "config/haoline/profiles/a4000.json", "card.json")
    flags = "scan", "models", "--json", "--hardware", "card.json", "--jobs", 1
    return lambda *more: {row["path"]: row for row in json.loads(haoline(*flags, *more)[1])["models"]}


def rewrite(name, old, new):
    """Keeps the size and the modification time."""
    path = Path(name)
    status = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_model_is_redone_when_any_of_its_inputs_changes(scan, monkeypatch):
    def redone():
        return [name for name, row in scan().items() if not row["skipped"]]

    Path("rules.yaml").write_text((RELEASED / "team-rules.yaml").read_text() + "\n# a\n")
    monkeypatch.setenv("HAOLINE_RULES", "rules.yaml")
    assert (redone(), redone()) == (["lone.onnx", "split.onnx"], [])
    rewrite("models/blob", b"\0", b"\1")
    assert redone() == ["split.onnx"]
    shutil.copy(RELEASED / "models/net.onnx.triage.json", "models/lone.onnx.triage.json")
    assert redone() == ["lone.onnx"]
    for change in (("card.json", b"448", b"148"), ("rules.yaml", b"# a\n", b"# b\n")):
        rewrite(*change)
        assert redone() == ["lone.onnx", "split.onnx"]


def test_a_checksum_covers_the_files_in_use_and_no_others(scan):
    digests = "".join(hashlib.sha256(Path("models", name).read_bytes()).hexdigest() for name in ("blob", "split.onnx"))
    assert scan("--checksum")["split.onnx"]["sha256"] == hashlib.sha256(digests.encode()).hexdigest()
    Path("models/lone.onnx.bak").write_text("unused")
    rewrite("models/blob", b"\0", b"\1")
    assert [name for name, row in scan("--checksum").items() if row["changed"]] == ["split.onnx"]


def test_an_interrupted_index_says_so_and_is_carried_on(scan):
    def index():
        return json.loads(Path("out/index.json").read_text())

    def interrupt(row, total):
        assert not index()["complete"]  # as a kill would leave it
        raise KeyboardInterrupt

    job = Scan(Path("models"), Path("out"), Scenario(), jobs=1)
    with pytest.raises(KeyboardInterrupt):
        job.run(interrupt)
    assert (index()["complete"], [row["pending"] for row in index()["models"]]) == (False, [False, True])
    assert all("interrupted" in Path(f"out/index.{ending}").read_text() for ending in ("csv", "html"))
    assert ([row["skipped"] for row in job.run()], index()["complete"]) == ([True, False], True)


def test_redaction_covers_the_reports_and_the_index_keeps_paths(scan):
    report = scan("--redact-names")["lone.onnx"]["report"]
    assert all("lone.onnx" not in Path(f"haoline-scan/{report}.{ending}").read_text() for ending in ("json", "html"))


def answer(request):
    """What the workers of the next test run."""
    print("noise")
    if request["do"] == "crash":
        os._exit(7)
    if request["do"] == "hang":
        time.sleep(60)
    return os.getpid()


def test_a_worker_is_reused_and_a_crash_or_a_hang_costs_one_answer(monkeypatch):
    Path("chores.py").write_text(f"import os, time\n{inspect.getsource(answer)}")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path.cwd()), os.environ.get("PYTHONPATH", "")]))
    workers = Workers("chores", timeout_s=2)
    try:
        assert workers.ask({"do": "work"}) == workers.ask({"do": "work"})
        for chore, cause in (("crash", "status 7"), ("hang", "did not finish")):
            with pytest.raises(HaolineError, match=cause):
                workers.ask({"do": chore})
            assert workers.ask({"do": "work"})
    finally:
        workers.close()
