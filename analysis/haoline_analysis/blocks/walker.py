"""Walk the data flow past the nodes that change a tensor's shape or type but not its meaning."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from haoline_analysis.graph import ABSENT, Function, Kind, TensorType
from haoline_analysis.structure.flow import Flow, Origin

_PASSIVE = {Kind.VIEW, Kind.CAST, Kind.QUANTIZE}


class Motif(NamedTuple):
    """Nodes that together form a well-known unit."""

    kind: str
    nodes: frozenset[int]
    source: int = ABSENT  # the tensor that it starts from

    @property
    def last(self) -> int:
        return max(self.nodes)


class Walker:
    def __init__(self, flow: Flow, types: Sequence[TensorType]) -> None:
        self.flow = flow
        self.nodes = flow.graph.nodes
        self.types = types
        self.data = [index for index, origin in enumerate(flow.node_origin) if origin is Origin.DATA]
        self.inputs: list[list[int]] = [[] for _ in self.nodes]
        self.readers: list[list[int]] = [[] for _ in self.nodes]
        self.passive = [False] * len(self.nodes)
        self.root = list(range(len(flow.producer)))  # each tensor, before any passive nodes
        # Dynamic quantization computes scales from the data. They are settings, not part of the data flow.
        scales: set[int] = set()
        self.rescaling: set[int] = set()  # nodes that only combine such scales
        for index in self.data:
            node = self.nodes[index]
            read = flow.data_inputs(index)
            inputs = self.inputs[index] = [tensor for tensor in read if tensor not in scales]
            if node.kind is Kind.QUANTIZE:
                scales.update(node.outputs[1:])
            elif read and not inputs:
                scales.update(node.outputs)
                self.rescaling.add(index)
            for source in dict.fromkeys(flow.producer[tensor] for tensor in inputs):
                if source != ABSENT:
                    self.readers[source].append(index)
            if node.kind in _PASSIVE and inputs and node.function is not Function.LOOP_INPUT:
                self.passive[index] = True
                for tensor in node.outputs:
                    if tensor != ABSENT:
                        self.root[tensor] = self.root[inputs[0]]

    def function(self, index: int) -> Function:
        return Function.OTHER if index == ABSENT else self.nodes[index].function

    def kind(self, index: int) -> Kind | None:
        return None if index == ABSENT else self.nodes[index].kind

    def operands(self, index: int) -> list[int]:
        """List a node's data inputs as they were before any views, casts or quantizing."""
        return [self.root[tensor] for tensor in self.inputs[index]]

    def maker(self, tensor: int) -> int:
        return self.flow.producer[self.root[tensor]]

    def following(self, index: int) -> list[int]:
        found = dict[int, None]()
        pending = list(self.readers[index])
        while pending:
            reader = pending.pop()
            if reader not in found and self.passive[reader]:
                pending.extend(self.readers[reader])
            found[reader] = None
        return [reader for reader in found if not self.passive[reader]]

    def only_next(self, index: int) -> int:
        following = [] if index == ABSENT else self.following(index)
        return following[0] if len(following) == 1 else ABSENT

    def with_constant(self, index: int, *functions: Function) -> bool:
        """Tell whether a node applies one of these functions to one tensor and a constant."""
        return self.function(index) in functions and len(self.inputs[index]) == 1

    def is_square(self, index: int) -> bool:
        """Tell whether a node multiplies a tensor by itself."""
        if self.function(index) is not Function.MUL:
            return False
        operands = self.operands(index)
        return len(operands) == 2 and operands[0] == operands[1]

    def is_projection(self, index: int) -> bool:
        """Tell whether a node is a matmul with a stored weight."""
        return self.kind(index) is Kind.MATMUL and self.flow.is_constant(self.nodes[index].operand("weight"))

    def is_embedding(self, index: int) -> bool:
        return self.kind(index) is Kind.LOOKUP and any(map(self.flow.is_constant, self.nodes[index].inputs[:1]))

    def with_bias(self, index: int) -> list[int]:
        """List a product with the rescaling and the bias that complete it."""
        nodes = [index]
        after = self.only_next(index)
        if self.with_constant(after, Function.MUL) and self.rescaling.intersection(self.flow.sources(after)):
            nodes.append(after)
            after = self.only_next(after)
        return [*nodes, after] if self.with_constant(after, Function.ADD) else nodes

    def upstream(self, tensors: Iterable[int], stop: Callable[[int], bool], limit: int) -> tuple[set[int], set[int]]:
        """Walk back from some tensors as far as the nodes that `stop` names. Return all that were seen, and those."""
        seen: set[int] = set()
        stops: set[int] = set()
        pending = [self.flow.producer[tensor] for tensor in tensors]
        for index in pending:  # breadth first, so that the limit cuts off what is furthest
            if index == ABSENT or index in seen:
                continue
            if len(seen) >= limit:
                break
            seen.add(index)
            if stop(index):
                stops.add(index)
            else:
                pending.extend(self.flow.producer[tensor] for tensor in self.inputs[index])
        return seen, stops

    def descendants(self, starts: Iterable[int], among: Iterable[int]) -> set[int]:
        found = set(starts)
        for index in sorted(among):
            if any(self.maker(tensor) in found for tensor in self.inputs[index]):
                found.add(index)
        return found

    def motif(self, kind: str, nodes: Iterable[int], source: int = ABSENT) -> Motif:
        """Make a motif of these nodes and the passive ones that lie between them."""
        members = set(nodes)
        for index in list(members):
            for tensor in self.inputs[index]:
                if self.maker(tensor) in members:
                    while (between := self.flow.producer[tensor]) != ABSENT and self.passive[between]:
                        members.add(between)
                        tensor = self.inputs[between][0]
        return Motif(kind, frozenset(members), source)
