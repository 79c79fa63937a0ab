"""torch.save files, zipped or legacy, and TorchScript: their tensors and modules, with no data flow."""

from __future__ import annotations

import io
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from haoline_analysis.base import limits, text
from haoline_analysis.base.notes import About, Note
from haoline_analysis.formats import archives
from haoline_analysis.formats.builder import Builder, stored_bytes
from haoline_analysis.formats.options import Options
from haoline_analysis.formats.pytorch.aten import dtype_named
from haoline_analysis.formats.pytorch.inert import Pickles, Stub
from haoline_analysis.formats.table import add_modules
from haoline_analysis.graph import FLOAT_BITS, Graph, Weight
from haoline_analysis.report import Finding, Report, Severity

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_TRAINING_STATE = re.compile(r"optim|sched|scaler|rng|random_state|callbacks|^loops$", re.I)
_MODULE_FIELDS = ("_parameters", "_buffers", "_modules")
_DEEPEST = 100


class CheckpointContents:
    """The tensors that a pickled object holds, by dotted name."""

    def __init__(self) -> None:
        self.table: dict[str, Weight] = {}
        self.classes: dict[str, str] = {}
        self.ties: list[tuple[str, str]] = []
        self.apart: dict[str, int] = {}  # bytes that are not the model's, by what they are
        self._first: dict[object, str] = {}
        self._visited: set[int] = set()

    def collect(self, value: Any, path: tuple[str, ...] = (), aside: str = "") -> None:
        if found := _tensor(value):
            identity, weight = found
            name = ".".join(path) or "tensor"
            if identity in self._first:
                self.ties += [] if aside or self._first[identity] not in self.table else [(name, self._first[identity])]
            elif aside:
                self.apart[aside] = self.apart.get(aside, 0) + weight.bytes
            else:
                self.table[name] = weight
            self._first.setdefault(identity, name)
        elif len(path) < _DEEPEST and id(value) not in self._visited and (members := self._members(value, path)):
            self._visited.add(id(value))
            has_model = any(members.get(key) is not None for key in ("model", "state_dict", "model_state_dict"))
            for key, member in members.items():
                is_top = len(path) <= 1 and "." not in key and ".".join(path) not in self.classes
                kind = "optimizer state" if is_top and _TRAINING_STATE.search(key) and not _tensor(member) else ""
                kind = kind or ("averaged copy" if is_top and has_model and "ema" in key.split("_") else "")
                self.collect(member, (*path, key), aside or kind)

    def _members(self, value: Any, path: tuple[str, ...]) -> dict[str, Any]:
        if isinstance(value, list | tuple):
            return {str(position): item for position, item in enumerate(value)}
        if isinstance(value, dict):
            return {
                key if isinstance(key, str) else str(position): item
                for position, (key, item) in enumerate(value.items())
            }
        if not isinstance(value, Stub):
            return {}
        if value.name.startswith("collections."):
            pairs = value.arguments[0] if value.arguments and isinstance(value.arguments[0], list) else []
            return self._members(dict(pairs) | value.entries, path)
        self.classes[".".join(path)] = value.name.rpartition(".")[2]
        if isinstance(value.state, dict) and "_modules" in value.state:
            return {k: v for field in _MODULE_FIELDS for k, v in self._members(value.state.get(field), path).items()}
        return self._members(value.entries, path) | self._members(value.state, path)


def _tensor(value: Any) -> tuple[object, Weight] | None:
    """What identifies its storage, and its size."""
    if not isinstance(value, Stub) or "._rebuild_" not in value.name:
        return None
    arguments = value.arguments
    if "_rebuild_parameter" in value.name:
        return _tensor(arguments[0])
    if "_rebuild_from_type" in value.name:
        return _tensor(arguments[0](*arguments[2]))
    if "_rebuild_meta" in value.name:
        identity = object()
        dtype = dtype_named(arguments[0].name)
        shape = tuple(arguments[1])
    elif re.search(r"_rebuild_q?tensor", value.name) and isinstance(arguments[0], tuple):
        storage = arguments[0]
        offset = arguments[1]
        shape = tuple(arguments[2])
        dtype = dtype_named((arguments[6] if value.name.endswith("_v3") else storage[1]).name)
        identity = (storage[2], offset, shape)
    else:
        return None
    limits.check_rank(len(shape))
    if not all(isinstance(size, int) and size >= 0 for size in shape):
        raise ValueError("a tensor has no valid shape")
    learned = dtype in FLOAT_BITS or dtype in ("int8", "uint8", "int4")
    return identity, Weight(dtype, shape, math.prod(shape) * learned, stored_bytes(dtype, shape))


def unpickled(path: Path, pickles: Pickles) -> tuple[Any, str]:
    """Read a checkpoint without running it. Return its main object, and what kind of file it is."""
    with path.open("rb") as stream:
        if stream.read(2) != b"PK":
            stream.seek(0)
            first = pickles.load(stream)
            if not (isinstance(first, int) and first == _LEGACY_MAGIC):
                return first, "Python pickle"
            pickles.storages.clear()
            _, _, main, _ = [pickles.load(stream) for _ in range(4)]
            stored = {
                held[2]: stored_bytes(dtype_named(held[1].name), [held[4]])
                for held in pickles.storages
                if held[0] == "storage"
            }
            if stream.tell() + sum(8 + size for size in stored.values()) > path.stat().st_size:
                raise ValueError("it ends inside its weights")
            return main, "PyTorch checkpoint"
    with zipfile.ZipFile(path) as archive:
        found = {}
        for name in archive.namelist():
            if name.rpartition("/")[2] in ("data.pkl", "constants.pkl") and name.count("/") <= 1:
                found[name.rpartition("/")[2]] = pickles.load(io.BytesIO(archives.whole(archive, name)))
    if "constants.pkl" not in found:
        return found["data.pkl"], "PyTorch checkpoint"
    return (found["data.pkl"], found["constants.pkl"]), "TorchScript"


def _script_code(report: Report) -> Iterator[Finding]:
    yield Finding(
        "torchscript-code",
        Severity.INFO,
        "It holds TorchScript code",
        "torch.jit.load runs that code, and it can read and write files. PyTorch no longer develops the format.",
        "Load it only if you trust its source, and move to torch.export.",
    )


def read(path: Path, options: Options) -> Graph:
    pickles = Pickles()
    contents = CheckpointContents()
    builder = Builder()
    main, label = unpickled(path, pickles)
    is_script = label == "TorchScript"
    rules = [pickles, _script_code] if is_script else [pickles]
    if options.trace:
        from haoline_analysis.formats.pytorch import trace

        return trace.of_script(path, options, is_script, rules)
    contents.collect(main[0] if is_script else main)
    if is_script:  # a frozen module keeps its weights among its constants
        contents.collect(main[1], ("constants",))
    add_modules(builder, contents.table, contents.classes, contents.ties)
    remedy = (
        "Add --trace and a --shape for each input"
        if is_script
        else "Export a .pt2 program, or trace the model's class,"
    )
    return builder.graph(
        path,
        "torchscript" if is_script else "pytorch",
        label,
        {},
        top_level_nodes=len(builder.nodes) or None,
        metadata={kind: f"{text.size(size)}, not counted" for kind, size in contents.apart.items()},
        notes=[
            Note(
                About.FILE,
                f"The file has weights but no data flow, so FLOPs and latency are unknown. {remedy} to get them.",
            )
        ],
        rules=rules,
    )
