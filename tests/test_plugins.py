import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from haoline_analysis.base import plugins
from tests.nets import Net

BENCH = ["--runs", 2, "--warm-up", 0, "--no-record", "--json"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(Path(__file__).with_name("plugin"), folder / "source")
    flags = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, folder / "source"], check=True)
    return folder / "site"


@pytest.fixture(autouse=True)
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    plugins.installed.cache_clear()
    yield
    plugins.installed.cache_clear()


@pytest.fixture
def dense():
    net = Net()
    net.MatMul(net.input([1, 3], "x"), net.weight(3, 2))
    Path("samples").mkdir()
    Path("samples/first.txt").write_text("1 2 3")
    return net.save()


def test_a_metric_is_reported_and_gated(haoline):
    net = Net()
    net.conv_bn(net.conv_bn(net.input([1, 3, 8, 8]), 3, 4), 4, 4)
    status, out, err = haoline("inspect", net.save(), "--json", "--out-md", "card.md", "--fail-on", "convolutions>1")
    assert (status, json.loads(out)["metrics"]) == (1, {"convolutions": {"value": 2, "complete": True}})
    assert "convolutions: 2" in err
    assert "| Convolutions | 2 |" in Path("card.md").read_text()
    assert haoline("inspect", "net.onnx", "--fail-on", "convolutions>2")[0] == 0


def test_a_runner_and_processing_of_ones_own(haoline, dense):
    own = ["--runner", "reference", "--inputs", "samples", "--preprocess", "numbers", "--postprocess", "total"]
    status, out, err = haoline("bench", dense, *BENCH, *own)
    assert status == 0, err
    result = json.loads(out)["benchmark"]
    assert result["runtime"] == "ONNX's reference"
    assert [(each["input"], each["text"]) for each in result["predictions"]] == [("first.txt", "sums to 12")]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--runner", "broken"], "runner broken: RuntimeError: on purpose"),
        (["--inputs", "samples", "--preprocess", "broken"], "preprocessor broken failed"),
        (["--inputs", "samples", "--preprocess", "numbers", "--postprocess", "broken"], "postprocessor broken failed"),
        (["--runner", "referenc"], "Did you mean reference"),
        (["--runner", "tflite"], "takes tflite models"),
    ],
)
def test_a_fault_is_named_in_one_line(refused, dense, flags, words):
    assert words in refused("bench", dense, *BENCH, *flags)


def test_a_metric_that_raises_fails_closed(refused, dense, monkeypatch):
    monkeypatch.setenv("TEAM_METRIC_FAILS", "1")
    assert "metric convolutions failed" in refused("inspect", dense)


def test_calibration_takes_the_same_preprocessor(haoline, dense):
    own = ["--inputs", "samples", "--preprocess", "numbers"]
    status, _, err = haoline("fix", dense, "--apply", "int8", "-o", "small.onnx", *own)
    assert (status, Path("small.onnx").exists()) == (0, True), err
