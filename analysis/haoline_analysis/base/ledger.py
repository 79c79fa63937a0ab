"""The files that a job reads: no output may replace one, and what was read from one that has changed is stale."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from haoline_analysis.base.errors import HaolineError

Stamp = tuple[int, int, int] | None  # size, time and inode; None for a file that is absent

# Outermost first.
_ledgers: ContextVar[tuple[dict[Path, Stamp], ...]] = ContextVar("ledgers", default=())


@contextlib.contextmanager
def kept() -> Iterator[Mapping[Path, Stamp]]:
    """Record the inputs of the work inside, each as it was when first met."""
    ledger: dict[Path, Stamp] = {}
    token = _ledgers.set((*_ledgers.get(), ledger))
    try:
        yield ledger
    finally:
        _ledgers.reset(token)


def note(path: Path) -> None:
    """Enter an input, whether or not it is ever opened: external weights seldom are."""
    for ledger in _ledgers.get():
        if path not in ledger:
            ledger[path] = _stamp(path)


def changed(ledger: Mapping[Path, Stamp]) -> list[Path]:
    """Find the files that have been written, replaced, removed or made since they were entered."""
    return [path for path, stamp in ledger.items() if _stamp(path) != stamp]


@functools.cache
def watch_opens() -> None:
    """Have the outermost ledger take every file that is opened for reading, so that no reader can forget to."""
    sys.addaudithook(_audit)


def refuse_input(target: Path) -> None:
    """Refuse an output that is one of the files read so far, under any of its names."""
    if not _ledgers.get() or _stamp(target) is None:
        return
    for path in list(_ledgers.get()[0]):
        with contextlib.suppress(OSError, ValueError):
            if target.samefile(path):
                raise HaolineError(f"{target} is an input of this command, and is left as it is. Choose another file.")


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(arguments[0], str | Path) and not arguments[2] & os.O_WRONLY:
        for ledger in _ledgers.get()[:1]:
            ledger.setdefault(Path(arguments[0]), None)


def _stamp(path: Path) -> Stamp:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(found.st_mode):
        return None
    return found.st_size, found.st_mtime_ns, found.st_ino
