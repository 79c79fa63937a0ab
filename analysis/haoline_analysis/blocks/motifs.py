"""Find the units that a network is built from, using its structure alone."""

from __future__ import annotations

import heapq
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from haoline_analysis.blocks.attention import Attention, attentions
from haoline_analysis.blocks.spelled import BATCH_NORM, NORMS, spelled_batch_norm, spelled_out
from haoline_analysis.blocks.walker import Motif, Walker
from haoline_analysis.graph import ABSENT, PRODUCTS, Function, Kind, Node

_LONGEST_SKIP = 400  # nodes
_WORDS = {Function.BATCH_NORM: BATCH_NORM, Function.SIGMOID: "sigmoid"}
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")


class Motifs(NamedTuple):
    spelled: Sequence[Motif]
    conv_units: Sequence[Motif]
    attentions: Sequence[Attention]
    feed_forwards: Sequence[Motif]
    residuals: Sequence[Motif]
    layers: Sequence[Motif]
    mask: Motif


def find_motifs(walker: Walker) -> Motifs:
    spelled = list(spelled_out(walker))
    finder = _Finder(walker, spelled)
    found = list(attentions(walker))
    feed_forwards = list(finder.feed_forwards())
    in_cores = {index for attention in found for index in attention.core.nodes}
    residuals = list(finder.residuals(in_cores))
    layers = list(finder.layers(residuals, found, feed_forwards))
    return Motifs(spelled, list(finder.conv_units()), found, feed_forwards, residuals, layers, finder.mask(in_cores))


def _word_for(node: Node) -> str:
    """Name a node as a part of a block's name, such as conv-bn-relu."""
    if node.function in _WORDS:
        return _WORDS[node.function]
    return _WORD_BREAK.sub("_", node.op).lower().removesuffix("_normalization")


