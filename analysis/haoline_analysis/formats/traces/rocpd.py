"""rocprofv3's SQLite, its default from ROCm 7. The tables of nodes and processes are private, and are never read."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from haoline_analysis.base import text
from haoline_analysis.base.errors import FileError
from haoline_analysis.formats.traces.database import Database
from haoline_analysis.formats.traces.rocprof import kernel_name
from haoline_analysis.traces.trace import NONE, Event, Recorder, Trace

_DISPATCHES = "rocpd_kernel_dispatch"
_GEOMETRY = " ".join(f"{side}_size_{axis}" for side in ("grid", "workgroup") for axis in "xyz")
_CALL_CATEGORIES = ("HIP_RUNTIME_API", "rocm_hip_api")  # rocprofv3's, and rocprof-sys's


def is_rocpd(database: Database) -> bool:
    return any(table.startswith("rocpd_") for table in database.tables)


def read(path: Path, database: Database) -> Trace:
    recorder = Recorder()
    names = set()
    # Each process has its own set of tables, told apart by how their names end.
    endings = sorted(table.removeprefix(_DISPATCHES) for table in database.tables if table.startswith(_DISPATCHES))
    for number, ending in enumerate(endings):
        process = _Process(database, ending, number, recorder)
        names |= process.add_kernels()
        process.add_copies()
        process.add_regions()
    if not names:
        raise FileError(path, "holds no kernels as rocprofv3 writes them. Record with rocprofv3 --kernel-trace.")
    gpu = text.clean(names.pop()) if len(names) == 1 else None
    return Trace(path, "rocprofv3-sqlite", recorder.events(), recorder.labels(), gpu or None)


class _Process:
    def __init__(self, database: Database, ending: str, number: int, recorder: Recorder) -> None:
        self._database = database
        self._ending = ending
        self._number = number
        self._recorder = recorder
        self._strings = dict(self._rows("string", "id string"))
        self._agents = {row[0]: row[1:] for row in self._rows("info_agent", "id type product_name")}
        self._events = {row[0]: row[1:] for row in self._rows("event", "id category_id stack_id")}
        # Schema 4 moves times and places out of each row, into tables of their own.
        self._times = dict(self._rows("timestamp", "id value"))
        self._tracks = {row[0]: row[1:] for row in self._rows("track", "id agent_id queue_id tid")}

    def _rows(self, table: str, columns: str) -> Iterator[Any]:
        return self._database.rows(f"rocpd_{table}{self._ending}", columns)

    def _timed(self, table: str, columns: str) -> Iterator[Any]:
        """Each row's start, end, agent, queue, thread and event, then its own columns."""
        for row in self._rows(table, f"start_id end_id track_id start end agent_id queue_id tid event_id {columns}"):
            if row[0] is None:
                yield row[3:]
            else:
                yield (self._times[row[0]], self._times[row[1]], *self._tracks[row[2]], *row[8:])

    def _key(self, event: int | None) -> int:
        """A call and its work share `stack_id`. The column named `correlation_id` is the user's own."""
        stack = self._events.get(event, (None, None))[1]
        return self._number << 40 | stack if stack else NONE

    def add_kernels(self) -> set[str]:
        """Record the kernels, and give the names of the GPUs that ran them."""
        symbols = self._rows("info_kernel_symbol", "id display_name kernel_name")
        names = {number: kernel_name(shown or mangled or "") for number, shown, mangled in symbols}
        used = set()
        rows = self._timed("kernel_dispatch", f"kernel_id {_GEOMETRY}")
        for start, end, agent, queue, _, event, kernel, *sizes in rows:
            name = names.get(kernel) or f"kernel {kernel}"
            label = self._recorder.label(name, "{}×{}×{} / {}×{}×{}".format(*sizes))
            self._recorder.add(Event.KERNEL, label, start, end, agent, queue or 0, self._key(event))
            used.add(agent)
        return {str(self._agents.get(agent, (None, None))[1] or "") for agent in used}

    def add_copies(self) -> None:
        label = self._recorder.label("Memcpy")
        for start, end, _, queue, _, event, *ends in self._timed("memory_copy", "dst_agent_id src_agent_id"):
            gpus = [agent for agent in ends if self._agents.get(agent, (None,))[0] == "GPU"]
            if gpus:
                self._recorder.add(Event.COPY, label, start, end, gpus[0], queue or 0, self._key(event))

    def add_regions(self) -> None:
        for start, end, _, _, thread, event, name in self._timed("region", "name_id"):
            category = str(self._strings.get(self._events.get(event, (None,))[0]))
            if category.startswith(_CALL_CATEGORIES):
                label = self._recorder.label(str(self._strings.get(name, "")))
                self._recorder.add(Event.CALL, label, start, end, 0, thread or 0, self._key(event))
