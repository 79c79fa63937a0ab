"""Nsight Systems' SQLite export. Its metadata tables hold host names and environments, and are never read."""

from __future__ import annotations

import contextlib
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from haoline_analysis.base import text
from haoline_analysis.base.errors import FileError
from haoline_analysis.formats.traces import source
from haoline_analysis.traces.trace import NONE, Event, Recorder, Trace

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_DIRECTIONS = {1: "HtoD", 2: "DtoH", 8: "DtoD", 10: "PtoP"}
_PAGEABLE = 0


def read(path: Path) -> Trace:
    with contextlib.ExitStack() as stack:
        file = path
        if source.is_gzipped(path):
            file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "trace.sqlite")
            with source.binary(path) as packed, file.open("wb") as plain:
                while plain.write(packed.read(2**20)):
                    if plain.tell() > source.LARGEST_UNPACKED:
                        raise MemoryError(f"over {text.size(source.LARGEST_UNPACKED)} when unpacked")
        address = f"{file.absolute().as_uri()}?mode=ro&immutable=1"
        database = stack.enter_context(contextlib.closing(sqlite3.connect(address, uri=True)))
        database.text_factory = lambda data: data.decode("utf-8", "replace")
        return _trace(path, database)


def _trace(path: Path, database: sqlite3.Connection) -> Trace:
    # Tables only: a view would run the file's own SQL.
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    if not tables & {f"{_CUPTI}KERNEL", f"{_CUPTI}MEMCPY"}:
        raise FileError(path, "holds no CUDA kernels. Record with nsys profile --trace=cuda, and export that.")

    def rows(table: str, columns: str) -> Iterator[Any]:
        if table in tables:
            present = {row[1] for row in database.execute(f"PRAGMA table_info({table})")}
            chosen = (f'"{name}"' if name in present else "NULL" for name in columns.split())
            yield from database.execute(f"SELECT {', '.join(chosen)} FROM {table}")

    recorder = Recorder()
    strings = dict(rows("StringIds", "id value"))

    def key(process: int | None, correlation: int | None) -> int:
        """Correlation ids repeat across processes."""
        return NONE if correlation is None else ((process or 0) >> 24 & 0xFFFFFFF) << 32 | correlation

    def gpu_work(kind: Event, label: int, row: Any) -> None:
        recorder.add(kind, label, row[0], row[1], row[2] or 0, row[3] or 0, key(row[4], row[5]))

    common = "start end deviceId streamId globalPid correlationId"
    for row in rows(f"{_CUPTI}KERNEL", f"{common} demangledName shortName gridX gridY gridZ blockX blockY blockZ"):
        geometry = "" if row[8] is None else "{}×{}×{} / {}×{}×{}".format(*row[8:])
        gpu_work(Event.KERNEL, recorder.label(str(strings.get(row[6]) or strings[row[7]]), geometry), row)
    for row in rows(f"{_CUPTI}MEMCPY", f"{common} copyKind srcKind dstKind"):
        pageable = " (Pageable)" if _PAGEABLE in row[7:] else ""
        name = f"Memcpy {_DIRECTIONS.get(row[6], '')}{pageable}"
        gpu_work(Event.COPY, recorder.label(name), row)
    for row in rows(f"{_CUPTI}MEMSET", common):
        gpu_work(Event.MEMSET, recorder.label("Memset"), row)
    for start, end, thread, correlation, name in rows(f"{_CUPTI}RUNTIME", "start end globalTid correlationId nameId"):
        label = recorder.label(str(strings.get(name, "")))
        recorder.add(Event.CALL, label, start, end, 0, thread or 0, key(thread, correlation))
    for start, end, thread, name, name_id in rows("NVTX_EVENTS", "start end globalTid text textId"):
        if end is not None and (title := name or strings.get(name_id)):
            recorder.add(Event.RANGE, recorder.label(str(title)), start, end, 0, thread or 0)
    gpu = next((text.clean(str(name)) for (name,) in rows("TARGET_INFO_GPU", "name") if name), None)
    return Trace(path, "nsys-sqlite", recorder.events(), recorder.labels(), gpu)
