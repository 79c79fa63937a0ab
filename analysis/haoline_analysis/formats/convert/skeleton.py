"""The bare wiring of a TFLite file as ONNX nodes, in which the judge finds the slices of an output. It is never run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from haoline_analysis import formats
from haoline_analysis.graph import ABSENT, Graph, Node

Shapes = dict[str, Sequence[int]]

_OPS = {
    "CONCATENATION": "Concat",
    "TRANSPOSE": "Transpose",
    "SOFTMAX": "Softmax",
    "FULLY_CONNECTED": "Gemm",
    "CONV_2D": "Conv",
    "LOGISTIC": "Sigmoid",
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), "Reshape"),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "CAST"), "Identity"),
    **{op: op.title() for op in ("ADD", "SUB", "MUL", "DIV", "EXP", "RELU", "TANH")},
}


def _node(graph: Graph, node: Node, shapes: Shapes) -> onnx.NodeProto:
    """An axis or an order is worked out from the shapes. Where those leave it in doubt, the node is opaque."""
    inputs, outputs = ([graph.tensors[t] for t in side if t != ABSENT] for side in (node.inputs, node.outputs))
    op = _OPS.get(node.op, "Opaque")
    if op not in ("Concat", "Transpose"):
        return onnx.helper.make_node(op, inputs, outputs)
    before = list(shapes.get(inputs[0], ()))
    after = list(shapes.get(outputs[0], ()))
    grown = [axis for axis, (old, new) in enumerate(zip(before, after, strict=False)) if old != new]
    if op == "Concat" and grown:
        return onnx.helper.make_node(op, inputs, outputs, axis=grown[0])
    sides = [size for size in before if size != 1]
    if op == "Transpose" and before and sorted(before) == sorted(after) and len(set(sides)) == len(sides):
        ranked = [sorted(range(len(shape)), key=shape.__getitem__) for shape in (after, before)]
        order = [source for _, source in sorted(zip(*ranked, strict=True))]
        return onnx.helper.make_node(op, inputs, outputs, perm=order)
    return onnx.helper.make_node("Opaque", inputs, outputs)


def write(source: Path, target: Path, aliases: Mapping[str, str]) -> Shapes:
    """Write the skeleton of a TFLite file whose sizes are fixed, and give the shapes of its tensors.

    `aliases` gives the tensor for each of some new names.
    """
    graph = formats.read(source)
    fixed = {port.name: tuple(dim for dim in port.dims or () if isinstance(dim, int)) for port in graph.inputs}
    shapes: Shapes = {}
    for name, found in zip(graph.tensors, graph.resolve(fixed).types, strict=True):
        if found.shape is not None and None not in found.shape:
            shapes[name] = [size or 0 for size in found.shape]
    nodes = [_node(graph, node, shapes) for node in graph.nodes]
    nodes += [onnx.helper.make_node("Identity", [tensor], [alias]) for alias, tensor in aliases.items()]
    shapes |= {alias: shapes[tensor] for alias, tensor in aliases.items() if tensor in shapes}
    inputs = [onnx.ValueInfoProto(name=graph.tensors[port.tensor]) for port in graph.inputs]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "skeleton", inputs, [])), target)
    return shapes
