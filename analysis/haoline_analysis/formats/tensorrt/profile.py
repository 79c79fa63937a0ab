"""Per-layer times from `trtexec --exportProfile`."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections import defaultdict, deque
from pathlib import Path
from typing import Any

import numpy as np

from haoline_analysis.base import text
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.formats.tensorrt.layers import files_beside
from haoline_analysis.formats.traces import source
from haoline_analysis.graph import Graph
from haoline_analysis.report import Measured

# trtexec does not escape names, so a quote in one breaks the JSON.
_ROW = re.compile(r'"name"\s*:\s*"(.*?)"\s*,\s*"timeMs".*?"averageMs"\s*:\s*([-+.\deE]+)', re.DOTALL)
_COUNT = re.compile(r'"count"\s*:\s*(\d+)')


def read_profile(path: Path, graph: Graph) -> Measured:
    if graph.engine is None:
        raise HaolineError(f"--profile takes an engine's layer times, and {graph.path.name} is no engine. Drop it.")
    with source.text(path) as stream:
        rows, runs = layer_times(path, stream.read(source.LARGEST_VALUE))
    by_name: dict[str, deque[float]] = defaultdict(deque)
    for name, ms in rows:
        by_name[name].append(ms)
    times = np.array([by_name[node.name].popleft() if by_name[node.name] else math.nan for node in graph.nodes])
    matched = int(np.count_nonzero(~np.isnan(times)))
    if graph.nodes and not matched:
        raise HaolineError(f"No layer in {path} is in {graph.path.name}. Give the profile of this same engine.")
    return Measured(path, times, math.fsum(ms for _, ms in rows), runs, len(rows) - matched)


def beside(graph: Graph) -> Path | None:
    for file in files_beside(graph.path.absolute(), "profile.json") if graph.nodes else ():
        with contextlib.suppress(HaolineError, OSError, EOFError):
            if not read_profile(file, graph).unmatched:
                return file
    return None


def layer_times(path: Path, content: str) -> tuple[list[tuple[str, float]], int | None]:
    """Each layer's mean milliseconds, and the number of runs."""
    if not content.strip():
        raise HaolineError(f"{path} is empty. Export it again with trtexec --exportProfile.")
    if content.lstrip().startswith("[") and not content.rstrip().endswith("]"):
        raise HaolineError(f"{path} is truncated. Export it again with trtexec --exportProfile.")
    try:
        document: Any = json.loads(content, strict=False)
        pairs = [(row["name"], row["averageMs"]) for row in document if isinstance(row, dict) and "count" not in row]
    except (ValueError, RecursionError):
        pairs = _ROW.findall(content)
    except (TypeError, KeyError):
        pairs = []
    try:
        rows = [(text.clean(str(name)), float(ms)) for name, ms in pairs]
    except (TypeError, ValueError):
        rows = []
    if not rows or not all(0 <= ms < math.inf for _, ms in rows):
        raise HaolineError(f"{path} holds no valid layer times. Write them with trtexec --exportProfile.")
    runs = _COUNT.search(content)
    return rows, int(runs[1]) if runs else None
