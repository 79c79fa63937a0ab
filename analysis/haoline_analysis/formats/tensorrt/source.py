"""Map an engine's layers back to the ONNX nodes that they were built from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from haoline_analysis import formats
from haoline_analysis.base import text
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.blocks.tree import PLUMBING, STACK, Block
from haoline_analysis.graph import Graph, Kind, Node, Resolution, Shape, TensorType, Weight, shared_scope
from haoline_analysis.model import Model
from haoline_analysis.scenario import Scenario

_PIECES = re.compile(r" \+ | \|\| |PWN\(|\{ForeignNode\[|\]\}|\.\.\.|, |\)+$")


def _origins(node: Node, by_name: Mapping[str, int]) -> list[int]:
    named = node.facts.origins or [re.sub(r"_myl\d+_\d+$", "", piece.rstrip(")")) for piece in _PIECES.split(node.name)]
    found = sorted({by_name[name] for name in named if name in by_name})
    # Before version 10 a Myelin region is named only by its first and last node.
    is_span = "ForeignNode" in node.name[:12] and not node.facts.origins and found
    return list(range(found[0], found[-1] + 1)) if is_span else [] if node.name.startswith("Reformatting") else found


def _place(source: Model, index: int) -> tuple[str, ...]:
    home = source.tree.home[index]
    blocks: list[Block] = [home, *home.ancestors()][-2::-1]
    # A stack that stands for its module keeps the module's name; one that only gathers siblings is folded again.
    kept = [b for b in blocks if b.kind != PLUMBING and (b.kind != STACK or not b.path.endswith("[]"))]
    label, scope = source.tree.labels[index], source.graph.nodes[index].scope
    is_module = scope and label.endswith(scope[-1])  # a module of one node is shown as that node
    return (*(block.name for block in kept), *([label] if is_module else []))


def with_source(graph: Graph, path: Path) -> Graph:
    source = Model(formats.read(path))
    nodes = source.graph.nodes
    # A region that starts at a constant is named after that weight.
    by_name = {source.graph.tensors[t]: users[0] for t, users in source.ownership.users.items()}
    by_name |= {node.name: index for index, node in enumerate(nodes) if node.name}
    origins = [_origins(node, by_name) for node in graph.nodes]
    if source.graph.format != "onnx" or not any(origins):
        raise HaolineError(
            f"No layer of {graph.path.name} names a node of {path}. Give the ONNX model that it was built from."
        )
    claimed = {
        index for node, own in zip(graph.nodes, origins, strict=True) if node.kind is not Kind.OPAQUE for index in own
    }
    types = graph.resolve({}).types
    tensors, weights, mapped, costed = list(graph.tensors), dict(graph.weights), [], {}
    for position, (node, own) in enumerate(zip(graph.nodes, origins, strict=True)):
        heavy = [index for index in own if source.default_costs.macs[index] > 0] or own
        attributes = {**node.attributes, "ONNX nodes": text.listing([nodes[index].name for index in own], 12)}
        node = (
            replace(node, scope=shared_scope([_place(source, i) for i in heavy]), attributes=attributes)
            if own
            else replace(node, scope=())
        )
        if own and node.kind is Kind.OPAQUE:
            costed[position] = [index for index in own if index not in claimed]
            claimed.update(own)
        if own and node.facts.hidden_weights:
            count = int(np.nansum(source.ownership.parameters[costed.get(position, own)]))
            dtype = (
                "fp32"
                if all(types[t].dtype in ("fp32", "int32", "int64") for t in node.inputs + node.outputs)
                else "fp16"
            )
            weights[len(tensors)] = Weight(dtype, (count,), count, count * (4 if dtype == "fp32" else 2))
            node = replace(node, inputs=(*node.inputs, len(tensors)), facts=replace(node.facts, hidden_weights=False))
            tensors.append("weights, from the source")
        mapped.append(node)

    def resolve(shapes: Mapping[str, Shape]) -> Resolution:
        own = graph.resolve(shapes)
        shared = {name: shape for name, shape in shapes.items() if name in source.dimensions.inputs}
        costs = source.costs(source.dimensions.bind(Scenario(shapes=shared)).shapes)
        given = {
            position: (float(costs.macs[own].sum()), float(costs.flops[own].sum())) for position, own in costed.items()
        }
        added = [
            TensorType(weights[tensor].dtype, weights[tensor].shape)
            for tensor in range(len(graph.tensors), len(tensors))
        ]
        return replace(own, types=[*own.types, *added], given=given)

    notes = [note for note in graph.notes if not note.startswith("Myelin regions")]
    notes.append(
        f"{sum(map(bool, origins)):,} of {text.plural(len(origins), 'layer')} map to nodes of the source model."
    )
    notes += ["Hidden weights are counted from the source, as fp32 in an fp32 layer and otherwise as fp16."] * (
        len(tensors) > len(types)
    )
    if any(port.name not in source.dimensions.inputs or port.dims is None for port in graph.inputs):
        notes.append("Where an input's name or size does not carry over, the source is costed at its default sizes.")
    return replace(graph, nodes=mapped, tensors=tensors, weights=weights, resolve=resolve, notes=notes)
