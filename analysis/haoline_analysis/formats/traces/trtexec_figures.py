"""The single lines of a trtexec log that state a figure or a setting, in the spellings of versions 7 to 11."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from haoline_analysis.base import text
from haoline_analysis.graph import Shape

NUMBER = r"(\d{1,12}(?:\.\d{1,12})?(?:e[-+]0?\d)?)"
DIMS = r"-?\d{1,18}(?:x-?\d{1,18}){0,15}"

_WHOLE = r"(\d{1,18})\b"


def shape(written: str) -> Shape:
    """1x3x8x8 as a tuple."""
    return tuple(int(size) for size in written.split("x"))


def version(written: str) -> str:
    """8601 as 8.6.1, and 101601 as 10.16.1."""
    if found := re.fullmatch(r"(\d)(\d)(\d\d)", written) or re.fullmatch(r"(\d\d?)(\d\d)(\d\d)", written):
        return ".".join(str(int(part)) for part in found.groups())
    return written


def _mebibytes(written: str) -> int:
    return round(float(written) * 2**20)


def _megahertz(gigahertz: str) -> float:
    return round(float(gigahertz) * 1000, 3)


def _is_enabled(written: str) -> bool:
    return written == "Enabled"


def _rate(written: str) -> float | None:
    """With an explicit batch, trtexec 7 reports a throughput of 0."""
    return float(written) or None


# Most are named for the field of Run, LoggedGpu or MemoryTotals that they fill.
_FIGURES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "version": (r"TensorRT version: (\d[\d.]{2,15})", version),
    "source_file": (r"Model: (.+)", text.clean),
    "saved_engine": (r"Save engine: (.+)", text.clean),
    "loaded_engine": (r"Load engine: (.+)", text.clean),
    "precision": (r"Precision: ((?:FP|BF|INT)\d[A-Z\d+]{0,40})", str),
    "build_s": (rf"Engine built in {NUMBER} sec", float),
    "streams": (rf"(?:Inference )?Streams: {_WHOLE}", int),
    "cuda_graph": (r"CUDA Graph: (Enabled|Disabled)", _is_enabled),
    "transfers": (r"Data transfers: (Enabled|Disabled)", _is_enabled),
    "implicit_batch": (rf"Batch: {_WHOLE}", int),
    "profiles_layers": (r"(Profile: Enabled|Export profile to JSON file: \S)", bool),
    "profiles_apart": (r"Separate profiling: (Enabled|Disabled)", _is_enabled),
    "inferences": (rf"Timing trace has {_WHOLE} queries", lambda count: int(count) or None),
    "throughput_per_s": (rf"[Tt]hroughput: {NUMBER} qps", _rate),
    "name": (r"Selected Device: (.{1,80})", text.clean),
    "compute_capability": (r"Compute Capability: (\d\d?\.\d)", str),
    "sm_count": (rf"SMs: {_WHOLE}", int),
    "memory_bytes": (rf"Device Global Memory: {NUMBER} MiB", _mebibytes),
    "bus_bits": (rf"Memory Bus Width: {_WHOLE} bits", int),
    "core_clock_mhz": (rf"(?:Application )?Compute Clock Rate: {NUMBER} GHz", _megahertz),
    "memory_clock_mhz": (rf"(?:Application )?Memory Clock Rate: {NUMBER} GHz", _megahertz),
    "activation_bytes": (rf"Total Activation Memory: {_WHOLE}", int),
    "weight_bytes": (rf"Total Weights Memory: {_WHOLE}", int),
    "scratch_bytes": (rf"(?:Total|Max) Scratch Memory: {_WHOLE}", int),
    "device_persistent_bytes": (rf"Total Device Persistent Memory: {_WHOLE}", int),
    "host_persistent_bytes": (rf"Total Host Persistent Memory: {_WHOLE}", int),
    "context_bytes": (rf"Created execution context with device memory size: {NUMBER} MiB", _mebibytes),
    "allocated_bytes": (rf"Allocated activation device memory of size {_WHOLE}", int),
    "created_bytes": (rf"Created engine with size: {NUMBER} MiB", _mebibytes),
    "engine_bytes": (rf"Loaded engine size: {NUMBER} Mi?B", _mebibytes),
}
# One pattern for all, since a verbose log has a million lines. Each part has one group, so its number says which.
_ANY = re.compile("|".join(pattern for pattern, _ in _FIGURES.values()))
_NAMES = list(_FIGURES)


def figure(line: str) -> tuple[str, Any] | None:
    """The field that a line fills, and its value."""
    found = _ANY.match(line)
    if found is None or found.lastindex is None:
        return None
    name = _NAMES[found.lastindex - 1]
    return name, _FIGURES[name][1](found[found.lastindex])
