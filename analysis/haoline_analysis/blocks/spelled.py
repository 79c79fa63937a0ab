"""Single operations that exporters spell out in several nodes: norms and activations."""

from __future__ import annotations

import heapq
from collections.abc import Iterator

from haoline_analysis.blocks.walker import Motif, Walker
from haoline_analysis.graph import Function, Kind

BATCH_NORM = "bn"
NORMS = ("layernorm", "rmsnorm")
_GATES = {
    Function.ERF: "gelu",
    Function.TANH: "gelu",
    Function.SIGMOID: "silu",
    Function.HARD_SIGMOID: "hardswish",
    Function.CLIP: "hardswish",
}
_POINTWISE = (Kind.ELEMENTWISE, Kind.ACTIVATION)
# What may stand between a norm's mean of squares and the step that applies it.
_TO_SCALE = (Function.ADD, Function.MAX, Function.SQRT, Function.RECIPROCAL, Function.DIV, Function.POW, Function.MUL)
SQUARING = (Function.POW, Function.MUL, Function.SQUARED_DIFFERENCE)
_IN_A_NORM = {*_TO_SCALE, *SQUARING, Function.SUB, Function.NEG, Function.REDUCE_MEAN}
_LONGEST_NORM = 16  # nodes


def spelled_out(walker: Walker) -> Iterator[Motif]:
    """Find each norm and activation that is spelled out. No two share a node."""
    taken: set[int] = set()
    # The loose match goes last, so that it gets only the norms that the exact one does not know.
    for match, anchors in ((_exact, {Function.REDUCE_MEAN, *_GATES}), (_norm_from_moments, {Function.REDUCE_MEAN})):
        for index in walker.data:
            if walker.nodes[index].function not in anchors or index in taken or not walker.inputs[index]:
                continue
            motif = match(walker, index)
            if motif and taken.isdisjoint(motif.nodes):
                taken |= motif.nodes
                yield motif


def _exact(walker: Walker, index: int) -> Motif | None:
    return _gated(walker, index) if walker.function(index) in _GATES else _norm(walker, index)


def _scale_and_shift(walker: Walker, step: int) -> list[int]:
    """The multiplication and the addition by constants that follow a norm, as far as it has them."""
    found = []
    for function in (Function.MUL, Function.ADD):
        after = walker.only_next(step)
        if walker.with_constant(after, function):
            found.append(after)
            step = after
    return found


def _norm(walker: Walker, mean: int) -> Motif | None:
    """x / sqrt(mean(x²) + eps), with x first centred for a LayerNorm, then scaled and shifted."""
    square = walker.maker(walker.inputs[mean][0])
    if not (walker.with_constant(square, Function.POW) or walker.is_square(square)):
        return None
    x = walker.operands(square)[0]
    nodes = [square, mean]
    step = walker.only_next(mean)
    while walker.with_constant(step, *_TO_SCALE) and len(nodes) < 8:
        nodes.append(step)
        step = walker.only_next(step)
    if len(nodes) < 3 or walker.function(step) not in (Function.DIV, Function.MUL):
        return None
    scaled = [tensor for tensor in walker.operands(step) if walker.maker(tensor) not in nodes]
    # Some exporters subtract the mean twice: once for the variance and once for the result.
    centring = [_centring(walker, tensor) for tensor in (x, *scaled)]
    if scaled != [x] and not (all(centring) and len({found[0] for found in centring if found}) == 1):
        return None
    nodes.append(step)
    for found in centring:
        nodes += found[1:] if found else ()
    nodes += _scale_and_shift(walker, step)
    for tensor in walker.inputs[min(nodes)]:
        cast = walker.flow.producer[tensor]
        if walker.kind(cast) is Kind.CAST and set(nodes).issuperset(walker.following(cast)):
            nodes.append(cast)  # to fp32, for the norm's sake
    return walker.motif("layernorm" if centring[0] else "rmsnorm", nodes, centring[0][0] if centring[0] else x)


