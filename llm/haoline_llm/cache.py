"""Finished answers, on disk. Whatever goes wrong here is only a miss."""

from __future__ import annotations

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Iterator
from typing import Any

import diskcache
from diskcache.core import MODE_PICKLE

from haoline_analysis.base import folders

_SIZE_LIMIT_BYTES = 32 * 2**20
_FAULTS = (OSError, sqlite3.Error, diskcache.Timeout, ValueError)


class _NoPickle(diskcache.Disk):  # type: ignore[misc]
    """Keys and values are strings, which diskcache stores as they are. It would unpickle a row marked otherwise."""

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        if mode == MODE_PICKLE or filename is not None:
            raise ValueError("not a row that HaoLine wrote")
        return super().fetch(mode, filename, value, read)


def key_of(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@contextlib.contextmanager
def _opened() -> Iterator[Any]:
    folder = folders.cache() / "summaries-1"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with diskcache.Cache(str(folder), 2, _NoPickle, size_limit=_SIZE_LIMIT_BYTES, disk_min_file_size=2**30) as cache:
        yield cache


def fetch(key: str) -> str | None:
    with contextlib.suppress(*_FAULTS), _opened() as cache:
        return answer if isinstance(answer := cache.get(key), str) else None
    return None


def store(key: str, answer: str) -> None:
    for _ in range(2):
        try:
            with _opened() as cache:
                cache.set(key, answer)
            return
        except sqlite3.OperationalError:
            return
        except sqlite3.DatabaseError:  # corrupt: start afresh, or nothing would ever be cached again
            for path in (folders.cache() / "summaries-1").glob("cache.db*"):
                with contextlib.suppress(OSError):
                    path.unlink()
        except _FAULTS:
            return
