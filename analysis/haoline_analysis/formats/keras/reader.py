"""Walk a Keras model's configuration, with the shapes of its weights from HDF5."""

from __future__ import annotations

import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from haoline_analysis.base import child, limits, text
from haoline_analysis.base.errors import FileError, HaolineError
from haoline_analysis.base.notes import About, Note
from haoline_analysis.formats import archives
from haoline_analysis.formats.builder import Builder
from haoline_analysis.formats.keras.layers import LAYERS, KerasLayer
from haoline_analysis.formats.keras.operations import OPERATIONS, add_operation
from haoline_analysis.formats.options import Options
from haoline_analysis.formats.pytorch.aten import dtype_named
from haoline_analysis.formats.table import add_modules, in_order
from haoline_analysis.graph import FLOAT_BITS, Dim, Graph, Kind, NodeFacts, Shape
from haoline_analysis.report import Finding, Report, Severity
from haoline_analysis.risks.evidence import names

Json = Mapping[str, Any]
Stored = dict[str, tuple[str, Shape]]  # dtype and shape, by path in the file
Reference = tuple[str, int, int]  # a layer, which call of it, and which output

_NOT_THE_MODEL = re.compile(r"^(optimizer|metrics|loss)|seed_generator")
_RUNS_CODE = ("Lambda", "TorchModuleWrapper", "TFSMLayer")
_PATIENCE_S = 15
_SLOWEST_BYTES_PER_S = 10**6
_ORDER = ("kernel", "recurrent_kernel", "bias")


def _datasets(path: Path, member: str | None = None) -> tuple[Stored, Any]:
    timeout_s = round(_PATIENCE_S + path.stat().st_size / _SLOWEST_BYTES_PER_S)
    try:
        found = child.run(f"{__package__}.hdf5", {"path": str(path), "member": member}, timeout_s)
    except HaolineError as error:
        raise ValueError(str(error)) from None
    stored = {name: (dtype_named(dtype), tuple(shape)) for name, (dtype, shape) in found["datasets"].items()}
    return stored, found["config"]


def _code(report: Report) -> Iterator[Finding]:
    if nodes := [index for index, node in enumerate(report.model.graph.nodes) if node.op in _RUNS_CODE]:
        yield Finding(
            "lambda-layer",
            Severity.HIGH,
            f"{text.plural(len(nodes), 'layer')} with embedded code",
            f"Keras would run it on loading, unless in safe mode: {names(report, nodes)}. HaoLine did not.",
            "Load it only if you trust its source, and replace each Lambda with built-in layers.",
            tuple(nodes),
        )


def read(path: Path, options: Options) -> Graph:
    with path.open("rb") as stream:
        is_zip = stream.read(2) == b"PK"
    if is_zip:
        with zipfile.ZipFile(path) as archive:
            if "model.weights.h5" not in archive.namelist():
                raise FileError(
                    path, "has no model.weights.h5, so it is no Keras model. Unpack it, and name the model."
                )
            stored = _datasets(path, "model.weights.h5")[0]
            config = archives.whole(archive, "config.json")
    else:
        stored, config = _datasets(path)
    model = json.loads(config) if config else {}
    walker = _ConfigWalker(stored, is_zip)
    notes = []
    outputs = {}
    if "layers" in model.get("config", {}):
        results = walker.model(model, None, (), "" if is_zip else "model_weights/")
        outputs = {walker.builder.names[tensor]: tensor for tensor in results}
    else:
        notes.append(
            Note(
                About.FILE,
                "The file has no graph of layers, so FLOPs and latency are unknown. Export a SavedModel to get them.",
            )
        )
    # Whatever no layer claimed still counts.
    rest = Builder()
    table = {}
    for name, (dtype, shape) in walker.stored.items():
        if not _NOT_THE_MODEL.search(name):
            table[re.sub(r"/vars/|/", ".", name)] = rest.weights[rest.weight(name, dtype, shape, dtype in FLOAT_BITS)]
    add_modules(walker.builder, in_order(table))
    optimizer = sum(
        rest.weights[rest.weight(n, *held)].bytes for n, held in walker.stored.items() if n.startswith("optimizer")
    )
    metadata = {"optimizer state": f"{text.size(optimizer)}, not counted"} if optimizer else {}
    return walker.builder.graph(path, "keras", "Keras", outputs, metadata=metadata, notes=notes, rules=[_code])