class _Finder:
    def __init__(self, walker: Walker, spelled: Sequence[Motif]) -> None:
        self.walker = walker
        self.spelled = {index: motif for motif in spelled for index in motif.nodes}

    def is_norm(self, index: int) -> bool:
        return self.spelled[index].kind in NORMS if index in self.spelled else self.walker.kind(index) is Kind.NORM

    def is_activation(self, index: int) -> bool:
        spelled = self.spelled.get(index)
        return spelled.kind not in NORMS if spelled else self.walker.kind(index) is Kind.ACTIVATION

    def unit_after(self, index: int) -> Motif | None:
        """Find the one op, spelled out or not, that reads a node's result."""
        following = self.walker.following(index)
        motif = self.spelled.get(following[0]) if following else None
        if motif and index not in motif.nodes and motif.nodes.issuperset(following):
            return motif
        return Motif(_word_for(self.walker.nodes[following[0]]), frozenset(following)) if len(following) == 1 else None

    def conv_units(self) -> Iterator[Motif]:
        for index in self.walker.data:
            if self.walker.kind(index) not in (Kind.CONV, Kind.DECONV):
                continue
            nodes = self.walker.with_bias(index)
            names = [str(self.walker.kind(index))]
            steps = [self.is_norm, self.is_activation]
            if norm := spelled_batch_norm(self.walker, self.walker.only_next(nodes[-1])):
                nodes += norm.nodes
                names.append(norm.kind)
                steps = [self.is_activation]
            for wanted in steps:
                unit = self.unit_after(max(nodes))
                if unit and wanted(unit.last):
                    nodes += unit.nodes
                    names.append(unit.kind)
            if len(names) > 1:
                yield self.walker.motif("-".join(names), nodes)

    def feed_forwards(self) -> Iterator[Motif]:
        """Find each MLP: one or two projections of the same tensor, an activation, and a projection back."""
        walker = self.walker
        taken = set[int]()

        def stop(index: int) -> bool:
            return walker.kind(index) in PRODUCTS or walker.kind(index) is Kind.SOFTMAX or self.is_norm(index)

        for down in filter(walker.is_projection, walker.data):
            seen, ups = walker.upstream(walker.inputs[down], stop, 48)
            ups = {index for index in ups if walker.is_projection(index)}
            ups = {index for index in ups if walker.operands(index)[:1] == walker.operands(max(ups))[:1]}
            nodes = walker.descendants(ups, seen)
            is_activated = any(self.is_activation(index) or walker.nodes[index].facts.activation for index in nodes)
            if not 1 <= len(ups) <= 2 or ups & taken or not is_activated:
                continue
            if any(not nodes.issuperset(set(walker.following(index)) - {down}) for index in nodes):
                continue  # something else reads the hidden layer
            taken.update(ups, [down])
            yield walker.motif("feed-forward", [*nodes, *walker.with_bias(down)])

    def mask(self, cores: set[int]) -> Motif:
        """Find the nodes that turn the mask input into the tensor that every attention layer reads."""
        walker = self.walker
        weighted = set[int]()
        found = set[int]()
        for index in walker.data if cores else ():
            is_layer = walker.kind(index) in PRODUCTS or walker.is_embedding(index) or self.is_norm(index)
            if is_layer or any(walker.flow.producer[tensor] in weighted for tensor in walker.inputs[index]):
                weighted.add(index)
        for index in reversed(walker.data) if cores else ():
            readers = walker.readers[index]
            if index not in weighted and readers and all(reader in cores or reader in found for reader in readers):
                found.add(index)
        return Motif("attention mask", frozenset(found))

    def residuals(self, excluded: set[int]) -> Iterator[Motif]:
        walker = self.walker
        for index in walker.data:
            operands = list(dict.fromkeys(walker.operands(index)))
            is_sum = walker.function(index) in (Function.ADD, Function.ADD_NORM)
            if is_sum and len(operands) == 2 and index not in excluded:
                motif = self._residual(index, operands)
                if motif and any(walker.kind(member) in PRODUCTS for member in motif.nodes):
                    yield motif

    def _residual(self, add: int, operands: list[int]) -> Motif | None:
        """Walk back from both sides of a sum, latest node first, to the tensor where they part."""
        walker = self.walker
        sides = {operands[0]: 1, operands[1]: 2}
        heap = sorted((-walker.maker(tensor), tensor) for tensor in operands)
        passed: list[int] = []
        while heap and len(passed) < _LONGEST_SKIP:
            _, tensor = heapq.heappop(heap)
            maker = walker.maker(tensor)
            # A fused add-and-norm has two outputs: the branch reads one and the skip the other.
            is_fused = walker.function(maker) in (Function.ADD_NORM, Function.EMBED_NORM)
            siblings = walker.nodes[maker].outputs if is_fused else ()
            if sides[tensor] == 3 or {sides.get(sibling) for sibling in siblings} >= {1, 2}:
                starts = [index for index in passed if {tensor, *siblings}.intersection(walker.operands(index))]
                nodes = {*walker.descendants(starts, passed), add}
                after = self.unit_after(add)
                nodes.update(after.nodes if after and self.is_activation(after.last) else ())
                return walker.motif("residual", nodes, tensor)
            if maker != ABSENT:
                passed.append(maker)
                for source in walker.operands(maker):
                    if source not in sides:
                        heapq.heappush(heap, (-walker.maker(source), source))
                    sides[source] = sides.get(source, 0) | sides[tensor]
        return None

    def layers(
        self, residuals: Sequence[Motif], found: Sequence[Attention], feed_forwards: Sequence[Motif]
    ) -> Iterator[Motif]:
        """Find transformer layers: one or two residual attentions and a residual feed-forward, with their norms."""
        scores = {attention.scores for attention in found}
        downs = {motif.last for motif in feed_forwards}
        waiting: list[set[int]] = []
        for residual in residuals if scores else ():
            nodes = set(residual.nodes)
            after = self.unit_after(residual.last)
            if after and self.is_norm(after.last) and not any(map(self.is_norm, nodes)):
                nodes |= after.nodes
            if self.walker.function(residual.last) is Function.ADD_NORM:
                # Each norm is fused into the sum before it, so a leading one is the model's, not the layer's.
                nodes -= {index for index in nodes if self.is_norm(index) and index != residual.last}
            if waiting and self.walker.maker(residual.source) not in waiting[-1]:
                waiting = []
            attends = len(scores & nodes)
            feeds = len(downs & nodes)
            if attends == 1 and not feeds:
                waiting = [*waiting[-1:], nodes]
            elif feeds and (waiting or attends == 1):
                yield self.walker.motif("transformer layer", nodes.union(*waiting))
                waiting = []
