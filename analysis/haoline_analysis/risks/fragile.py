"""The nodes that a conversion to fp16 should leave in fp32, going by the findings of the fp16 rules."""

from __future__ import annotations

from haoline_analysis.blocks.spelled import NORMS
from haoline_analysis.graph import Function, Kind
from haoline_analysis.model import Model
from haoline_analysis.report import Report
from haoline_analysis.risks import numerics

_SHRINKING = (Function.SQRT, Function.DIV, Function.RECIPROCAL, Function.TANH, Function.SIGMOID)
_CARRYING = (Kind.ELEMENTWISE, Kind.REDUCE, Kind.VIEW, Kind.MOVEMENT)
_FURTHEST = 6  # nodes after one that can overflow


def fragile_nodes(report: Report) -> set[int]:
    """Find them, in the report of a model as if it ran in fp16."""
    model = report.model
    found = {index for motif in model.motifs.spelled if motif.kind in NORMS for index in motif.nodes}
    for rule in (numerics.long_sums, numerics.exponentials):
        for finding in rule(report):
            found.update(*(_until_small(model, index) for index in finding.nodes))
    return found


def _until_small(model: Model, start: int) -> set[int]:
    """A large result would overflow in the cast after it, so the nodes that carry it on are kept too."""
    nodes = model.graph.nodes
    found = {start}
    front = {start}
    for _ in range(_FURTHEST):
        readers = {reader for index in front for reader in model.walker.readers[index]}
        front = {index for index in readers if nodes[index].kind in _CARRYING or nodes[index].function in _SHRINKING}
        found |= front
        front = {index for index in front if nodes[index].function not in _SHRINKING}
    return found
