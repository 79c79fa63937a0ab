"""Tell a trace's format from its content, and hand it to that format's reader."""

from __future__ import annotations

import contextlib
import csv
import re
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from gzip import BadGzipFile
from pathlib import Path

from haoline_analysis.base import files
from haoline_analysis.base.errors import DAMAGE, HaolineError
from haoline_analysis.formats.traces import chrome, kernel_tables, nsys, rocprof, smi, source
from haoline_analysis.hardware.telemetry import Sample
from haoline_analysis.traces.trace import Recorder, Total, Trace

_SUPPORTED = (
    "HaoLine reads ONNX Runtime and PyTorch profiles, Nsight Systems SQLite and CSV, rocprof, trtexec profiles, "
    "and nvidia-smi, rocm-smi and amd-smi logs."
)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise HaolineError(f"{path} is too large ({error}). Record a shorter run.") from None
    except (*DAMAGE, BadGzipFile, zlib.error, csv.Error, sqlite3.Error) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise HaolineError(f"{path} is truncated or damaged ({cause[:80]}). Copy or record it again.") from error
    except OSError as error:
        raise files.unreadable(path, error) from None


def read(path: Path, columns: Sequence[str] = ()) -> Trace | list[Sample]:
    """A trace, or a sensor log. `columns` names those of an nvidia-smi log that has no header."""
    with _explained(path):
        head = source.head(path)
        opening = files.decode(head)
        if head.startswith(b"SQLite format 3"):
            return nsys.read(path)
        if head.startswith(b"NVIDIA Tegra Profiler Report") or path.suffix in (".nsys-rep", ".qdrep"):
            raise HaolineError(f"{path} is Nsight's own format. Convert it: nsys export --type sqlite {path.name}")
        if columns or smi.is_log(opening):
            return smi.read(path, opening, columns)
        if re.match(r'\s*\{\s*"rocprofiler-sdk-tool"', opening):
            return rocprof.read(path)
        if is_layer_profile(opening):
            return _layers(path)
        if re.match(r"\s*(\{\s*\"|\[\s*[{\]])", opening):
            return chrome.read(path)
        if trace := kernel_tables.read(path):
            return trace
    raise HaolineError(f"{path} is not a trace that can be recognised. {_SUPPORTED}")


def read_trace(path: Path) -> Trace:
    if not isinstance(found := read(path), Trace):
        raise HaolineError(f"{path} is a sensor log, not a trace. Give it to `haoline diagnose` as --telemetry.")
    return found


def read_samples(path: Path, columns: Sequence[str] = ()) -> list[Sample]:
    if isinstance(found := read(path, columns), Trace):
        raise HaolineError(f"{path} is a trace. --telemetry takes an nvidia-smi, rocm-smi or amd-smi log.")
    return found


def is_layer_profile(opening: str) -> bool:
    return bool(re.match(r'\s*\[\s*\{\s*"count"', opening) or '"averageMs"' in opening)


def _layers(path: Path) -> Trace:
    from haoline_analysis.formats.tensorrt.profile import layer_times

    with source.text(path) as stream:
        rows, runs = layer_times(path, stream.read(source.LARGEST_VALUE))
    totals = [Total(name, 1, round(ms * 1e6)) for name, ms in rows]
    return Trace(path, "trtexec", Recorder().events(), (), totals=totals, runs=runs or 0)
