"""What an estimate can still say about sizes that depend on the data, and about ops that it cannot see into."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from haoline_analysis.base import text
from haoline_analysis.base.notes import About, Note
from haoline_analysis.costs.compute import Costs
from haoline_analysis.graph import ABSENT, Kind, Node
from haoline_analysis.hardware.workload import Workload
from haoline_analysis.model import Model
from haoline_analysis.structure.flow import Mask


def _is_plugin(node: Node) -> bool:
    return node.kind is Kind.OPAQUE and bool(node.facts.plugin or node.facts.custom) and bool(node.outputs)


def _ops(model: Model, nodes: list[int]) -> str:
    return text.listing(list(dict.fromkeys(model.graph.nodes[index].op for index in nodes)), 4)


def only_plugins_are_unknown(model: Model, work: Workload, is_timed: Mask) -> bool:
    """Tell whether every tensor's size is known, and nothing but a plugin's arithmetic is not."""
    untimed = (model.graph.nodes[index] for index in work.kernels.lead[~is_timed].tolist())
    return not np.isnan(work.bytes).any() and all(map(_is_plugin, untimed))


def plugin_notes(model: Model, work: Workload, is_timed: Mask) -> Iterator[Note]:
    if nodes := work.kernels.lead[~is_timed].tolist():
        yield Note(
            About.MEMORY, f"Memory counts the declared outputs of {_ops(model, nodes)}, but no scratch space inside."
        )


def limit_notes(model: Model, costs: Costs) -> Iterator[Note]:
    """Name the ops whose results the estimate takes at their limits, and those that it times as one pass."""
    if costs.at_most is None:
        return
    is_limited = np.isnan(costs.elements) & ~np.isnan(costs.at_most.elements)
    first = []
    for index in sorted({model.flow.producer[tensor] for tensor in np.flatnonzero(is_limited).tolist()} - {ABSENT}):
        if not any(is_limited[tensor] for tensor in model.graph.nodes[index].inputs if tensor != ABSENT):
            first.append(index)
    if first:
        yield Note(
            About.SIZES,
            f"Sizes after {_ops(model, first)} depend on the data; latency and memory take them at their largest.",
        )
    is_opaque = np.isnan(costs.macs) & ~np.isnan(costs.at_most.macs)
    if selecting := [i for i in np.flatnonzero(is_opaque).tolist() if model.graph.nodes[i].kind is Kind.OPAQUE]:
        yield Note(
            About.RUNTIME,
            f"{_ops(model, selecting)} is timed as one pass over its inputs; many candidates make it slower.",
        )