class _Argument(NamedTuple):
    reference: Reference
    shape: Any  # where the file gives it
    keyword: str


def _references(value: Any, keyword: str = "") -> Iterator[_Argument]:
    """The tensors in a call's arguments, in Keras 2's spelling or Keras 3's."""
    if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
        name, call, output = value["config"]["keras_history"]
        yield _Argument((name, call, output), value["config"].get("shape"), keyword)
    elif isinstance(value, list) and len(value) in (3, 4) and isinstance(value[0], str) and isinstance(value[1], int):
        yield _Argument((value[0], value[1], value[2]), None, keyword)
        yield from _references(value[3:])
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _references(item, keyword or ("" if key in ("args", "kwargs") else key))
    elif isinstance(value, list):
        for item in value:
            yield from _references(item, keyword)


def _snake_case(name: str) -> str:
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", name)).lower()


@dataclass
class _LayerEntry:
    layer: Json
    prefix: str  # of its weights in the file
    weights: dict[str, int] | None = None


class _ConfigWalker:
    def __init__(self, stored: Stored, by_class: bool) -> None:
        self.builder = Builder()
        self.stored = stored
        self.by_class = by_class  # .keras files group weights by class and a counter; .h5 files by the layer's name
        self._entries: dict[tuple[str, ...], _LayerEntry] = {}

    def model(self, model: Json, inputs: Sequence[int] | None, scope: tuple[str, ...], prefix: str) -> list[int]:
        limits.check_nesting(len(scope))
        layers = model["config"]["layers"]
        counts = Counter[str]()
        for layer in layers:
            kind = _snake_case(layer["class_name"])
            name = layer.get("name") or layer["config"]["name"]
            numbered = f"{kind}_{counts[kind]}" if counts[kind] else kind
            group = f"layers/{numbered}" if self.by_class else name
            counts[kind] += 1
            self._entries.setdefault((*scope, name), _LayerEntry(layer, f"{prefix}{group}/"))
        if "input_layers" in model["config"]:
            return self._functional(model["config"], inputs, scope)
        current = list(inputs or [self._input(layers[0], model.get("build_config", {}).get("input_shape"))])
        for layer in layers:
            self._hint(current[0], layer.get("build_config", {}).get("input_shape"))
            current = (
                current
                if layer["class_name"] == "InputLayer"
                else self._apply((*scope, layer["config"]["name"]), current)
            )
        return current

    def _input(self, layer: Json, fallback: Any = None) -> int:
        config = layer["config"]
        shape = config.get("batch_shape") or config.get("batch_input_shape") or fallback
        dims = shape and [Dim() if size is None else size for size in shape]
        if shape and shape[0] is None:
            dims[0] = Dim("batch")
        dtype = dtype_named(config["dtype"]) if isinstance(config.get("dtype"), str) else "fp32"
        return self.builder.input(config["name"], dtype, dims)

    def _hint(self, tensor: int, shape: Any) -> None:
        """What a reader says of its input stands in for the output shape of a layer that we have no rule for."""
        if shape and all(size is None or isinstance(size, int) for size in shape):
            dims = tuple("batch" if size is None and not n else size for n, size in enumerate(shape))
            self.builder.declared[tensor] = self.builder.declared[tensor]._replace(shape=dims)

    def _functional(self, config: Json, inputs: Sequence[int] | None, scope: tuple[str, ...]) -> list[int]:
        calls: dict[str, list[list[int]]] = {}
        for position, ((name, _, _), _, _) in enumerate(_references(config["input_layers"])):
            calls[name] = [[inputs[position] if inputs else self._input(self._entries[*scope, name].layer)]]

        def find(reference: Reference) -> int | None:
            name, call, output = reference
            entry = self._entries[*scope, name].layer
            # A nested model's own construction counts as its call 0.
            call -= "input_layers" in entry["config"] or ("layers" in entry["config"] and not self.by_class)
            made = calls.get(name, [])
            if max(call, 0) >= len(made):
                return None
            results = made[max(call, 0)]
            results += [
                self._further_output((*scope, name), results[0]) for _ in range(len(results), min(output + 1, 64))
            ]
            return results[output]

        waiting = [(layer["name"], node) for layer in config["layers"] for node in layer.get("inbound_nodes", [])]
        while waiting:
            before = waiting
            waiting = []
            for name, call in before:
                references = list(_references(call))
                found = [tensor for reference, _, _ in references if (tensor := find(reference)) is not None]
                if len(found) < len(references) or any(name == other for other, _ in waiting):
                    waiting.append((name, call))  # a shared layer, called again further on
                    continue
                for tensor, (_, shape, _) in zip(found, references, strict=True):
                    self._hint(tensor, shape)
                calls.setdefault(name, []).append(self._apply((*scope, name), found, call))
            if len(waiting) == len(before):
                raise ValueError("a layer's input is never made")
        return [
            tensor
            for reference, _, _ in _references(config["output_layers"])
            if (tensor := find(reference)) is not None
        ]

    def _further_output(self, path: tuple[str, ...], first: int) -> int:
        """A recurrent layer's state, or attention's scores. It costs nothing more, and its reader notes its shape."""
        name = f"{'/'.join(path)}/output"
        scope = tuple(map(text.clean, path))
        tensor = self.builder.tensor(name, self.builder.declared[first].dtype)
        return self.builder.node(name, "Output", Kind.VIEW, [first], [tensor], scope=scope)

    def _weights(self, entry: _LayerEntry, name: str) -> dict[str, int]:
        def order(path: str) -> tuple[bool, str, int, str]:
            folder, _, leaf = path.removesuffix(":0").rpartition("/")
            rank = int(leaf) if leaf.isdecimal() else next((n for n, word in enumerate(_ORDER) if leaf == word), -1)
            return "backward" in folder, folder, rank, leaf

        if entry.weights is None:
            # In .h5 files a nested model repeats folder names on the way down to a layer.
            top = "/".join(entry.prefix.split("/")[:2]) + "/"
            owned = [
                p
                for p in self.stored
                if p.startswith(entry.prefix)
                or (not self.by_class and p.startswith(top) and f"/{name}/" in p[len(top) - 1 :])
            ]
            held = {path: self.stored.pop(path) for path in sorted(owned, key=order) if "seed_generator" not in path}
            entry.weights = {
                p: self.builder.weight(p, dtype, shape, dtype in FLOAT_BITS or dtype == "int8")
                for p, (dtype, shape) in held.items()
            }
        return entry.weights

    def _apply(self, path: tuple[str, ...], inputs: Sequence[int], call: Any = ()) -> list[int]:
        entry = self._entries[path]
        op = entry.layer["class_name"]
        config = entry.layer["config"]
        if "layers" in config:
            return self.model(entry.layer, inputs, path, entry.prefix)
        if op == "TimeDistributed" and config["layer"]["class_name"] == "Dense":
            op = "Dense"
            config = config["layer"]["config"]
        keywords = [argument.keyword for argument in _references(call)]
        layer = KerasLayer(
            self.builder, op, config, tuple(map(text.clean, path)), inputs, self._weights(entry, path[-1]), keywords
        )
        # A user's class may reuse the name of a built-in one.
        is_own = not str(entry.layer.get("module") or "keras").startswith(("keras", "tf_keras", "tensorflow"))
        is_operation = isinstance(call, dict) and "trainable" not in config  # every layer has that setting
        if is_operation and op in OPERATIONS and not is_own:
            return [add_operation(layer, [*call["args"], *call["kwargs"].values()])]
        build: Callable[[KerasLayer], int] | None = next(
            (b for p, b in LAYERS if re.fullmatch(p, op) and not is_own), None
        )
        if build is None or (op == "Reshape" and "target_shape" not in config):
            return [layer.whole(Kind.OPAQUE, None, facts=NodeFacts(custom="keras" if is_own else ""))]
        return [build(layer)]
