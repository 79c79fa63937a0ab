"""Files that a model names must lie in its folder."""

from __future__ import annotations

import os
from pathlib import Path

from haoline_analysis.base import ledger


def inside(folder: Path, name: str) -> Path | None:
    """None if the name, or a link on its way, leads out. A Hugging Face snapshot may link to its repository's blobs."""
    relative = Path(name)
    if relative.is_absolute() or ".." in relative.parts or "\0" in name:
        return None
    # Path.resolve raises on a loop of links.
    home, target = (Path(os.path.realpath(path)) for path in (folder, folder / relative))
    blobs = [parent.with_name("blobs") for parent in home.parents if parent.name == "snapshots"]
    if not target.is_relative_to(home) and target.parent not in blobs:
        return None
    ledger.note(folder / relative)
    return folder / relative
