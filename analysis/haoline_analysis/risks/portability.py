"""Risks that keep a model from running on another runtime or at another size, whatever its format."""

from __future__ import annotations

import math
from collections.abc import Iterator

from haoline_analysis.costs import products
from haoline_analysis.graph import ABSENT, Axis, Function, Kind
from haoline_analysis.model import Model
from haoline_analysis.report import Finding, Report, Severity
from haoline_analysis.risks.evidence import names, nodes_doing, ops
from haoline_analysis.scenario import Scenario


def control_flow(report: Report) -> Iterator[Finding]:
    if nodes := nodes_doing(report.model, Kind.CONTROL, Function.UNREAD_CONTROL):
        yield Finding(
            "control-flow",
            Severity.WARNING,
            f"The graph has control flow: {ops(report, nodes)}",
            f"Runtimes do not fuse across a branch or loop, its condition is read on the host, and many NPU compilers "
            f"refuse it: {names(report, nodes)}.",
            "Export one model for each branch, or move the loop into the calling code.",
            tuple(nodes),
        )


def _data_dependent(model: Model) -> list[int]:
    """Nodes whose inputs have known sizes and whose results do not."""
    costs = model.default_costs
    if model.graph.engine or not math.isnan(costs.elements.sum()):
        return []
    found = []
    for index in model.walker.data:
        node = model.graph.nodes[index]
        if index in costs.conflicts or not costs.calls[index] or node.function is Function.LOOP_INPUT:
            continue
        # That the size of an op with no rule is unknown says nothing about the op.
        is_understood = node.kind not in (Kind.OPAQUE, Kind.CONTROL) and not node.facts.custom
        if not (is_understood or node.function is Function.DATA_SIZED):
            continue
        knows_inputs = all(costs.elements[tensor] >= 0 for tensor in node.inputs if tensor != ABSENT)
        results = [costs.types[tensor] for tensor in node.outputs if tensor != ABSENT]
        if knows_inputs and any(result.dtype and math.isnan(result.elements) for result in results):
            found.append(index)
    return found


def data_dependent_shapes(report: Report) -> Iterator[Finding]:
    if nodes := report.model.once(_data_dependent):
        yield Finding(
            "data-dependent-shapes",
            Severity.WARNING,
            f"Output sizes depend on the data in {ops(report, nodes)}",
            f"The host must wait for the device to learn them, which rules out CUDA graphs and static memory "
            f"planning: {names(report, nodes)}.",
            "Use a fixed-size form (TopK, a mask, padding), or end the graph before these nodes.",
            tuple(nodes),
        )


def _baked_reshapes(model: Model) -> list[int]:
    """Reshapes to a constant that break, or swallow the batch, when it changes."""
    nodes = model.graph.nodes
    dimensions = model.dimensions
    can_vary = Axis.BATCH in dimensions.dynamic and all(dimensions.admits({Axis.BATCH: size}) for size in (1, 2))
    if model.graph.engine or not can_vary:
        return []
    # One that does not lead with this batch, and causes no conflict, is not worth resolving the graph again for.
    usual = model.default_costs
    batch = dimensions.bind(Scenario()).sizes[Axis.BATCH]
    fixed = []
    for index in nodes_doing(model, Function.RESHAPE):
        inputs = nodes[index].inputs
        is_fixed = inputs and all(map(model.flow.is_constant, inputs[1:]))
        if is_fixed and (index in usual.conflicts or usual.types[inputs[0]].dim(0) == batch):
            fixed.append(index)
    if not fixed:
        return []
    one = model.costs(dimensions.bind(Scenario(batch_size=1)).shapes)
    two = model.costs(dimensions.bind(Scenario(batch_size=2)).shapes)
    if refusing := [index for index in fixed if (index in one.conflicts) != (index in two.conflicts)]:
        return refusing
    scales = any(one.types[port.tensor].dim(0) * 2 == two.types[port.tensor].dim(0) for port in model.graph.outputs)
    if one.conflicts or (scales and not two.conflicts):
        return []
    return [
        index
        for index in fixed
        if (one.types[nodes[index].inputs[0]].dim(0), two.types[nodes[index].inputs[0]].dim(0)) == (1, 2)
        and products.result(nodes[index], one.types).dim(0) == products.result(nodes[index], two.types).dim(0) == 1
    ]


def baked_batch(report: Report) -> Iterator[Finding]:
    if nodes := report.model.once(_baked_reshapes):
        yield Finding(
            "baked-batch",
            Severity.HIGH,
            "A Reshape has the batch size baked in",
            f"The input's batch is declared dynamic, but these reshape to a constant, so another batch size fails or "
            f"mixes samples together: {names(report, nodes)}.",
            "Reshape with -1 or x.shape[0] for the batch, and export with an example batch above 1.",
            tuple(nodes),
        )


RULES = (control_flow, data_dependent_shapes, baked_batch)
