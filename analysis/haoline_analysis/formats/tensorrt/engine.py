"""A serialized engine: its wrapper, container, version and device."""

from __future__ import annotations

import json
import mmap
import re
import struct
from pathlib import Path

from haoline_analysis.base import limits, text
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.formats.options import Options
from haoline_analysis.formats.tensorrt import stream
from haoline_analysis.formats.tensorrt.build import build_graph
from haoline_analysis.formats.tensorrt.layers import export_command
from haoline_analysis.formats.tensorrt.records import Body
from haoline_analysis.formats.tensorrt.source import with_source
from haoline_analysis.formats.tensorrt.supplements import Account, supplemented
from haoline_analysis.graph import Engine, Graph

_VERSION = re.compile(rb"\x02[\x80\x00]\x01\x00(.)" * 4, re.DOTALL)
_ULTRALYTICS_KEYS = ("description", "version", "task", "stride", "batch", "imgsz")
_MAX_SECTIONS = 64


def start_of(path: Path) -> int:
    """Where the engine begins, after any metadata of an exporter's."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _unwrap(path, data)[0]


def read_header(path: Path) -> Engine:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = _unwrap(path, data)[0]
        return _header(path, data, start, _sections(path, data, start)[0])


def _header(path: Path, data: mmap.mmap, start: int, body_start: int) -> Engine:
    found = _VERSION.search(data, body_start, body_start + 96)
    numbers = [group[0] for group in found.groups()] if found else list(data[start + 24 : start + 28])
    if not found and body_start == start:
        raise HaolineError(f"{path} is a damaged or truncated TensorRT engine. Copy or build it again.")
    return _device(".".join(map(str, numbers)), stream.scalars(data, found.end(), 24) if found else [], numbers)


def read(path: Path, options: Options) -> Graph:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start, metadata = _unwrap(path, data)
        body_start, body_end, weight_bytes = _sections(path, data, start)
        engine = _header(path, data, start, body_start)
        body = Body(data, body_start, body_end)
        own_bindings, own_layers, has_parameters = body.read()
    account = supplemented(path, start, engine, Account(own_bindings, own_layers), options)
    bindings, layers = account.bindings, account.layers
    has_parameters |= layers is not own_layers
    inputs = [text.clean(binding.tensor.name) for binding in own_bindings if binding.is_input]
    for number, profile in enumerate(body.profiles[:8]):
        if len(body.profiles) > 1 or any(low != high for low, _, high in profile):
            ranges = (" / ".join(map(text.shape, triple)) for triple in profile)
            metadata[f"profile {number}"] = (
                "; ".join(f"{n} {r}" for n, r in zip(inputs, ranges, strict=True)) + " (min / opt / max)"
            )
    if body.name:
        metadata["network"] = text.clean(body.name)
    if weight_bytes is not None:
        metadata["weight section"] = text.size(weight_bytes)
    unread = [
        part
        for part, is_read in [
            ("target GPU", engine.compute_capability),
            ("bindings", bindings),
            ("layers", layers),
            ("layer types, tactics and weights", has_parameters or not layers),
        ]
        if not is_read
    ]
    notes = list(account.notes)
    if unread:
        notes.append(
            text.with_command(
                f"This engine's {', '.join(unread)} could not be read from its bytes. On the machine that runs it, "
                "export them and open the layer file",
                export_command(path),
            )
        )
    graph = build_graph(path, f"TensorRT {engine.version}", engine, bindings, layers, metadata, notes)
    return with_source(graph, options.source) if options.source else graph


def _unwrap(path: Path, data: mmap.mmap) -> tuple[int, dict[str, str]]:
    """Ultralytics puts a length and that much JSON before the engine."""
    start, metadata = 0, {}
    if data[1:4] != b"trt":
        start = 4 + int.from_bytes(data[:4], "little")
        if start + 4 > len(data):
            raise HaolineError(f"{path} is truncated: it ends inside its metadata. Copy or export it again.")
        limits.check_bytes(start, "The engine's metadata")
        try:
            fields = json.loads(data[4:start])
            metadata = {key: text.clean(str(fields[key]))[:200] for key in _ULTRALYTICS_KEYS if key in fields}
        except (ValueError, RecursionError):
            metadata = {}
    magic = data[start : start + 4]
    if magic == b"vtrt":
        raise HaolineError(f"{path} is a TensorRT-RTX engine, which cannot be read. Open the ONNX model it came from.")
    if magic not in (b"ptrt", b"ftrt"):
        raise HaolineError(f"{path} has no TensorRT engine after its metadata. Export it again.")
    return start, metadata


def _sections(path: Path, data: mmap.mmap, start: int) -> tuple[int, int, int | None]:
    """Where the body lies, and the size of the weight section if there is one."""
    have = len(data) - start
    bare = data[start : start + 4] == b"ptrt"
    declared = 32 if have < 32 else _bare_size(data, start) if bare else stream.u64(data, start + 16)
    if declared > have:
        raise HaolineError(f"{path} is truncated: it has {have:,} of {declared:,} bytes. Copy or build it again.")
    if bare:
        return start, len(data), None
    count = stream.u64(data, start + 8)
    sections = {}
    if count <= _MAX_SECTIONS and 32 + 24 * count <= have:
        for entry in range(count):
            name, offset, size = struct.unpack_from("<4s4xQQ", data, start + 32 + 24 * entry)
            if offset + size <= have:
                sections[name] = (start + offset, size)
    if b"NGNE" not in sections:
        raise HaolineError(f"{path} is a damaged TensorRT engine: its section table is wrong. Copy or build it again.")
    offset, size = sections[b"NGNE"]
    return offset, offset + size, sections[b"THGW"][1] if b"THGW" in sections else None


def _bare_size(data: mmap.mmap, start: int) -> int:
    """A bare body states the size of what follows its 24-byte header: at byte 12 in 7.x, at byte 16 in 8.x."""
    plausible = [size for at in (12, 16) if 0 < (size := stream.u64(data, start + at)) < 2**38]
    return 24 + min(plausible, default=0)


def _device(version: str, tokens: list[tuple[int, int]], numbers: list[int]) -> Engine:
    release = tuple(numbers[:2])
    compatibility = tokens.pop(0)[1] if tokens and release >= (8, 6) else 0
    values = [value for _, value in tokens]
    if len(values) < 16:
        return Engine(version)
    if tokens[0][0] == 9:
        major, minor, sm_count, memory = values[12], values[13], values[8], values[0]
    else:
        shift = release >= (8, 6)
        memory_at = 15 + shift + (release >= (10, 0))
        major, minor, sm_count = values[0], values[1], values[9 + shift]
        memory = values[memory_at] if memory_at < len(values) else 0
    if not (3 <= major <= 20 and 0 <= minor <= 9 and 1 <= sm_count <= 1024 and 2**28 <= memory <= 2**42):
        return Engine(version)
    return Engine(version, f"{major}.{minor}", sm_count, memory, hardware_compatible=compatibility == 1)
