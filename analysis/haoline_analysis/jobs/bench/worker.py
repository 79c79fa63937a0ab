"""The timed loop. It runs in a child process."""

from __future__ import annotations

import contextlib
import json
import pkgutil
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from haoline_analysis.bench import inputs, processing
from haoline_analysis.formats.runtimes import Session
from haoline_analysis.hardware.probes import file_text

_FEWEST_RUNS, _MOST_RUNS = 10, 100_000
_WARM_UP_RUNS, _WARM_UP_S = 3, 0.5
_PROFILE_S, _PROFILE_RUNS = 1.0, (5, 30)
_REPORT_EVERY_S = 0.2

Json = dict[str, Any]


class _Progress:
    """Tells the parent the stage, through a file."""

    def __init__(self, path: Path) -> None:
        self.path, self.stages_ms, self._told = path, dict[str, float](), 0.0

    def tell(self, stage: str, share: float | None = None) -> None:
        if share is None or time.perf_counter() - self._told > _REPORT_EVERY_S:
            self.path.write_text(json.dumps([stage, share]), encoding="utf-8")
            self._told = time.perf_counter()

    @contextlib.contextmanager
    def timing(self, name: str, stage: str) -> Iterator[None]:
        self.tell(stage)
        start = time.perf_counter()
        yield
        self.stages_ms[name] = 1000 * (time.perf_counter() - start)


def _infer(session: Session, feeds: Json) -> tuple[int, int, int]:
    start = time.perf_counter_ns()
    session.upload(feeds)
    uploaded = time.perf_counter_ns()
    session.compute()
    computed = time.perf_counter_ns()
    session.download()
    return uploaded - start, computed - uploaded, time.perf_counter_ns() - computed


def _counters() -> dict[str, float]:
    found = {"time_s": time.time(), "cpu_s": time.process_time()}
    if sys.platform != "win32":
        import resource

        usage = resource.getrusage(resource.RUSAGE_SELF)
        found |= {"voluntary": usage.ru_nvcsw, "involuntary": usage.ru_nivcsw}
    if ticks := [int(n) for n in file_text(Path("/proc/stat")).partition("\n")[0].split()[1:9]]:
        found |= {"ticks": sum(ticks), "idle_ticks": sum(ticks[3:5])}
    return found


def _peak_bytes() -> int | None:
    """On Linux, getrusage would also count the parent's peak."""
    if found := re.search(r"VmHWM:\s*(\d+) kB", file_text(Path("/proc/self/status"))):
        return int(found[1]) * 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def _timed(session: Session, feeds: Json, request: Json, progress: _Progress) -> list[tuple[int, int, int]]:
    times, start, share = [], time.perf_counter(), 0.0
    while share < 1:
        times.append(_infer(session, feeds))
        by_clock = min((time.perf_counter() - start) / request["seconds"], len(times) / _FEWEST_RUNS)
        share = len(times) / request["runs"] if request["runs"] else max(by_clock, len(times) / _MOST_RUNS)
        progress.tell("Timing", share)
    return times


def _profile(session: Session, typical_s: float, path: Path) -> str | None:
    """Gives the reason if it fails: the timings stand without it."""
    try:
        session.profile(min(max(int(_PROFILE_S / typical_s), _PROFILE_RUNS[0]), _PROFILE_RUNS[1]), path)
    except Exception as error:  # whatever the runtime raises
        return f"The profiler failed ({type(error).__name__}), so there are no times by node."
    return None if path.exists() else "This runtime has no profiler, so there are no times by node."


def answer(request: Json) -> Json:
    progress, paths = _Progress(Path(request["progress"])), [Path(path) for path in request["inputs"]]
    with progress.timing("import", "Starting the runtime"):
        make = pkgutil.resolve_name(request["session"])
    with progress.timing("load", "Loading the model"):
        session: Session = make(Path(request["path"]), request["provider"], request["threads"])
    with progress.timing("inputs", "Preparing the inputs"):
        feeds = inputs.prepared(request["ports"], paths, request["normalize"])
    with progress.timing("first_run", "First run"):
        _infer(session, feeds)
    with progress.timing("warm_up", "Warming up"):
        warmed, asked, until = 0, request["warm_up"], time.perf_counter() + _WARM_UP_S
        while warmed < asked if asked is not None else warmed < _WARM_UP_RUNS or time.perf_counter() < until:
            _infer(session, feeds)
            warmed += 1
    before = _counters()
    times = _timed(session, feeds, request, progress)
    after, peak = _counters(), _peak_bytes()
    names = [f"sample {n}" for n in range(8)] if inputs.is_archive(paths) else [path.name for path in paths]
    top = processing.predictions(request["postprocess"], session.download(), names) if paths else []
    remarks = [session.remark]
    if request["trace"]:
        progress.tell("Profiling")
        remarks.append(_profile(session, sum(times[-1]) / 1e9, Path(request["trace"])))
    return {
        **{name: getattr(session, name) for name in ("runtime", "provider", "on_gpu", "copies_apart")},
        "stages_ms": progress.stages_ms,
        "warm_up_runs": warmed,
        "times_ns": times,
        "before": before,
        "after": after,
        "peak_bytes": peak,
        "predictions": top,
        "remarks": list(filter(None, remarks)),
    }
