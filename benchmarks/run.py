"""Measure the speed and memory targets. Exits 1 if one is missed.  Usage: python -m benchmarks.run"""

from __future__ import annotations

import asyncio
import gzip
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from haoline_analysis import Scenario
from haoline_analysis.settings import Settings
from scripts.driver import Driver, explore

ROOT = Path(__file__).parents[1]
HAOLINE = Path(sys.executable).with_name("haoline")
RUNS = 7

# A child's peak memory starts from its parent's, so each run is started from a small interpreter.
_MEASURE = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status != 0)
"""

Result = tuple[str, float, float, str]  # what, measured, target, unit


def write_heavy(path: Path) -> None:
    from tests.nets import Net

    net = Net()
    x = net.input(["batch", 1000])
    for _ in range(100):
        x = net.Relu(net.MatMul(x, net.weight(1000, 1000)))
    net.save(path=path)


def write_long(path: Path) -> None:
    from tests.nets import Net

    net = Net()
    x, weight = net.input(["batch", 8]), net.weight(8, 8)
    for _ in range(50_000):
        x = net.Softsign(net.Mul(x, weight))
    net.save(path=path)


def inspect(name: str, path: Path) -> Iterator[Result]:
    command = [sys.executable, "-S", "-c", _MEASURE, HAOLINE, "inspect", path]
    runs = [list(map(float, subprocess.check_output(command).split())) for _ in range(RUNS)]
    yield f"`inspect`, {name}", statistics.median(run[0] for run in runs), 1, "s"
    yield f"`inspect`, {name}, peak memory", max(run[1] for run in runs) / 1e6, 150, "MB"


async def press_ms(driver: Driver, key: str) -> float:
    """From the key to the redrawn screen, as CPU time of every thread: the test pilot's own waits are idle."""
    start = time.process_time()
    await driver.press(key)
    return 1000 * (time.process_time() - start)


async def keys(path: Path, first: str, timed: str, scenario: Scenario) -> float:
    async with explore(path, scenario=scenario, settings=Settings()) as driver:
        await driver.press(first)
        # An unbound key measures what the pilot spends on its own polling.
        idle = statistics.median([await press_ms(driver, "f12") for _ in range(RUNS)])
        return statistics.median([await press_ms(driver, key) for key in timed.split()]) - idle


def results(folder: Path) -> Iterator[Result]:
    llama, heavy, long = (folder / f"{name}.onnx" for name in ("llama", "heavy", "long"))
    llama.write_bytes(gzip.decompress((ROOT / "tests/models/llama_7b.onnx.gz").read_bytes()))
    write_heavy(heavy)
    write_long(long)
    yield from inspect("Llama-7B", llama)
    yield from inspect("400 MB of embedded weights", heavy)
    scenario = Scenario(hardware="a100-80", precision="fp16")
    # Every step is to a size that has not been seen, so nothing comes from the cache.
    yield "Slider step, Llama-7B", asyncio.run(keys(llama, "", "b t b t b t b t b", scenario)), 100, "ms"
    yield "Cursor move, 100,000 nodes", asyncio.run(keys(long, "plus G", "k " * 61, scenario)), 16, "ms"


def main() -> None:
    missed = False
    print("| Benchmark | Measured | Target |\n|---|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, measured, target, unit in results(Path(folder)):
            missed |= measured > target
            print(f"| {name} | {measured:.3g} {unit} | {target} {unit}{' MISSED' * (measured > target)} |", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
