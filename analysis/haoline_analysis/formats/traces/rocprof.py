"""rocprofv3's JSON."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from haoline_analysis.base import text
from haoline_analysis.base.errors import FileError
from haoline_analysis.formats.traces import source
from haoline_analysis.traces.trace import Event, Recorder, Trace

_LISTS = ("agents", "kernel_symbols", "strings/buffer_records")
_RECORDS = ("kernel_dispatch", "hip_api", "memory_copy")
_TOP = "/rocprofiler-sdk-tool/"
_CPU_AGENT = 1


def kernel_name(name: str) -> str:
    return re.sub(r"(\.kd| \[clone \.kd\]| \(\.kd\))$", "", name.strip())


def read(path: Path) -> Trace:
    recorder = Recorder()
    lists: dict[str, list[Any]] = {name: [] for name in _LISTS}
    wanted = {_TOP + name for name in (*_LISTS, *(f"buffer_records/{name}" for name in _RECORDS))}
    copies = []
    # Names may follow the records, so a label holds an id until the whole file is read.
    for where, item in source.items(path, wanted):
        if (part := where.removeprefix(_TOP)) in lists:
            lists[part].append(item)
            continue
        times = (item["start_timestamp"], item["end_timestamp"])
        key = item["correlation_id"]["internal"]
        if part.endswith("kernel_dispatch"):
            info = item["dispatch_info"]
            geometry = " / ".join("{x}×{y}×{z}".format(**info[side]) for side in ("grid_size", "workgroup_size"))
            label = recorder.label(f"kernel {info['kernel_id']}", geometry)
            recorder.add(Event.KERNEL, label, *times, info["agent_id"]["handle"], info["queue_id"]["handle"], key)
        elif part.endswith("hip_api"):
            label = recorder.label(f"call {item['kind']} {item['operation']}")
            recorder.add(Event.CALL, label, *times, 0, item["thread_id"], key)
        else:
            copies.append((times, item["src_agent_id"]["handle"], item["dst_agent_id"]["handle"], key))
    agents = {agent["id"]["handle"]: agent for agent in lists["agents"]}
    for times, origin, target, key in copies:
        to_host = agents.get(target, {}).get("type") == _CPU_AGENT
        recorder.add(Event.COPY, recorder.label("Memcpy"), *times, origin if to_host else target, 0, key)
    names = {
        f"kernel {k['kernel_id']}": kernel_name(k.get("formatted_kernel_name", "")) for k in lists["kernel_symbols"]
    }
    for kind, entry in enumerate(lists["strings/buffer_records"]):
        names |= {f"call {kind} {number}": str(name) for number, name in enumerate(entry["operations"])}
    events = recorder.events()
    if not (used := events.of(Event.KERNEL).device[:1].tolist()):
        raise FileError(path, "holds no kernels. Record with rocprofv3 --kernel-trace.")
    labels = [label._replace(name=text.clean(names.get(label.name) or label.name)) for label in recorder.labels()]
    gpu = text.clean(str(agents.get(used[0], {}).get("product_name", "")))
    return Trace(path, "rocprofv3-json", events, labels, gpu or None)
