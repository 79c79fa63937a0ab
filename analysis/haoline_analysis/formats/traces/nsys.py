"""Nsight Systems' SQLite export. Its metadata tables hold host names and environments, and are never read."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from haoline_analysis.base import text
from haoline_analysis.base.errors import FileError
from haoline_analysis.formats.traces.database import Database
from haoline_analysis.traces.trace import NONE, Event, Recorder, Trace

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_DIRECTIONS = {1: "HtoD", 2: "DtoH", 8: "DtoD", 10: "PtoP"}
_PAGEABLE = 0


def read(path: Path, database: Database) -> Trace:
    if "StringIds" not in database.tables and not any(table.startswith(_CUPTI) for table in database.tables):
        raise FileError(
            path, "is a database of neither Nsight Systems nor rocprofv3. For an older rocprof, give its results.csv."
        )
    if not database.tables & {f"{_CUPTI}{kind}" for kind in ("KERNEL", "MEMCPY", "GRAPH_TRACE")}:
        raise FileError(path, "holds no CUDA kernels. Record with nsys profile --trace=cuda, and export that.")
    rows = database.rows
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
    # By default, nsys times each replay of a CUDA graph as one piece, and lists none of its kernels.
    graphs = 0
    for row in rows(f"{_CUPTI}GRAPH_TRACE", f"{common} graphId"):
        gpu_work(Event.KERNEL, recorder.label(f"CUDA graph {row[6]}"), row)
        graphs += 1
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
    names = {text.clean(str(name)) for (name,) in rows("TARGET_INFO_GPU", "name") if name}
    gpu = names.pop() if len(names) == 1 else None  # it lists the machine's GPUs, used or not
    return Trace(path, "nsys-sqlite", recorder.events(), recorder.labels(), gpu, whole_graphs=graphs)
