"""What a path is, for someone who is looking for a model to open."""

from __future__ import annotations

from pathlib import Path

from haoline_analysis.formats import discovery


def is_collection(path: Path) -> bool:
    """Whether it is a folder to browse, and not a model that is stored as one."""
    return path.is_dir() and not discovery.opens_as_one(path)


def is_model_file(path: Path) -> bool:
    """Whether its name is that of a model."""
    return discovery.SUFFIXES.fullmatch(path.suffix) is not None
