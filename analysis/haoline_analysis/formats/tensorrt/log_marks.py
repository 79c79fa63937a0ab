"""Tell a trtexec log by its first lines."""

from __future__ import annotations

from pathlib import Path


def is_log(path: Path) -> bool:
    """Whether this is a log that trtexec wrote."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(16).startswith(b"&&&& RUNNING")
