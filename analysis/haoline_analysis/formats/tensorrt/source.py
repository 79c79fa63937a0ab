"""Map an engine's layers back to the ONNX nodes that they were built from."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from haoline_analysis import formats
from haoline_analysis.base import text
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.base.notes import About, Note
from haoline_analysis.blocks.tree import PLUMBING, STACK, Block
from haoline_analysis.formats.tensorrt import names
from haoline_analysis.formats.tensorrt.layers import MYELIN, files_beside
from haoline_analysis.graph import ABSENT, Graph, Kind, Node, Port, Resolution, Shape, TensorType, Weight, shared_scope
from haoline_analysis.model import Model
from haoline_analysis.scenario import Scenario

# model.onnx.engine, and DeepStream's model.onnx_b1_gpu0_int8.engine
_NAMED_AFTER_SOURCE = re.compile(r".+?\.onnx(?=[._])")


def with_source(graph: Graph, path: Path | None) -> Graph:
    """Add what the ONNX model tells: the one at `path`, or else one of the same name that fits."""
    if path is None:
        return _with_source_beside(graph)
    mapping = _Mapping(graph, Model(formats.read(path)))
    if mapping.source.graph.format != "onnx" or not any(mapping.origins):
        raise HaolineError(
            f"No layer of {graph.path.name} names a node of {path}. Give the ONNX model that it was built from."
        )
    return mapping.mapped()


def _with_source_beside(graph: Graph) -> Graph:
    path = _source_beside(graph.path.absolute())
    if path is None or not graph.nodes:
        return graph
    try:
        with formats.explained(path):
            mapping = _Mapping(graph, Model(formats.read(path)))
    except HaolineError:
        return _noted(graph, path, "cannot be read, so it is not used")
    if not _has_same_bindings(graph, mapping.source.graph):
        return _noted(graph, path, "has other bindings, so it is not used")
    if not any(mapping.origins) or not mapping.has_same_kernels():
        return _noted(graph, path, "has other layers, so it is not used")
    return _noted(mapping.mapped(), path, "has its bindings, and is taken as its source")


def _source_beside(engine: Path) -> Path | None:
    named = _NAMED_AFTER_SOURCE.match(engine.name)
    if named and engine.with_name(named[0]).is_file():
        return engine.with_name(named[0])
    return next(iter(files_beside(engine, "onnx")), None)


def _noted(graph: Graph, source: Path, outcome: str) -> Graph:
    note = Note(About.SOURCE, f"The ONNX model beside it {outcome}.", (text.clean(source.name),))
    return replace(graph, notes=[*graph.notes, note])


def _has_same_bindings(engine: Graph, source: Graph) -> bool:
    if source.format != "onnx":
        return False
    for built, declared in ((engine.inputs, source.inputs), (engine.outputs, source.outputs)):
        by_name = {port.name: port for port in declared}
        if {port.name for port in built} != by_name.keys():
            return False
        if not all(_has_same_sizes(port, by_name[port.name]) for port in built):
            return False
    return True


def _has_same_sizes(built: Port, declared: Port) -> bool:
    """A build may fix a size that the model leaves open."""
    if built.dims is None or declared.dims is None:
        return True
    if len(built.dims) != len(declared.dims):
        return False
    pairs = zip(built.dims, declared.dims, strict=True)
    return all(ours == theirs for ours, theirs in pairs if isinstance(ours, int) and isinstance(theirs, int))


class _Mapping:
    def __init__(self, graph: Graph, source: Model) -> None:
        self.graph = graph
        self.source = source
        # A region that starts at a constant is named after that weight.
        by_name = {source.graph.tensors[tensor]: users[0] for tensor, users in source.ownership.users.items()}
        by_name |= {node.name: index for index, node in enumerate(source.graph.nodes) if node.name}
        self.origins = [_origins(node, by_name) for node in graph.nodes]
        self.costed = self._costed()

    def has_same_kernels(self) -> bool:
        """Whether convolutions hold as many weights as their nodes do. A wider model has the same names."""
        agreeing = []
        for node, own in zip(self.graph.nodes, self.origins, strict=True):
            theirs = sum(_kernel_size(self.source.graph, self.source.graph.nodes[index]) for index in own)
            if theirs and (ours := _kernel_size(self.graph, node)):
                agreeing.append(ours == theirs)
        return sum(agreeing) >= 0.9 * len(agreeing)

    def _costed(self) -> dict[int, list[int]]:
        """For each opaque layer, the source's nodes whose cost no other layer has."""
        layers = list(zip(self.graph.nodes, self.origins, strict=True))
        claimed = {index for node, own in layers if node.kind is not Kind.OPAQUE for index in own}
        costed = {}
        for position, (node, own) in enumerate(layers):
            if own and node.kind is Kind.OPAQUE:
                costed[position] = [index for index in own if index not in claimed]
                claimed.update(own)
        return costed

    def mapped(self) -> Graph:
        graph = self.graph
        types = graph.resolve({}).types
        nodes = [self._placed(node, own) for node, own in zip(graph.nodes, self.origins, strict=True)]
        hidden: dict[int, Weight] = {}
        for position, (node, own) in enumerate(zip(nodes, self.origins, strict=True)):
            if own and node.facts.hidden_weights:
                tensor = len(graph.tensors) + len(hidden)
                hidden[tensor] = self._hidden_weight(node, self.costed.get(position, own), types)
                facts = replace(node.facts, hidden_weights=False)
                nodes[position] = replace(node, inputs=(*node.inputs, tensor), facts=facts)
        added = [TensorType(weight.dtype, weight.shape) for weight in hidden.values()]
        return replace(
            graph,
            nodes=nodes,
            tensors=[*graph.tensors, *("weights, from the source" for _ in hidden)],
            weights={**graph.weights, **hidden},
            resolve=lambda shapes: self._resolve(shapes, added),
            notes=self._notes(bool(hidden)),
        )

    def _placed(self, node: Node, own: Sequence[int]) -> Node:
        if not own:
            return replace(node, scope=())
        source = self.source
        heavy = [index for index in own if source.default_costs.macs[index] > 0] or own
        listed = text.listing([source.graph.nodes[index].name for index in own], 12)
        scope = shared_scope([_place(source, index) for index in heavy])
        return replace(node, scope=scope, attributes={**node.attributes, "ONNX nodes": listed})

    def _hidden_weight(self, node: Node, own: list[int], types: Sequence[TensorType]) -> Weight:
        count = int(np.nansum(self.source.ownership.parameters[own]))
        if all(types[tensor].dtype in ("fp32", "int32", "int64") for tensor in node.inputs + node.outputs):
            return Weight("fp32", (count,), count, 4 * count)
        return Weight("fp16", (count,), count, 2 * count)

    def _resolve(self, shapes: Mapping[str, Shape], added: Sequence[TensorType]) -> Resolution:
        own = self.graph.resolve(shapes)
        dimensions = self.source.dimensions.lifted()  # the engine may be costed as if rebuilt
        shared = {name: shape for name, shape in shapes.items() if name in dimensions.inputs}
        costs = self.source.costs(dimensions.bind(Scenario(shapes=shared)).shapes)
        given = dict(own.given)
        for position, nodes in self.costed.items():
            given[position] = (float(costs.macs[nodes].sum()), float(costs.flops[nodes].sum()))
        return replace(own, types=[*own.types, *added], given=given)

    def _notes(self, has_hidden_weights: bool) -> list[Note]:
        notes = [note for note in self.graph.notes if note.about is not About.HIDDEN_WORK]
        mapped = sum(map(bool, self.origins))
        notes.append(
            Note(
                About.SOURCE,
                f"{mapped:,} of {text.plural(len(self.origins), 'layer')} map to nodes of the source model.",
            )
        )
        if has_hidden_weights:
            notes.append(
                Note(
                    About.SOURCE,
                    "Hidden weights are counted from the source, as fp32 in an fp32 layer and otherwise as fp16.",
                )
            )
        if any(port.name not in self.source.dimensions.inputs or port.dims is None for port in self.graph.inputs):
            notes.append(
                Note(
                    About.SOURCE,
                    "Where an input's name or size does not carry over, the source is costed at its default sizes.",
                )
            )
        return notes


def _origins(node: Node, by_name: Mapping[str, int]) -> list[int]:
    if node.name.startswith("Reformatting"):
        return []
    found = sorted({by_name[name] for name in node.facts.origins or names.steps(node.name) if name in by_name})
    if found and node.op == MYELIN and not node.facts.origins:
        # Before version 10 a region is named only by its first and last node.
        return list(range(found[0], found[-1] + 1))
    return found


def _kernel_size(graph: Graph, node: Node) -> int:
    tensor = node.operand("weight")
    if node.kind is not Kind.CONV or tensor == ABSENT or tensor not in graph.weights:
        return 0
    return graph.weights[tensor].parameters


def _place(source: Model, index: int) -> tuple[str, ...]:
    home = source.tree.home[index]
    blocks: list[Block] = [home, *home.ancestors()][-2::-1]
    # A stack that stands for its module keeps the module's name; one that only gathers siblings is folded again.
    place = [b.name for b in blocks if b.kind != PLUMBING and (b.kind != STACK or not b.path.endswith("[]"))]
    label = source.tree.labels[index]
    scope = source.graph.nodes[index].scope
    if scope and label.endswith(scope[-1]):
        place.append(label)  # a module of one node is shown as that node
    return tuple(place)
