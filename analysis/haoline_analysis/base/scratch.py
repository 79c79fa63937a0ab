"""Folders for unfinished work, which do not outlive this process."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

# It waits for its input to close, which the system does however we end. A child of ours may write a moment longer.
_JANITOR = 'read -r _; rm -rf -- "$0"; sleep 2; rm -rf -- "$0"'


@contextlib.contextmanager
def folder(inside: Path | None = None) -> Iterator[Path]:
    """Make a folder that is removed afterwards, even after SIGKILL. By default it is in the system's scratch space."""
    with tempfile.TemporaryDirectory(prefix=".haoline-", dir=inside) as name:
        path = Path(name).absolute()
        if sys.platform == "win32":
            yield path
            return
        nowhere = subprocess.DEVNULL
        command = ["/bin/sh", "-c", _JANITOR, str(path)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True
        ) as janitor:
            try:
                yield path
            finally:
                janitor.kill()
