"""trtexec's flags by version, and the commands that need no analysis."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable
from pathlib import Path

from haoline_analysis.base import releases
from haoline_analysis.base.releases import Release

DETAILED = "--profilingVerbosity=detailed"

# The flags that not every release from 8.6 on obeys: the first that does, and the first that no longer does.
# From samples/common/sampleOptions.cpp on each release branch of github.com/NVIDIA/TensorRT.
_SPANS: dict[str, tuple[Release, Release | None]] = {
    "--fp16": ((0,), (11, 0)),
    "--int8": ((0,), (11, 0)),
    "--bf16": ((9, 0), (11, 0)),
    "--fp8": ((8, 6), (11, 0)),
    "--int4": ((10, 1), (11, 0)),
    "--stronglyTyped": ((9, 0), (11, 0)),
    "--separateProfileRun": ((0,), (11, 0)),
    "--inputIOFormats=fp16:chw": ((0,), (11, 0)),
    "--hardwareCompatibilityLevel=ampere+": ((8, 6), None),
    "--hardwareCompatibilityLevel=sameComputeCapability": ((10, 9), None),
}


def obeys(release: Release, flag: str) -> bool:
    """Tell whether that release's trtexec acts on a flag."""
    first, dropped = _SPANS.get(flag, ((0,), None))
    return first <= release and (dropped is None or release < dropped)


def spell(release: Release, flags: Iterable[str]) -> str:
    """Write one quoted shell line, of those flags that the release obeys."""
    kept = [flag for flag in dict.fromkeys(flags) if obeys(release, flag)]
    return shlex.join(["trtexec", *kept])


def stem_of(path: Path | None) -> Path:
    """Drop the suffix from the path of a model, an engine or a layer file."""
    if path is None:
        return Path("model")
    name = re.sub(r"(\.(engine|plan|trt))?\.(layers|graph)\.json$", "", path.name)
    if name == path.name:
        name = path.stem
    return path.with_name(name or "model")


def unused(stem: Path) -> Path:
    """Give a stem under which a build replaces no engine and no layer file."""
    candidate = stem
    number = 1
    while any(Path(f"{candidate}.{ending}").exists() for ending in ("engine", "layers.json")):
        number += 1
        candidate = Path(f"{stem}-{number}")
    return candidate


def _release(version: str | None) -> Release:
    return releases.numbers(version or "") or releases.NEWEST


def export_command(engine: Path | None, version: str | None) -> str:
    """Write the command that lists and times the layers of an engine, built with that version.

    The detail of the list was settled when the engine was built, so no verbosity is asked for.
    """
    stem = stem_of(engine)
    flags = [
        f"--loadEngine={engine or 'model.engine'}",
        f"--exportLayerInfo={stem}.layers.json",
        f"--exportProfile={stem}.profile.json",
        "--separateProfileRun",
    ]
    return spell(_release(version), flags)


def detailed_build_command(path: Path | None, version: str | None) -> str:
    """Write the plainest build that records every layer's details, for the engine or layer file at `path`."""
    stem = stem_of(path)
    output = unused(stem)
    flags = [
        f"--onnx={stem}.onnx",
        f"--saveEngine={output}.engine",
        DETAILED,
        f"--exportLayerInfo={output}.layers.json",
    ]
    return spell(_release(version), flags)
