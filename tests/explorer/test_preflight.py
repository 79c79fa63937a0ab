import re
from pathlib import Path

from haoline_analysis import Scenario
from haoline_analysis.planning.building import build_command
from scripts.driver import explore
from tests.engines import write_engine
from tests.formats.test_triton import CONFIG, add_version


async def test_one_key_shows_and_copies_the_command_for_the_sliders(zoo):
    async with explore(zoo("resnet50"), scenario=Scenario(tensorrt="10.3", precision="fp16")) as driver:
        await driver.press("b b exclamation_mark")
        assert driver.app.clipboard == build_command(driver.explorer.report).line
        assert ":4x3x224x224" in driver.app.clipboard
        assert "Build with TensorRT 10.3" in driver.text()
        await driver.press("escape")
        assert driver.app.screen is driver.explorer


async def test_a_model_that_trtexec_cannot_read_has_no_command():
    async with explore(Path(__file__).parents[1] / "samples/model.tflite") as driver:
        await driver.press("exclamation_mark")
        assert "builds only from ONNX" in driver.text()


async def test_the_version_slider_comes_and_goes_with_the_runtime(zoo):
    async with explore(zoo("resnet50"), scenario=Scenario(tensorrt="10.3")) as driver:
        await driver.press("shift+tab up right")
        assert driver.explorer.report.scenario.tensorrt == "10.4"
        await driver.press("r")
        assert "TensorRT ◂" not in driver.text()
        await driver.press("R")
        assert "TensorRT ◂ 10.4" in driver.text()


async def test_the_device_table_says_where_an_engine_cannot_load():
    async with explore(write_engine(), size=(120, 50)) as driver:
        await driver.press("3")
        assert re.search(r"rtx3090.* may fail", driver.text())
        assert re.search(r" t4.* cannot load", driver.text())


async def test_a_triton_folder_files_its_decisions_where_the_gate_reads_them(haoline):
    add_version(name="pixels")
    Path("det/config.pbtxt").write_text(CONFIG)
    assert haoline("inspect", "det", "--fail-on", "risk>=high")[0] == 1
    async with explore(Path("det")) as driver:
        await driver.press("2 a")
    assert haoline("inspect", "det", "--fail-on", "risk>=high")[0] == 0
