"""What ONNX Runtime's blocked-channel ops and mixtures of experts leave unsaid in their own attributes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx
from onnx import helper

from haoline_analysis.base.notes import About, Note
from haoline_analysis.formats.onnx import ops
from haoline_analysis.formats.onnx.inference import Operation
from haoline_analysis.formats.onnx.program import Program
from haoline_analysis.formats.onnx.resolver import Resolver
from haoline_analysis.graph import ABSENT, Kind, Node, Port


def state_padding(graph: onnx.GraphProto) -> None:
    """Write on each ReorderInput the channels that it pads to. The CPU decided them, and only the weights show it."""
    blocked = [node for node in graph.node if node.domain == ops.BLOCKED]
    if not blocked:
        return
    dims = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    channels = {}
    for node in blocked:
        if node.op_type == "Conv" and len(node.input) > 1 and len(kernel := dims.get(node.input[1], [])) > 1:
            groups = next((attribute.i for attribute in node.attribute if attribute.name == "group"), 1)
            channels[node.input[0]] = kernel[1] * groups
    for node in blocked:
        if node.op_type == "ReorderInput" and node.output and node.output[0] in channels:
            node.attribute.append(helper.make_attribute("padded_channels", channels[node.output[0]]))


def notes_of(program: Program) -> Iterator[Note]:
    if any(operation.domain == ops.BLOCKED for operation in program.operations):
        yield Note(
            About.FILE,
            "ONNX Runtime optimized this file for one kind of CPU. It pads channels to a multiple of 8 or 16, "
            "and the counts include that padding.",
        )


def packing(operation: Operation, role: str, dtype: str | None) -> float:
    """Give the weights in each stored element of one of a mixture's matrices."""
    if dtype != "uint8" or operation.attributes.get("quant_type") == "fp8":
        return 1
    settings = operation.attributes
    own = settings.get(f"fc{ops.EXPERT_MATRICES.index(role) + 1}_expert_weight_bits")
    return 8 / int(own or settings.get("expert_weight_bits") or 4)


def size_experts(program: Program, resolver: Resolver, inputs: Sequence[Port]) -> None:
    """Give each mixture of experts the facts that follow from its weights. If they are not stored, it is opaque."""
    mixtures = [n for n, each in enumerate(program.operations) if each.op in ops.MIXTURES and each.kind is Kind.MATMUL]
    if not mixtures:
        return
    # The matrices have been stored both ways round, so only the input tells the model's width from an expert's.
    smallest = {
        port.name: tuple(dim if isinstance(dim, int) else 1 for dim in port.dims) for port in inputs if port.dims
    }
    types = resolver(smallest).types
    for index in mixtures:
        node = program.nodes[index]
        width = math.nan if node.operand("x") == ABSENT else types[node.operand("x")].dim(-1)
        program.nodes[index] = _sized(program, node, program.operations[index], width)


def _sized(program: Program, node: Node, operation: Operation, width: float) -> Node:
    """Treat a token's experts as one product, which sums over all their inner sizes for each output."""
    roles = [role for role in ops.EXPERT_MATRICES if node.operand(role) != ABSENT]
    matrices = {role: program.stored[node.operand(role)] for role in roles if node.operand(role) in program.stored}
    weights = sum(value.type.elements * packing(operation, role, value.type.dtype) for role, value in matrices.items())
    if len(matrices) < len(roles) or not {"weight", "weight2"} <= matrices.keys() or not weights > 0:
        return replace(node, kind=Kind.OPAQUE)
    count = matrices["weight"].dim(0) or 1
    chosen = min(operation.attributes.get("k", 1), count)
    if not width > 1:
        width = matrices["weight2"].dim(1) or 1  # as ONNX Runtime lays it out today
    facts = replace(
        node.facts,
        inner=round(weights * chosen / count / width),
        experts=(chosen, count),
        matrices=tuple(node.roles[role] for role in roles),
    )
    return replace(node, facts=facts)
