"""Snapshots of what a user sees. After a deliberate change: pytest --snapshot-update, and read the diff."""

from haoline_analysis import Scenario
from scripts.driver import explore
from tests.engines import LAYERS, write_engine, write_profile


async def test_drill_into_a_layer_and_follow_an_edge(zoo, journey):
    async with explore(zoo("bert_base"), (120, 32)) as driver:
        await journey(driver, "", "j j j j j enter j l l l l", "right_square_bracket", "escape", "tab j enter")


async def test_sort_filter_and_hottest_nodes(zoo, journey):
    async with explore(zoo("resnet50"), (80, 24)) as driver:
        await journey(driver, "s s", "f", "enter", "minus slash o p colon a d d enter n", "escape")


async def test_one_pane_on_a_small_screen(zoo, journey):
    async with explore(zoo("llama_7b"), (80, 24)) as driver:
        await journey(driver, "", "tab", "tab", "tab j j j l", "3", "question_mark")


async def test_what_if_against_a_pin(zoo, journey):
    scenario = Scenario(hardware="t4", precision="fp16", runtime="tensorrt")
    async with explore(zoo("bert_base"), (120, 36), scenario=scenario) as driver:
        await journey(driver, "3", "m b b b p p p v", "tab tab s enter")


async def test_an_engine_with_its_profile(journey):
    profile = write_profile([(LAYERS[0][0], 0.02), (LAYERS[1][0], 0.08)])
    async with explore(write_engine(), (120, 32), profile=profile) as driver:
        await journey(driver, "", "G", "p")


async def test_without_unicode(zoo, journey):
    async with explore(zoo("unet"), (100, 30), ascii_only=True) as driver:
        await journey(driver, "", "3")