def _norm_from_moments(walker: Walker, mean: int) -> Motif | None:
    """A LayerNorm as TensorFlow writes it, which differs with each version.

    From the mean of x, arithmetic on x alone takes a second mean and a root, and comes together in one tensor.
    """
    x = walker.operands(mean)[0]
    nodes = {mean}
    pending = sorted(walker.following(mean))
    while pending and len(nodes) < _LONGEST_NORM:
        step = heapq.heappop(pending)
        outside = {tensor for tensor in walker.operands(step) if walker.maker(tensor) not in nodes}
        if walker.function(step) not in _IN_A_NORM or outside - {x}:
            return None
        nodes.add(step)
        is_joined = not pending and len(set(walker.operands(step))) > 1
        if is_joined and _takes_a_deviation([walker.function(index) for index in nodes]):
            return walker.motif("layernorm", [*nodes, *_scale_and_shift(walker, step)], x)
        for reader in set(walker.following(step)).difference(pending):
            heapq.heappush(pending, reader)
    return None


def _takes_a_deviation(functions: list[Function]) -> bool:
    squares = any(function in SQUARING for function in functions)
    return squares and Function.SQRT in functions and functions.count(Function.REDUCE_MEAN) >= 2


def spelled_batch_norm(walker: Walker, product: int) -> Motif | None:
    """Match x * (gamma / sqrt(variance)) + shift from its product. With stored statistics, that is a BatchNorm."""
    if not walker.with_constant(product, Function.MUL):
        return None
    flow = walker.flow
    factors = [source for source in flow.sources(product) if flow.constant_node[source]]
    factors += [source for factor in factors for source in flow.sources(factor)]
    shift = walker.only_next(product)
    if Function.SQRT in map(walker.function, factors) and walker.with_constant(shift, Function.ADD):
        return walker.motif(BATCH_NORM, [product, shift])
    return None


def _centring(walker: Walker, tensor: int) -> tuple[int, int, int] | None:
    """For x - mean(x): x, the subtraction and the mean."""
    subtract = walker.maker(tensor)
    if walker.function(subtract) is not Function.SUB or len(operands := walker.operands(subtract)) != 2:
        return None
    mean = walker.maker(operands[1])
    is_own_mean = walker.function(mean) is Function.REDUCE_MEAN and walker.operands(mean) == operands[:1]
    return (operands[0], subtract, mean) if is_own_mean else None


def _gated(walker: Walker, gate: int) -> Motif | None:
    """x * f(x), where f is built from pointwise nodes around an erf, tanh or sigmoid."""
    product = walker.only_next(gate)
    for _ in range(3):
        if walker.with_constant(product, Function.ADD, Function.MUL, Function.DIV):
            product = walker.only_next(product)
    if walker.function(product) is not Function.MUL or len(operands := walker.operands(product)) != 2:
        return None
    # The ungated side may be 0.5 * x.
    x = min((_before_factor(walker, tensor, product) for tensor in operands), key=walker.maker)
    nodes = {product}
    pending = [product]
    while pending:
        for tensor in walker.operands(pending.pop()):
            maker = walker.maker(tensor)
            if tensor == x or maker in nodes:
                continue
            if walker.kind(maker) not in _POINTWISE or maker < walker.maker(x) or len(nodes) > 12:
                return None
            nodes.add(maker)
            pending.append(maker)
    after = walker.only_next(product)
    if walker.with_constant(after, Function.MUL, Function.DIV) and walker.function(gate) is not Function.SIGMOID:
        nodes.add(after)
    is_mish = any(walker.function(index) is Function.SOFTPLUS for index in nodes)
    kind = "mish" if is_mish else _GATES[walker.function(gate)]
    return walker.motif(kind, nodes, x)


def _before_factor(walker: Walker, tensor: int, product: int) -> int:
    maker = walker.maker(tensor)
    is_factor = walker.with_constant(maker, Function.MUL) and walker.following(maker) == [product]
    return walker.operands(maker)[0] if is_factor else tensor
