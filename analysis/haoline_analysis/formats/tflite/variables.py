"""What a TFLite model keeps in variables: state between runs, or weights that another signature trains."""

from __future__ import annotations

from collections.abc import Iterator

from haoline_analysis.formats.tflite.flatbuffer import File, LiteGraph, LiteOperator, LiteTensor

Name = tuple[str, str]  # a container, and a name in it


def name_of(handle: LiteOperator) -> Name:
    return handle.settings.get("Container") or "", handle.settings.get("SharedName") or ""


def called_by(operator: LiteOperator) -> list[int]:
    """List the subgraphs that an operator runs."""
    return [value for key, value in operator.settings.items() if key.endswith("SubgraphIndex")]


def _assignments(graph: LiteGraph) -> Iterator[tuple[Name | None, LiteTensor]]:
    """The name is None where the handle is an argument of the subgraph."""
    handles = {operator.outputs[0]: name_of(operator) for operator in graph.operators if operator.op == "VAR_HANDLE"}
    for operator in graph.operators:
        if operator.op == "ASSIGN_VARIABLE":
            yield handles.get(operator.inputs[0]), graph.tensors[operator.inputs[1]]


def initial_values(file: File) -> dict[Name, LiteTensor]:
    """Find what CALL_ONCE puts in each variable."""
    once = {n for g in file.subgraphs for call in g.operators if call.op == "CALL_ONCE" for n in called_by(call)}
    assigned = (pair for number in sorted(once) for pair in _assignments(file.subgraphs[number]))
    return {name: tensor for name, tensor in assigned if name and tensor.data}


def written_by(file: File, number: int) -> set[Name | None]:
    """Find the variables that a run of one subgraph may change."""
    reached = {number}
    pending = [number]
    while pending:
        operators = file.subgraphs[pending.pop()].operators
        fresh = {n for operator in operators if operator.op != "CALL_ONCE" for n in called_by(operator)} - reached
        reached |= fresh
        pending += fresh
    return {name for n in reached for name, _ in _assignments(file.subgraphs[n])}
