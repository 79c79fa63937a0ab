import asyncio
import json
from pathlib import Path

import numpy as np

from scripts.driver import explore
from tests.fix.conftest import in_process  # noqa: F401
from tests.fix.models import classifier, noise, ops


def models():
    return sorted(path.name for path in Path().iterdir() if path.suffix == ".onnx" or path.name.startswith("."))


async def test_marked_findings_are_fixed_and_the_triage_carries_over(in_process):  # noqa: F811
    async with explore(classifier("n", baked=1, opset=9)) as driver:
        await driver.press("2")
        assert "F apply dynamic-batch" in driver.text()
        await driver.press("A")
        assert "Mark findings" in driver.text()
        await driver.press("f")
        keys = [finding.key for finding in driver.explorer.report.risks]
        await driver.press(" ".join(["j"] * keys.index("old-opset")) + " a A")
        assert "Passed" in driver.text() and "net.onnx → net.dynamic-batch.onnx" in driver.text()
        await driver.press("c")
        report = driver.explorer.report
        assert report.model.graph.path.name == "net.dynamic-batch.onnx"
        assert "baked-batch" not in [finding.id for finding in report.risks]
    decisions = json.loads(Path("net.dynamic-batch.onnx.triage.json").read_text())["decisions"]
    assert {key: entry["state"] for key, entry in decisions.items()} == {"old-opset": "accepted"}


async def test_int8_is_chosen_from_the_list_and_asks_for_its_inputs(in_process):  # noqa: F811
    np.savez("x.npz", x=noise(8, 3, 8, 8))
    async with explore(classifier()) as driver:
        await driver.press("ctrl+f")
        names = [offer.name for offer in driver.app.screen.list.offers]
        await driver.press(" ".join(["j"] * names.index("int8")) + " space enter")
        assert "Calibrate on" in driver.text()
        await driver.type("x.npz")
        await driver.press("enter")
        assert "Passed" in driver.text() and "unfit" not in driver.text()
    assert "QuantizeLinear" in ops("net.int8.onnx")


async def test_the_marks_are_written_as_a_cut(in_process):  # noqa: F811
    async with explore(classifier()) as driver:
        await driver.press("X")
        assert "Mark both ends" in driver.text()
        await driver.press("j x x X")
        assert "Passed" in driver.text()
    assert ops("net.cut.onnx")[:3] == ["Conv", "BatchNormalization", "Relu"] and "MatMul" not in ops("net.cut.onnx")


async def test_escape_stops_a_fix_and_leaves_nothing():
    async with explore(classifier("n", baked=1)) as driver:
        await driver.press("2")
        await driver.pilot.press("F")
        async with asyncio.timeout(30):
            while "esc stop" not in driver.text():
                await driver.pilot.pause()
        await driver.press("escape")
        assert "Stopped the fix" in driver.text()
    assert models() == ["net.onnx"]
