import asyncio
import json
import shutil
from pathlib import Path

import pytest

from haoline_analysis import Scenario
from haoline_analysis.config.settings import Settings
from scripts.driver import explore

FP16 = Scenario(hardware="t4", precision="fp16", batch_size=1)
DECISIONS = Path("bert_base.onnx.triage.json")


@pytest.fixture
def bert(zoo):
    return Path(shutil.copy(zoo("bert_base"), "."))


def states():
    return {key: entry["state"] for key, entry in json.loads(DECISIONS.read_text())["decisions"].items()}


async def test_triage(bert, journey):
    async with explore(bert, (110, 28), scenario=FP16) as driver:
        await journey(driver, "2", "x n f c o p s e t space 1 7 enter", "n a u", "enter", "escape", "v", "escape P P")
    assert states() == {"missing-external-data": "dismissed", "fp16-norm": "to-fix"}


async def test_two_explorers_see_each_other(bert):
    async with explore(bert, scenario=FP16) as first:
        await first.press("2 a")
        DECISIONS.write_text(
            DECISIONS.read_text().replace('"decisions": {', '"decisions": {"fp16-norm": {"state": "dismissed"},')
        )
        await first.press("G f e")
        assert "0 of 3 left" in first.text()
    assert states() == {"missing-external-data": "accepted", "fp16-norm": "dismissed", "fp16-constant": "to-fix"}
    assert Path("bert_base.haoline.md").read_text().count("- [x]") == 2
    async with explore(bert, scenario=FP16) as second:
        assert "risks: 1 warning, 2 settled" in second.text()


async def test_a_damaged_file_is_shown_and_kept(bert):
    DECISIONS.write_text("{")
    async with explore(bert) as driver:
        await driver.press("2 a")
        assert "triage file damaged" in driver.text()
    assert DECISIONS.read_text() == "{"


async def test_the_offline_summary(bert, journey):
    async with explore(bert, (100, 30), scenario=FP16) as driver:
        await journey(driver, "4", "a", "v", "1 j j j w", "escape 2 j w")


def with_llm(server):
    return {"scenario": FP16, "settings": Settings({"llm.base_url": server.url, "llm.model": "mock"})}


async def test_an_llm_summary_goes_stale_and_comes_back_from_the_cache(bert, server, snapshot):
    server.pieces[2] = "It reaches 99% accuracy."
    screens = []
    async with explore(bert, (100, 18), **with_llm(server)) as driver:
        for keys, requests in (
            ("4", 0),
            ("w", 1),
            ("b", 1),
            ("w", 2),
            ("B", 2),
            ("W", 3),
            ("i w h y enter", 4),
            ("escape e", 4),
        ):
            await driver.press(keys)
            assert len(server.requests) == requests
            page = " ".join(" ".join(driver.text().splitlines()[3:12]).replace("─", "").split())
            screens.append(f"{keys}: {page.replace(str(server.server_port), 'PORT')[:260]}")
    assert screens == snapshot
    assert "It has 109 M parameters." in Path("bert_base.haoline.md").read_text()


async def test_streaming_leaves_the_screen_alive_and_can_be_cancelled(bert, server):
    server.fault = "stall"
    async with explore(bert, **with_llm(server)) as driver, asyncio.timeout(60):
        await driver.pilot.press("4", "w")
        while "It has 109 M parameters." not in driver.text():
            await driver.pilot.pause(0.02)
        await driver.pilot.press("b")
        while driver.explorer.report.estimate.batch != 2:
            await driver.pilot.pause(0.02)
        assert "is writing" in driver.text()
        await driver.press("escape B")
        assert "Made from the report, with no LLM." in driver.text()
