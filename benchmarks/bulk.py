"""`compare` on long repetitive graphs, and `scan` on many models."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Score, once, repeated, typical
from tests.repetitive import write_pair

_LOOP = """
import pathlib, sys
from haoline_analysis import analyze, load
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.onnx")):
    analyze(load(path)).to_dict()
"""


def compare(haoline: Path, scratch: Path) -> Iterator[Score]:
    """The variant lacks one node in 21, and its nodes are numbered afresh."""
    seconds = {}
    for nodes in (21, 3000, 6000, 30_000):
        before, after, removed = write_pair(nodes, scratch)
        seconds[nodes] = repeated([haoline, "compare", before, after], 3).seconds
        if nodes not in (3000, 6000):
            continue
        inspecting = repeated([haoline, "inspect", before], 3).seconds
        yield Score(f"`compare` over `inspect`, {nodes:,} nodes", seconds[nodes] / inspecting, 4, "×")
        once([haoline, "compare", before, after, "--json"], scratch / "compared.json")
        (change,) = json.loads((scratch / "compared.json").read_text())["changes"]
        wrong = sum(change["added"].values()) + abs(sum(change["removed"].values()) - removed)
        yield Score(f"`compare`, {nodes:,} nodes, layers wrongly added or removed", wrong, 0, "")
    growth = (seconds[30_000] - seconds[21]) / (seconds[3000] - seconds[21])
    yield Score("`compare`, time for ten times the nodes", growth, 13, "×")


def _registry(models: int, scratch: Path) -> Path:
    folder = scratch / f"registry{models}"
    folder.mkdir()
    model, _, _ = write_pair(60, scratch)
    for number in range(models):
        shutil.copy(model, folder / f"model{number}.onnx")
    return folder


def scan(scripts: Path, scratch: Path) -> Iterator[Score]:
    """The loop only analyses. The scan also writes two reports for each model."""
    folders = {models: _registry(models, scratch) for models in (1, 300, 3000)}

    def command(models: int, out: str) -> list[object]:
        return [scripts / "haoline", "scan", folders[models], "--out-dir", scratch / out]

    loop = repeated([scripts / "python", "-c", _LOOP, folders[300]], 3)
    fresh = typical([once(command(300, f"fresh{run}")) for run in range(3)])
    yield Score("`scan` over a plain loop, 300 models", fresh.seconds / loop.seconds, 1.5, "×")
    again = {}
    for models in folders:
        once(command(models, f"again{models}"))
        again[models] = repeated(command(models, f"again{models}"), 5).seconds
    growth = (again[3000] - again[1]) / (again[300] - again[1])
    yield Score(f"A rescan, time for ten times the models (3,000 took {again[3000]:.1f} s)", growth, 13, "×")
