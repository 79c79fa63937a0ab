"""The same graph with every name that its author chose replaced."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from haoline_analysis.graph import Axis, Dim, Graph, Kind, Node, Port, Resolution, Shape
from haoline_analysis.structure.dimensions import Dimensions

_NUMERIC = re.compile(r"[-+\[\]\d.,e ]+")
_SAFE_METADATA = ("opsets", "weight section")
_SAFE_ATTRIBUTES = ("tactic", "Origin", "Activation")


def input_alias(position: int) -> str:
    return f"input_{position}"


def redacted(graph: Graph, dimensions: Dimensions) -> Graph:
    """Replace the names of the file, its nodes, scopes and tensors, and drop whatever else might give one away."""
    stems: dict[str, str] = {}

    def alias(name: str) -> str:
        """A trailing index is kept, so that stacks still fold."""
        stem = re.sub(r"\d{1,3}$", "", name)
        if not stem:
            return name
        block = stems.setdefault(stem, f"block{len(stems)}")
        return block if stem == name else f"{block}.{name.removeprefix(stem)}"

    def node(index: int, original: Node) -> Node:
        is_own = original.kind is Kind.OPAQUE and (original.facts.custom or original.facts.plugin)
        op = "CustomOp" if is_own else original.op
        kept = {
            k: v
            for k, v in original.attributes.items()
            if not is_own and (k in _SAFE_ATTRIBUTES or _NUMERIC.fullmatch(v))
        }
        return replace(
            original, name=f"{op}_{index}", op=op, scope=tuple(map(alias, original.scope)), attributes=kept, label=""
        )

    inputs = [_input(position, port, dimensions) for position, port in enumerate(graph.inputs)]
    real = {new.name: old.name for new, old in zip(inputs, graph.inputs, strict=True)}

    def resolve(shapes: Mapping[str, Shape]) -> Resolution:
        return graph.resolve({real[name]: shape for name, shape in shapes.items()})

    return replace(
        graph,
        path=Path(f"model{graph.path.suffix if graph.path.is_file() else ''}"),
        alias="",
        nodes=[node(index, original) for index, original in enumerate(graph.nodes)],
        tensors=[f"tensor_{index}" for index in range(len(graph.tensors))],
        inputs=inputs,
        outputs=[Port(f"output_{n}", port.tensor, port.dtype, None) for n, port in enumerate(graph.outputs)],
        resolve=resolve,
        metadata={key: value for key, value in graph.metadata.items() if key in _SAFE_METADATA and "," not in value},
        properties={},
        notes=[note.anonymous() for note in graph.notes],
    )


def _input(position: int, port: Port, dimensions: Dimensions) -> Port:
    """Each dynamic dimension is renamed for what it stands for, so that it is still recognised."""
    symbols = list(dict.fromkeys(slot.symbol for slot in dimensions.slots))
    dims = list(port.dims or ())
    for slot in (slot for slot in dimensions.slots if slot.port == port.name):
        word = "channels" if slot.axis is Axis.OTHER else slot.axis
        name = "sequence" if slot.axis is Axis.SEQUENCE else f"{word}_{symbols.index(slot.symbol)}"
        dims[slot.position] = Dim(name, slot.default, slot.limits)
    return Port(input_alias(position), port.tensor, port.dtype, None if port.dims is None else tuple(dims))
