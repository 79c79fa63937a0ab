"""Sizes that no sound file has, whatever its format."""

from __future__ import annotations

from haoline_analysis.base import limits
from haoline_analysis.graph import Dim, Graph


def check_sizes(graph: Graph) -> None:
    for weight in graph.weights.values():
        if min(weight.parameters, weight.bytes, *weight.shape) < 0 or weight.parameters > limits.MOST_ELEMENTS:
            raise ValueError("a tensor has an impossible size")
    for node in graph.nodes:
        groups = node.facts.groups
        if not (isinstance(groups, int) and 1 <= groups < 2**31):
            raise ValueError("a convolution has an impossible number of groups")
    for port in graph.inputs:
        limits.check_rank(len(port.dims or ()))
        for dim in port.dims or ():
            sizes = [dim.default or 0, *(dim.limits or ())] if isinstance(dim, Dim) else [dim]
            if not all(isinstance(size, int) and 0 <= size <= limits.MOST_ELEMENTS for size in sizes):
                raise ValueError("an input has an impossible size")
