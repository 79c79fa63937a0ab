from haoline_analysis import Scenario
from scripts.driver import explore
from tests.hub_files import LLAMA_70B, write_folder

SHALLOW = LLAMA_70B | {"num_hidden_layers": 12}


def move(driver, name, value):
    driver.explorer._choose(next(each for each in driver.explorer.controls.all() if each.name == name), value)
    return driver.settle()


async def test_a_decoder_has_a_servers_sliders_and_no_rate_unless_it_fits():
    async with explore(write_folder("m", SHALLOW, {}), scenario=Scenario(hardware="l4")) as driver:
        assert "no speed" in driver.text() and "tokens/s" not in driver.text()
        wanted = {"GPUs": "2", "Link": "pcie5", "Prompt": "2k", "Output": "64", "KV type": "fp8", "Memory": "0.95"}
        for name, value in wanted.items():
            await move(driver, name, value)
        setup = driver.explorer.report.estimate.service.setup
        taken = (setup.layout.gpus, setup.link.gbs, setup.prompt, setup.output, setup.kv_bits, setup.memory_share)
        assert taken == (2, 64, 2048, 64, 8, 0.95)
        assert "tokens/s" in driver.text()
        await move(driver, "GPUs", "3")
        assert "64 attention heads" in driver.text()
        await move(driver, "Quantization", "q4_k_m")
        report = driver.explorer.report
        assert (report.estimate.runtime, report.estimate.gpus, report.scenario.kv_precision) == ("llama.cpp", 2, None)
        await driver.press("r")
        assert (driver.explorer.report.estimate.runtime, driver.explorer.report.scenario.serves) == ("eager", False)


async def test_devices_are_ranked_and_a_load_moves_the_sliders():
    async with explore(write_folder("m", SHALLOW, {}), scenario=Scenario(hardware="l40s")) as driver:
        await driver.press("3")
        table = driver.explorer.tab.table
        rates = [point.speed.total for point in table.points if point.speed and point.fits]
        assert rates == sorted(rates, reverse=True) and table.points[0].device.id == "b200"
        assert "Total against each user" in driver.text()
        await driver.press("a")
        await driver.type("100 users 200 tok/s")
        await driver.press("enter")
        best = table.fleets[0].service
        table.action_choose()
        await driver.settle()
        assert driver.explorer.report.generation.speed == best.speed
        assert best.speed.per_user >= 200
        await driver.press("exclamation_mark")
        assert "vllm serve m" in driver.text()
