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


async def test_a_conversation_with_links_a_proposal_and_a_suggestion(bert, server):
    server.script = [
        [("estimate", {"hardware": "NVIDIA L4", "batch_size": 16}), ("find", {"text": "Softmax"})],
        [("suggest", {"finding": "fp16-norm", "decision": "to-fix"})],
        ["It takes [r2.1]. Look at [r3.2]."],
        ["As I said, [r2.1]."],
    ]
    async with explore(bert, (110, 40), **with_llm(server)) as driver:
        explorer = driver.explorer
        await driver.press("4 i L 4 enter")
        assert "estimate hardware=NVIDIA L4 batch_size=16" in driver.text()
        assert (explorer.report.estimate.batch, DECISIONS.exists()) == (1, False)
        await driver.press("s")
        assert (explorer.report.estimate.device.id, explorer.report.estimate.batch) == ("l4", 16)
        await driver.press("x")
        assert states() == {"fp16-norm": "to-fix"}
        await driver.press("escape G" + " j" * 9 + " enter")
        assert explorer.tab.selected == explorer.tabs.summary.turns[0].links[-1]
        await driver.press("escape i o k enter v y")
        assert "[tool]" in explorer.tab.clipping()[1]
        await driver.press("v e n")
        assert "As I said" not in driver.text()
    assert [message["role"] for message in server.bodies[3]["messages"]].count("tool") == 3
    card = Path("bert_base.haoline.md").read_text()
    assert card.index("## Conversation") < card.index("> L4") < card.index("As I said")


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
