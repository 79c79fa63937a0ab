"""The command with a closed stream, or under a locale that is not UTF-8."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.nets import Net

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
LATIN = {"LC_ALL": "C", "PYTHONIOENCODING": "latin-1"}


@pytest.fixture(autouse=True)
def model():
    net = Net()
    net.MatMul(net.input([1, 4], "输入"), net.weight(4, 3), name="层")
    net.save(path="模型.onnx")


def shell(line, locale=None):
    command = ["sh", "-c", f'"$0" -m haoline_tui {line}', sys.executable]
    return subprocess.run(command, env=os.environ | (locale or {}), capture_output=True, check=False)


def test_a_closed_stdout_still_saves_and_judges():
    done = shell("inspect 模型.onnx --out-json a.json --fail-on 'parameters>1' >&-")
    assert (done.returncode, b"Traceback" in done.stderr, b"FAILED" in done.stderr) == (1, False, True)
    assert json.loads(Path("a.json").read_text())["totals"]["parameters"] == 12


def test_a_closed_stderr_keeps_errors_off_stdout():
    done = shell("tui absent.onnx <&- 2>&-")
    assert (done.returncode, done.stdout) == (2, b"")


@pytest.mark.parametrize("locale", [ASCII, LATIN])
def test_a_locale_that_cannot_hold_the_names(locale):
    done = shell("inspect 模型.onnx --out-md a.md --out-html a.html", locale)
    assert (done.returncode, b"Traceback" in done.stderr) == (0, False)
    assert "输入" in Path("a.md").read_text("utf-8")
    assert shell("summarize 模型.onnx --show-prompt", locale).returncode == 0
