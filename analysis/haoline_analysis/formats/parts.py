"""A folder that keeps its networks in files or folders of their own, when one model is wanted from it."""

from __future__ import annotations

import shlex
from pathlib import Path

from haoline_analysis import formats
from haoline_analysis.base import text
from haoline_analysis.base.errors import FileError
from haoline_analysis.formats.discovery import parts_of
from haoline_analysis.formats.options import Options
from haoline_analysis.graph import Graph


def read(path: Path, options: Options) -> Graph:
    """Read the one network of an export's folder. With several, the user must choose."""
    path = path if path.is_dir() else path.parent
    parts = parts_of(path)
    if len(parts) == 1:
        return formats.read(parts[0], options)
    if not parts:
        raise FileError(path, "is a diffusers pipeline with no weights in its folders. Download them.")
    raise FileError(
        path,
        f"is a model in {len(parts)} parts. Name one ({text.listing([str(part) for part in parts])}), "
        f"or see them all with: haoline inspect {shlex.quote(str(path))}",
    )
