"""Small edits of a graph, which the recipes share."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from haoline_analysis.formats.onnx import lean


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Give the tensors that a node reads, with those that its bodies take from outside."""
    yield from filter(None, node.input)
    for body in lean.bodies_of(node):
        yield from (port.name for port in body.output)
        for inner in body.node:
            yield from reads(inner)


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def refill(field: Any, items: Iterable[Any]) -> None:
    """Replace what a repeated field holds."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def prune(graph: onnx.GraphProto) -> set[str]:
    """Drop the nodes and weights that no output needs, and give the tensors that are still read."""
    fed = {port.name for port in graph.input}
    needed = {port.name for port in graph.output}
    nodes = []
    for node in reversed(graph.node):
        if any(name in needed and name not in fed for name in node.output):
            nodes.append(node)
            needed.update(reads(node))
    refill(graph.node, reversed(nodes))
    refill(graph.initializer, (tensor for tensor in graph.initializer if tensor.name in needed))
    refill(graph.value_info, (info for info in graph.value_info if info.name in needed))
    return needed


def drop_unread_weights(root: onnx.GraphProto) -> None:
    """Drop the initializers that nothing reads, in a graph and its bodies."""
    read = {name for node in root.node for name in reads(node)} | {port.name for port in root.output}
    for graph in lean.graphs_in(root):
        refill(graph.initializer, (tensor for tensor in graph.initializer if tensor.name in read))


def forget_shapes(root: onnx.GraphProto) -> None:
    """Drop the declared shapes of inner tensors, which a runtime would trust over the real ones."""
    for graph in lean.graphs_in(root):
        for info in (*graph.value_info, *(() if graph is root else graph.output)):
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")


def declare(port: onnx.ValueInfoProto, dims: Sequence[int | str | None]) -> None:
    """Set a port's shape."""
    port.type.CopyFrom(helper.make_tensor_type_proto(port.type.tensor_type.elem_type, dims))


def element_types(model: onnx.ModelProto) -> dict[str, int]:
    """Give the type of each tensor for which ONNX can infer one."""
    found = {}
    for graph in lean.graphs_in(onnx.shape_inference.infer_shapes(model).graph):
        for info in (*graph.input, *graph.value_info, *graph.output):
            found[info.name] = info.type.tensor_type.elem_type
        found.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    return found


class Names:
    """Hands out names that no tensor or node of a model has."""

    def __init__(self, root: onnx.GraphProto) -> None:
        self._taken: set[str] = set()
        for graph in lean.graphs_in(root):
            self._taken.update(port.name for port in graph.input)
            self._taken.update(tensor.name for tensor in graph.initializer)
            self._taken.update(name for node in graph.node for name in (node.name, *node.output))

    def new(self, stem: str) -> str:
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        name = next(each for each in candidates if each not in self._taken)
        self._taken.add(name)
        return name


class NodeWriter:
    """Collects a graph's nodes anew, with others put in between."""

    def __init__(self, graph: onnx.GraphProto, names: Names) -> None:
        self.graph = graph
        self.names = names
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op: str, inputs: Sequence[str], stem: str, *, output: str = "", **attributes: Any) -> str:
        """Add a node of one output, and give that output's name."""
        output = output or self.names.new(stem)
        self.nodes.append(helper.make_node(op, inputs, [output], self.names.new(f"{stem}_{op}"), **attributes))
        return output

    def constant(self, values: Any, stem: str) -> str:
        """Add a small constant, and give its name."""
        return self.store(numpy_helper.from_array(np.asarray(values), self.names.new(stem)))

    def store(self, tensor: onnx.TensorProto) -> str:
        self.graph.initializer.append(tensor)
        return str(tensor.name)

    def finish(self) -> None:
        refill(self.graph.node, self.nodes)
