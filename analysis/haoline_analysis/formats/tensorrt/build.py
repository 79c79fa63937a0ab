"""Turn an engine's layers into a Graph."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from haoline_analysis.base import text
from haoline_analysis.formats.builder import stored_bytes
from haoline_analysis.formats.tensorrt import risks
from haoline_analysis.formats.tensorrt.kinds import classify
from haoline_analysis.formats.tensorrt.layers import Binding, Layer, Tensor, dtype_in, export_command
from haoline_analysis.graph import (
    Dim,
    Engine,
    Graph,
    Kind,
    Node,
    Port,
    Resolution,
    Shape,
    TensorType,
    Weight,
    shared_scope,
)

_WEIGHT_ROLES = {"Weights": "weight", "Bias": "bias", "weights": "", "Scale": "", "Shift": "", "Power": ""}
_ONNX_LAYER = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\[ONNX|$)")
_PATH = re.compile(r"[\w.\-]*(?:/[\w.\-]+)+")


def build_graph(
    path: Path,
    label: str,
    engine: Engine,
    bindings: Sequence[Binding],
    layers: Sequence[Layer] | None,
    metadata: Mapping[str, str],
    notes: Sequence[str],
) -> Graph:
    builder = _Builder()
    inputs = [builder.port(binding) for binding in bindings if binding.is_input]
    nodes = [builder.node(layer) for layer in layers or ()]
    outputs = [builder.port(binding) for binding in bindings if not binding.is_input]
    notes = list(notes)
    if not notes and any(node.op == "Myelin" for node in nodes):
        source = None if engine.version is None else path
        notes.append(
            text.with_command(
                "Myelin regions hide their weights and arithmetic. TensorRT 10 and later list their kernels, and any "
                "version times them",
                export_command(source),
            )
        )
    if any(-1 in (tensor.dims or ()) for tensor in builder.tensors):
        notes.append("A layer's dynamic first dimension is taken as the batch; its other dynamic sizes are unknown.")
    return Graph(
        path=path,
        format="tensorrt",
        label=label,
        nodes=nodes,
        tensors=[text.clean(tensor.name) for tensor in builder.tensors],
        inputs=inputs,
        outputs=outputs,
        weights=builder.weights,
        resolve=lambda shapes: _resolve(builder.tensors, inputs, shapes),
        top_level_nodes=None if layers is None else len(layers),
        engine=engine,
        metadata=metadata,
        notes=notes,
        rules=risks.RULES,
    )


def _resolve(tensors: Sequence[Tensor], inputs: Sequence[Port], shapes: Mapping[str, Shape]) -> Resolution:
    given = {port.tensor: shapes[port.name] for port in inputs if port.name in shapes}
    tied: dict[int, int] = {}
    batch = None
    for index, shape in given.items():
        declared = tensors[index].dims or ()
        tied.update((dim, size) for dim, size in zip(declared, shape, strict=False) if dim < -1)
        if batch is None and declared[:1] == (-1,):
            batch = shape[0]

    def size(dim: int, axis: int) -> int | None:
        return dim if dim >= 0 else batch if dim == -1 and axis == 0 else tied.get(dim)

    def shape_of(index: int, dims: Shape | None) -> tuple[int | None, ...] | None:
        return given.get(index) or (None if dims is None else tuple(size(dim, axis) for axis, dim in enumerate(dims)))

    return Resolution([TensorType(tensor.dtype, shape_of(n, tensor.dims)) for n, tensor in enumerate(tensors)])


class _Builder:
    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.weights: dict[int, Weight] = {}
        # TensorRT elides a concatenation by having several layers write parts of one tensor.
        self._writers: dict[str, list[int]] = {}

    def _new(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def _store(self, index: int, dtype: str | None, shape: Shape) -> int:
        count = math.prod(shape)
        learned = count > 1 and dtype not in ("int32", "int64", "bool")
        self.weights[index] = Weight(dtype, shape, count * learned, stored_bytes(dtype, shape))
        return index

    def port(self, binding: Binding) -> Port:
        tensor, profile = binding.tensor, binding.profile
        index = self._read(tensor, is_binding=True)[-1]
        dims = tuple(
            dim if dim >= 0 else Dim("", profile[1][n], (profile[0][n], profile[2][n])) if profile else Dim()
            for n, dim in enumerate(tensor.dims or ())
        )
        return Port(text.clean(tensor.name), index, tensor.dtype, None if tensor.dims is None else dims)

    def _read(self, tensor: Tensor, is_binding: bool = False) -> list[int]:
        if tensor.name not in self._writers:
            index = self._new(tensor)
            self._writers[tensor.name] = [index]
            if not is_binding and tensor.is_myelin_constant and min(tensor.dims or (-1,)) >= 0:
                self._store(index, tensor.dtype, tensor.dims or ())
        return self._writers[tensor.name]

    def _write(self, tensor: Tensor) -> int:
        index = self._new(tensor)
        self._writers.setdefault(tensor.name, []).append(index)
        return index

    def node(self, layer: Layer) -> Node:
        name = text.clean(layer.name)
        ports = [self._read(tensor) for tensor in layer.inputs]
        inputs = [index for writers in ports for index in writers]
        outputs = [self._write(tensor) for tensor in layer.outputs]
        constants = [index for index in inputs if index in self.weights]
        roles = {"x": next((n for n, index in enumerate(inputs) if index not in self.weights), 0)}
        for key, role in _WEIGHT_ROLES.items():
            held = layer.fields.get(key)
            if not isinstance(held, dict) or not isinstance(count := held.get("Count"), int) or count <= 0:
                continue
            dtype = dtype_in(held.get("Type"))
            if key == "weights" and outputs:
                self._store(outputs[0], dtype, (count,))
                continue
            shape = _kernel_shape(layer, count) if key == "Weights" else (count,)
            roles[role or key.lower()] = len(inputs)
            inputs.append(self._store(self._new(Tensor(key.lower(), dtype, shape)), dtype, shape))
        matrices = [index for index in constants if sum(dim > 1 for dim in self.weights[index].shape) > 1]
        op, kind, function, facts = classify(layer, "weight" in roles, [self.weights[m].shape for m in matrices])
        facts = replace(facts, origins=tuple(map(text.clean, _origins(layer))))
        if kind is Kind.MATMUL and matrices:
            roles.setdefault("weight", inputs.index(matrices[0]))
        return Node(name, op, kind, tuple(inputs), tuple(outputs), _scope(layer), function, roles, facts, _shown(layer))


def _kernel_shape(layer: Layer, count: int) -> Shape:
    maps, kernel = layer.fields.get("OutMaps"), layer.fields.get("Kernel")
    if isinstance(maps, int) and isinstance(kernel, list) and all(isinstance(side, int) for side in kernel):
        per_channel = maps * math.prod(kernel)
        if per_channel > 0 and count % per_channel == 0:
            return (maps, count // per_channel, *kernel)
    return (count,)


def _origins(layer: Layer) -> list[str]:
    return _ONNX_LAYER.findall(str(layer.fields.get("Metadata", "")))


def _scope(layer: Layer) -> tuple[str, ...]:
    """The module of the layer's main ONNX node, or what all its nodes share when none stands out."""
    names = _origins(layer) or _PATH.findall(layer.name)
    main = [name for name in names if re.match("Conv|Gemm|MatMul", name.rpartition("/")[2])]
    paths = [[part for part in text.clean(name).split("/")[:-1] if part] for name in main or names if "/" in name]
    return shared_scope(paths)[:32]


def _shown(layer: Layer) -> dict[str, str]:
    def render(value: Any) -> str:
        return text.clean(value if isinstance(value, str) else json.dumps(value))[:400]

    hidden = {"LayerType", "ParameterType", "Metadata", "TacticName", *_WEIGHT_ROLES}
    first = {
        "tactic": layer.fields.get("TacticName"),
        "ONNX nodes": ", ".join(_origins(layer)),
        "input layout": next((tensor.layout for tensor in layer.inputs), ""),
        "output layout": next((tensor.layout for tensor in layer.outputs), ""),
    }
    rest = {key: value for key, value in layer.fields.items() if key not in hidden}
    return {text.clean(key): render(value) for key, value in (first | rest).items() if value not in (None, "")}
