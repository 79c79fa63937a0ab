"""The data flow as a user meets it: the gutter, the diagram, marks and tensor names."""

import pytest

from haoline_analysis import Scenario
from haoline_analysis.diagram.captions import name_of
from scripts.driver import explore
from tests.nets import Net


def selected(driver):
    tab = driver.explorer.tabs.explore
    return name_of(tab.report.model, tab.diagram.part if tab.diagram.has_focus else tab.view.item)


async def test_walk_into_a_diagram_and_out(zoo):
    async with explore(zoo("resnet50"), (120, 36), scenario=Scenario(hardware="t4")) as driver:
        await driver.press("v down down down")
        assert selected(driver) == "layer1"
        await driver.press("enter enter")
        assert "layer1 ▸ layer1.0" in driver.text()
        await driver.press("right")
        assert selected(driver) == "downsample.0"
        await driver.press("down")  # along its edge, past the other branch
        assert selected(driver) == "Add"
        await driver.press("left_square_bracket down enter")
        assert selected(driver) == "downsample.0"
        await driver.press("tab")
        assert "/layer1/layer1.0/downsample" in driver.text()
        await driver.press("escape escape escape")
        assert selected(driver) == "layer1"
        await driver.press("escape")
        assert "╭─" not in driver.text()
        assert selected(driver) == "layer1"


async def test_tab_gives_the_details_of_the_box_and_the_diagram_stays(zoo):
    async with explore(zoo("unet"), (120, 36)) as driver:
        await driver.press("v tab")
        assert "module · 12 nodes" in driver.text()
        await driver.press("escape")
        assert selected(driver) == "down.0"


async def test_the_sliders_change_a_diagram_and_it_is_drawn_in_ascii(zoo):
    async with explore(zoo("unet"), (80, 24), ascii_only=True, scenario=Scenario(hardware="t4")) as driver:
        await driver.press("v")
        assert "| 1x3x224x224" in driver.text()
        await driver.press("b")
        assert "| 2x3x224x224" in driver.text()
        assert driver.text().isascii()
        assert "?" not in driver.text().replace("? help", "")


async def test_a_wide_diagram_pans():
    net = Net()
    x = net.input([4, 4])
    branches = [net.Relu(x, name=f"branch{number}") for number in range(4)]
    net.Sum(*branches, name="total")
    async with explore(net.save(), (20, 24)) as driver:
        await driver.press("v")
        before = driver.text()
        await driver.press("L")
        assert driver.text() != before
        await driver.press("G")
        assert "total" in driver.text()


async def test_brackets_offer_every_edge(zoo):
    async with explore(zoo("unet"), (80, 24)) as driver:
        await driver.press("minus j right_square_bracket")
        assert "Goes to" in driver.text()
        await driver.press("right_square_bracket enter")
        assert selected(driver) == "/Concat_1"
        await driver.press("escape")
        assert selected(driver) == "down.0"


async def test_two_marks_show_what_crosses_the_cut(zoo):
    async with explore(zoo("unet"), (120, 36)) as driver:
        await driver.press("minus j j j j j x j j j x")
        cut = driver.explorer.tabs.explore.cut
        assert "down.2 → merge.0" in driver.text()
        assert len(cut.inputs) == 2
        assert all(each.name in driver.text() for each in cut.inputs + cut.outputs)
        await driver.press("escape")
        assert driver.explorer.tabs.explore.cut is None


async def test_a_tensor_is_found_by_name_and_small_constants_show_their_values():
    net = Net()
    net.Clip(net.Relu(net.input([4], "pixels"), name="first"), net.const(0.25), net.const(6.0), name="second")
    async with explore(net.save(), (120, 36)) as driver:
        await driver.type("/pixels")
        await driver.press("enter")
        assert selected(driver) == "first"
        await driver.press("right_square_bracket")
        assert "fp32 = 0.25" in driver.text()


@pytest.mark.parametrize("height", [24, 50])
async def test_the_tree_opens_as_far_as_there_is_room(zoo, height):
    async with explore(zoo("resnet50"), (120, height)) as driver:
        view = driver.explorer.tabs.explore.view
        assert view.height - 8 <= view.count() <= view.height
        assert "▾ layer3" in driver.text()


async def test_a_jump_keeps_the_parents_in_view(zoo):
    async with explore(zoo("llama_7b"), (80, 24)) as driver:
        tab = driver.explorer.tabs.explore
        tab.jump(tab.report.model.tree.labels.index("node_add_8575"))
        await driver.settle()
        assert all(name in driver.text() for name in ("▾ model", "▾ layers ×32", "▾ layers.30", "node_add_8575"))


async def test_the_charts_can_be_hidden_and_give_way_to_a_node(zoo):
    async with explore(zoo("resnet50"), (120, 30)) as driver:
        assert "Time by op" in driver.text()
        await driver.press("j")
        assert "Time by op" not in driver.text()
        await driver.press("c")
        assert "Time by op" in driver.text()
        await driver.press("g c")
        assert "Time by op" not in driver.text()
