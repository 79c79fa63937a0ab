"""The explorer on a pseudo-terminal of 120×36, from sending a key to reading what it draws."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.measure import Score
from benchmarks.models import fetch
from scripts.pty_session import Terminal
from tests.hub_files import TRILLION, write_folder
from tests.large_graphs import write_graph

_REPEATS_A_SECOND, _HELD_S, _QUIET_S = 30, 3, 0.5
_DOWN = b"\x1b[B"


@contextlib.contextmanager
def _opened(python: Path, *arguments: object) -> Iterator[Terminal]:
    with contextlib.closing(Terminal(arguments, python=str(python), LANG="en_US.UTF-8")) as session:
        yield session


def _ready(session: Terminal, keys: bytes = b"") -> None:
    session.until(b"Whole model")
    session.send(keys)
    session.drain(1.5)


def _start_s(python: Path, model: Path) -> list[float]:
    start, times = time.perf_counter(), []
    with _opened(python, model) as session:
        for drawn in (b"Starting", b"Whole model"):
            session.until(drawn)
            times.append(time.perf_counter() - start)
    return times


def _key_ms(session: Terminal, keys: Sequence[bytes], drawn: bytes) -> float:
    times = []
    for key in keys:
        start = time.perf_counter()
        session.send(key)
        session.until(drawn)
        times.append(1000 * (time.perf_counter() - start))
        session.drain(0.2)
    return statistics.median(times)


def _diagram_ms(python: Path, model: Path) -> float:
    """The first of a session, when nothing is laid out yet, until its boxes are drawn."""
    with _opened(python, model) as session:
        _ready(session)
        return _key_ms(session, [b"v"], "┴─".encode())


def _hold(session: Terminal, keys: Sequence[bytes]) -> tuple[float, float]:
    """The kilobytes drawn, and the milliseconds for which drawing went on after the release."""
    count = 0
    for repeat in range(_REPEATS_A_SECOND * _HELD_S):
        count += session.listen(1 / _REPEATS_A_SECOND)
        session.send(keys[repeat % len(keys)])
    released = time.perf_counter()
    count += session.drain(_QUIET_S)
    return count / 1000, 1000 * (time.perf_counter() - released - _QUIET_S)


def results(python: Path, folder: Path, scratch: Path) -> Iterator[Score]:
    llama = fetch("llama_7b", folder)
    frame_s, tree_s = map(statistics.median, zip(*(_start_s(python, llama) for _ in range(9)), strict=True))
    yield Score("First frame", frame_s, 0.4, " s")
    yield Score("The tree of Llama-7B", tree_s, 0.7, " s")
    with _opened(python, llama, "--hardware", "a100-80") as session:
        _ready(session)
        # Every step is to a size that has not been seen, so nothing comes from the cache.
        yield Score("Slider step to a new size, Llama-7B", _key_ms(session, [b"b", b"t"] * 7, b"Est. "), 25, " ms")
        yield Score("Slider step to a new device", _key_ms(session, [b"d"] * 9, b"Est. "), 50, " ms")
        held = [b"B"] * 7 + [b"T"] + [b"b"] * 7 + [b"T"]
        yield Score("Settling after a slider is held for 3 s", _hold(session, held)[1], 200, " ms")
    with _opened(python, write_folder(scratch / "trillion", TRILLION, {}), "--hardware", "h200") as session:
        _ready(session)
        step_ms = _key_ms(session, [b"b", b"t"] * 7, b" GiB")  # what does not fit shows no speed
        yield Score("Slider step to a new size, a trillion parameters", step_ms, 50, " ms")
    yield Score(
        "Opening a diagram, Llama-7B", statistics.median(_diagram_ms(python, llama) for _ in range(5)), 100, " ms"
    )
    with _opened(python, llama) as session:
        _ready(session, b"f")  # a list of 1,000 rows and more
        yield Score("Holding Down for 3 s", _hold(session, [_DOWN])[0], 100, " kB")
        yield Score("Idle for 5 s", session.listen(5), 0, " B")
    with _opened(python, write_graph("chain", 100_000, scratch / "graph.onnx")) as session:
        _ready(session, b"+G")
        yield Score("Cursor move, 100,000 nodes", _key_ms(session, [b"k"] * 41, b"7m"), 16, " ms")
