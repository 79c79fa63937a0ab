"""Inputs and outputs that pass between child processes as files. They go by position, since names change."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from haoline_analysis.compare.values import Array
from haoline_analysis.formats.convert import lite

Json = dict[str, Any]
Compute = Callable[[Sequence[Array]], Sequence[Array]]


def save(path: Path, arrays: Iterable[Array]) -> str:
    """Write arrays to an .npz file, and give its path."""
    np.savez(path, *(each.astype(str) if each.dtype == object else each for each in arrays))
    return str(path)


def load(path: str | Path) -> list[Array]:
    with np.load(path) as stored:
        return [stored[name] for name in stored.files]


def expected_at(feed: str) -> Path:
    """Name the file that holds the original's outputs for a feed."""
    return Path(feed).with_suffix(".expected.npz")


def cause(error: BaseException) -> str:
    """Give the line that says most of a framework's error: their outer errors only say which step failed."""
    while error.__cause__ is not None:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return (lines[-1] if "TorchScript" in lines[0] else lines[0])[:240].rstrip(".")


def record(compute: Compute, request: Mapping[str, Any]) -> Json:
    """Run the original and keep its outputs, on the main feeds and on the first feed of another size that it takes.

    Gives the groups of feeds that ran, and the reason if none did.
    """

    def run(feed: str) -> None:
        save(expected_at(feed), map(np.asarray, compute(load(feed))))

    try:
        for feed in request["feeds"]:
            run(feed)
    except Exception as error:  # whatever the framework or the model raises
        return {"groups": [], "unrunnable": f"the original does not run on these inputs ({cause(error)})"}
    for feed in request["other_feeds"]:
        try:
            run(feed)
        except Exception:  # many models declare a size open, and take only one
            continue
        return {"groups": [request["feeds"], [feed]], "unrunnable": None}
    return {"groups": [request["feeds"]], "unrunnable": None}


def partners(wanted: Sequence[str], offered: Sequence[str]) -> list[str | None]:
    """Find each name among a converted model's, which may be respelled or have the number of a tensor added.

    The rest are matched by position, if as many are left on each side.
    """
    spellings = zip(wanted, lite.identifiers(wanted), (f"{name}:0" for name in wanted), strict=True)
    found = [next((each for each in names if each in offered), None) for names in spellings]
    spare = [name for name in offered if name not in found]
    if len(spare) != found.count(None):
        return found
    return [spare.pop(0) if name is None else name for name in found]
