"""Measure the speed and memory targets. Exits 1 if one is missed.  Usage: python -m benchmarks.run"""

from __future__ import annotations

import contextlib
import gzip
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from scripts.pty_session import Session
from tests.engines import engine_bytes
from tests.hub_files import write_llama_70b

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


def write_large_engine(path: Path) -> Path:
    """A sparse file whose weights are in their own section, as from TensorRT 10.9."""
    small, weights = engine_bytes(), 4 * 10**9
    body = small[56:]
    header = small[:8] + struct.pack("<QQ", 2, 80 + len(body) + weights) + small[24:32]
    sections = struct.pack("<4s4xQQ4s4xQQ", b"NGNE", 80, len(body), b"THGW", 80 + len(body), weights)
    with path.open("wb") as stream:
        stream.write(header + sections + body)
        stream.truncate(80 + len(body) + weights)
    return path


def inspect(name: str, path: Path) -> Iterator[Result]:
    command = [sys.executable, "-S", "-c", _MEASURE, HAOLINE, "inspect", path]
    runs = [list(map(float, subprocess.check_output(command).split())) for _ in range(RUNS)]
    yield f"`inspect`, {name}", statistics.median(run[0] for run in runs), 1, "s"
    yield f"`inspect`, {name}, peak memory", max(run[1] for run in runs) / 1e6, 150, "MB"


def key_ms(arguments: list[object], first: bytes, steps: list[tuple[bytes, bytes]]) -> float:
    """The median time from sending a key to reading the text that it should draw, on a real pseudo-terminal."""
    with contextlib.closing(Session(arguments, LANG="en_US.UTF-8")) as session:
        session.until(b"Whole model")
        session.send(first)
        session.drain(1)
        times = []
        for key, drawn in steps:
            start = time.perf_counter()
            session.send(key)
            session.until(drawn)
            times.append(1000 * (time.perf_counter() - start))
            session.drain(0.2)
    return statistics.median(times)


def results(folder: Path) -> Iterator[Result]:
    llama, heavy, long = (folder / f"{name}.onnx" for name in ("llama", "heavy", "long"))
    llama.write_bytes(gzip.decompress((ROOT / "tests/models/llama_7b.onnx.gz").read_bytes()))
    write_heavy(heavy)
    write_long(long)
    sharded, engine = write_llama_70b(folder / "70b"), write_large_engine(folder / "large.engine")
    yield from inspect("Llama-7B", llama)
    yield from inspect("400 MB of embedded weights", heavy)
    yield from inspect("a 70B folder of 30 shards", sharded)
    yield from inspect("a 4 GB engine", engine)
    # Every step is to a size that has not been seen, so nothing comes from the cache.
    steps = [(key, b"Est. ") for key in (b"b", b"t") * 6]
    yield "Slider step, Llama-7B", key_ms([llama, "--hardware", "a100-80"], b"", steps), 100, "ms"
    yield "Cursor move, 100,000 nodes", key_ms([long], b"+G", [(b"k", b"7m")] * 41), 16, "ms"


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
