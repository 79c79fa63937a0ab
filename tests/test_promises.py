"""What the last release offered is still offered, and what it stored still opens."""

import json
import re
from pathlib import Path

import pytest

from haoline_analysis import Scenario, analyze, formats, load
from haoline_tui.cli import doctor
from tests import promises
from tests.promises import output_of

RECORD = json.loads(promises.RECORD.read_text())


@pytest.fixture
def released(tmp_path, monkeypatch, server):
    for name, value in promises.lay_out(tmp_path, server).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(doctor, "_FEATURES", {"Core": (None, ["click"])})  # importing every extra is slow


def json_of(line):
    return json.loads(output_of(f"{line} --json"))


@pytest.mark.parametrize("command", RECORD["flags"])
def test_flags(command):
    offered = promises.flags_of(command)
    for old in RECORD["flags"][command]:
        new = offered[old["flag"]]
        assert new["value"] == old["value"], old
        assert new["repeats"] >= old["repeats"], old
        if new["choices"]:
            assert old["choices"] and set(old["choices"]) <= set(new["choices"]), old


@pytest.mark.parametrize("line", RECORD["keys"])
def test_json_keys_and_their_types(released, line):
    old = RECORD["keys"][line]
    new = promises.keys_of(line)
    assert [path for path in old if path not in new] == []
    assert {path: new[path] for path, kinds in old.items() if kinds and not set(new[path]) <= set(kinds)} == {}


@pytest.mark.parametrize("line", RECORD["columns"])
def test_csv_columns(released, line):
    assert set(RECORD["columns"][line]) <= set(promises.columns_of(line))


@pytest.mark.parametrize("name", RECORD["parameters"])
def test_python_signatures(name):
    old = RECORD["parameters"][name]
    new = promises.parameters_of(name)
    positional = [each for each in old if each["kind"] != "KEYWORD_ONLY"]
    assert new[: len(positional)] == positional
    assert [each for each in old if each not in new] == []
    assert [each for each in new if each not in old and each["default"] is None] == []


@pytest.mark.parametrize("owner", RECORD["names"])
def test_python_names(owner):
    assert set(RECORD["names"][owner]) <= set(promises.names()[owner])


def test_the_api_takes_the_stored_files(released):
    scenario = Scenario(hardware="t4", precision="fp16", runtime="eager", batch_size=8, resolution=(64, 64))
    files = {"profile": "trace.json", "rules": ["team-rules.yaml"], "triage": "models/net.onnx.triage.json"}
    report = analyze(load("models/net.onnx"), scenario, **files)
    document = report.to_dict()
    assert report.totals.macs == document["totals"]["macs"] == 10_398_528
    assert document["measured"]["layer_sum_ms"] > 0
    assert "Agreed with Zoë" in report.to_markdown()


def test_settings_devices_rules_and_triage_still_apply(released):
    report = json_of("inspect models/net.onnx --fail-on risk>=high")
    scenario = [report["scenario"][key] for key in ("hardware", "precision", "runtime", "batch_size", "resolution")]
    assert scenario == ["a4000", "fp16", "eager", 8, [64, 64]]
    states = {risk["key"]: risk["state"] for risk in report["risks"]}
    saved = {risk["key"]: risk["state"] for risk in json.loads(Path("report.json").read_text())["risks"]}
    assert states["wide-conv"] == "accepted"
    assert saved.items() <= states.items()


def test_the_llm_settings_still_apply(released):
    assert json_of("summarize models/net.onnx")["llm"] == {"provider": "openai", "model": "smol"}


def test_a_triage_file_from_the_data_folder_still_opens(released):
    (path,) = Path("data/haoline/triage").iterdir()
    assert json_of(f"inspect models/net.onnx --triage {path}")["triage_problem"] is None


def test_a_saved_report_still_equals_its_model(released):
    (change,) = json_of("compare report.json models/net.onnx")["changes"]
    assert change["tree"]["status"] == "same"


def test_a_saved_benchmark_still_gives_its_latency(released):
    found = json_of("compare report.json report-profiled.json --eval-metrics bench.json --eval-metrics bench.json")
    assert found["latency_source"] == "measured"
    metrics = found["variants"][0]["metrics"]
    assert {"latency_ms_p90", "latency_ms_p99", "p50_ms", "p99_ms", "activations_bytes", "count"} <= metrics.keys()
    assert metrics["p50_ms"] == metrics["latency_ms"]


def test_a_history_is_still_judged(released):
    series = json_of("guard --history history.jsonl")["series"]
    assert [each["runs"] for each in series] == [2, 24]
    assert series[1]["outcome"] == "pass"


def test_a_scan_still_knows_its_checksums(released):
    with Path("models/net_wide.onnx").open("ab") as model:
        model.write(b"\x32\x01x")  # a doc_string
    changed = {row["path"]: row["changed"] for row in json_of("scan models --checksum --out-dir scan")["models"]}
    assert changed == {"broken.onnx": False, "net.onnx": False, "net_wide.onnx": True}


def test_the_reader_in_the_docs_works(tmp_path, monkeypatch):
    """Follows the page's steps: a module in formats/, and its first bytes in the table."""
    page = (Path(__file__).parents[1] / "docs/extending.md").read_text()
    (source,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "def read(" in code]
    Path("dense.py").write_text(source)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    monkeypatch.setattr(formats, "_BY_BYTES", [(rb"DENSE ", "dense"), *formats._BY_BYTES])
    Path("m.dense").write_text("DENSE 768 10")
    report = json_of("inspect m.dense --batch-size 4")
    assert report["totals"]["parameters"] == 768 * 10
    assert report["totals"]["macs"] == 4 * 768 * 10
    assert report["estimate"]["latency_ms"] > 0
