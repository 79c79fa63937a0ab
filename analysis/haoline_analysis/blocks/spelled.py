"""Single operations that exporters spell out in several nodes: norms and activations."""

from __future__ import annotations

from collections.abc import Iterator

from haoline_analysis.blocks.walker import Motif, Walker
from haoline_analysis.graph import ABSENT, Function, Kind

NORMS = ("layernorm", "rmsnorm")
_GATES = {
    Function.ERF: "gelu",
    Function.TANH: "gelu",
    Function.SIGMOID: "silu",
    Function.HARD_SIGMOID: "hardswish",
    Function.CLIP: "hardswish",
}
_POINTWISE = (Kind.ELEMENTWISE, Kind.ACTIVATION)


def spelled_out(walker: Walker) -> Iterator[Motif]:
    taken: set[int] = set()
    for index in walker.data:
        function = walker.function(index)
        if index in taken or not walker.inputs[index]:
            continue
        motif = (
            _norm(walker, index)
            if function is Function.REDUCE_MEAN
            else _gated(walker, index)
            if function in _GATES
            else None
        )
        if motif and taken.isdisjoint(motif.nodes):
            taken |= motif.nodes
            yield motif


def _norm(walker: Walker, mean: int) -> Motif | None:
    """x / sqrt(mean(x²) + eps), with x first centred for a LayerNorm, then scaled and shifted."""
    square = walker.maker(walker.inputs[mean][0])
    operands = walker.operands(square) if square != ABSENT else []
    if not (
        walker.with_constant(square, Function.POW) or (walker.function(square) is Function.MUL and _is_square(operands))
    ):
        return None
    x, nodes = operands[0], [square, mean]
    step = walker.only_next(mean)
    while (
        walker.with_constant(
            step,
            Function.ADD,
            Function.MAX,
            Function.SQRT,
            Function.RECIPROCAL,
            Function.DIV,
            Function.POW,
            Function.MUL,
        )
        and len(nodes) < 8
    ):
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
    for function in (Function.MUL, Function.ADD):
        if walker.with_constant(after := walker.only_next(step), function):
            nodes.append(step := after)
    for tensor in walker.inputs[min(nodes)]:
        cast = walker.flow.producer[tensor]
        if walker.kind(cast) is Kind.CAST and set(nodes).issuperset(walker.following(cast)):
            nodes.append(cast)  # to fp32, for the norm's sake
    return walker.motif("layernorm" if centring[0] else "rmsnorm", nodes, centring[0][0] if centring[0] else x)


def _is_square(operands: list[int]) -> bool:
    return len(operands) == 2 and operands[0] == operands[1]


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
    nodes, pending = {product}, [product]
    while pending:
        for tensor in walker.operands(pending.pop()):
            maker = walker.maker(tensor)
            if tensor == x or maker in nodes:
                continue
            if walker.kind(maker) not in _POINTWISE or maker < walker.maker(x) or len(nodes) > 12:
                return None
            nodes.add(maker)
            pending.append(maker)
    if (
        walker.with_constant(after := walker.only_next(product), Function.MUL, Function.DIV)
        and walker.function(gate) is not Function.SIGMOID
    ):
        nodes.add(after)
    kind = (
        "mish" if any(walker.function(index) is Function.SOFTPLUS for index in nodes) else _GATES[walker.function(gate)]
    )
    return walker.motif(kind, nodes, x)


def _before_factor(walker: Walker, tensor: int, product: int) -> int:
    maker = walker.maker(tensor)
    is_factor = walker.with_constant(maker, Function.MUL) and walker.following(maker) == [product]
    return walker.operands(maker)[0] if is_factor else tensor
