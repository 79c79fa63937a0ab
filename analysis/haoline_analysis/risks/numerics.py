"""Risks of overflow and of lost precision. They come from structure; no value is run."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from haoline_analysis.base import text
from haoline_analysis.blocks.spelled import NORMS, SQUARING
from haoline_analysis.blocks.walker import Walker
from haoline_analysis.costs import products
from haoline_analysis.graph import ABSENT, FP16_MAX, Function, Kind
from haoline_analysis.hardware.workload import activation_type
from haoline_analysis.model import Model
from haoline_analysis.report import Finding, Report, Severity
from haoline_analysis.risks.evidence import names, nodes_doing, ops
from haoline_analysis.structure.flow import distinct

_KEEP_FP32 = "keep these nodes in fp32 (block them in the converter, or set their precision in TensorRT), or use bf16."
_BOUNDING = (Function.SIGMOID, Function.HARD_SIGMOID, Function.TANH, Function.CLIP, Function.MIN, Function.NEG)
# As a bound or in a comparison, infinity does the same job as a huge constant. In these it does not.
_ARITHMETIC = (Function.MUL, Function.ADD, Function.SUB, Function.DIV, Function.WHERE)


def _is_mixed(model: Model) -> bool:
    """A file that already has 16-bit activations keeps what it has in fp32 on purpose."""
    types = model.default_costs.types
    return any(
        products.result(model.graph.nodes[index], types).dtype in ("fp16", "bf16") for index in model.walker.data
    )


def _in_fp16(report: Report, index: int) -> bool:
    dtype = products.result(report.model.graph.nodes[index], report.costs.types).dtype
    estimate = report.estimate
    if report.model.graph.engine:
        return False  # its layers are fused, and their inner precision cannot be seen
    if estimate.precision is None:
        return dtype == "fp16"
    converted = dtype in ("fp16", "bf16") or (dtype == "fp32" and not report.model.once(_is_mixed))
    return converted and activation_type(estimate.device, estimate.precision) == "fp16"


def _squares(model: Model) -> list[int]:
    norms = [motif for motif in model.motifs.spelled if motif.kind in NORMS]
    return [min(index for index in motif.nodes if model.walker.function(index) in SQUARING) for motif in norms]


def spelled_norms(report: Report) -> Iterator[Finding]:
    if nodes := [index for index in report.model.once(_squares) if _in_fp16(report, index)]:
        yield Finding(
            "fp16-norm",
            Severity.WARNING,
            f"{text.plural(len(nodes), 'spelled-out norm')} would square values in fp16",
            f"Any value beyond ±255 overflows fp16 when squared, and transformers often have such outliers. A fused "
            f"norm accumulates in fp32, but these are separate nodes: {names(report, nodes)}.",
            "Export at opset 17 or later for LayerNormalization (23 for RMSNormalization), or keep these in fp32.",
            tuple(nodes),
        )


def long_sums(report: Report) -> Iterator[Finding]:
    lengths = {}
    for index in nodes_doing(report.model, Function.REDUCE_SUM):
        node = report.model.graph.nodes[index]
        length = products.ratio(
            report.type_of(next(iter(node.inputs), ABSENT)).elements, products.result(node, report.costs.types).elements
        )
        if length >= report.settings["thresholds.fp16_sum_length"] and _in_fp16(report, index):
            lengths[index] = length
    if lengths:
        longest = max(lengths.values())
        yield Finding(
            "fp16-reduction",
            Severity.WARNING,
            f"A sum of {longest:,.0f} values is stored in fp16",
            f"The result overflows once their mean passes {FP16_MAX / longest:.2g}: {names(report, list(lengths))}.",
            f"Take a mean instead of a sum, or {_KEEP_FP32}",
            tuple(lengths),
        )


def _is_bounded(walker: Walker, tensor: int) -> bool:
    source = walker.maker(tensor)
    if walker.with_constant(source, Function.MAX):  # some formats write a clip as a ceiling and then a floor
        source = walker.maker(walker.inputs[source][0])
    if source == ABSENT:
        return False
    node = walker.nodes[source]
    if node.function in _BOUNDING or node.facts.activation in _BOUNDING or node.kind is Kind.SOFTMAX:
        return True
    if node.function is Function.SUB and walker.inputs[source]:
        return walker.function(walker.maker(walker.inputs[source][-1])) is Function.REDUCE_MAX
    return False


def _is_root(model: Model, index: int) -> bool:
    """Whether a node raises to a constant power of 1 or less."""
    node = model.graph.nodes[index]
    if node.function is not Function.POW:
        return False
    exponent = _stored_scalar(model, node.inputs[1]) if len(node.inputs) > 1 else node.facts.scalar
    return exponent is not None and exponent <= 1


def _growing(model: Model) -> list[int]:
    """Exponentials and powers of unbounded values. Those inside norms and activations are judged with them."""
    walker = model.walker
    inside = {index for motif in model.motifs.spelled for index in motif.nodes}
    candidates = nodes_doing(model, Function.EXP, Function.POW, Function.SQUARED_DIFFERENCE)
    candidates += filter(walker.is_square, nodes_doing(model, Function.MUL))
    found = []
    for index in sorted(set(candidates) - inside):
        operands = walker.inputs[index]
        if walker.function(index) is not Function.SQUARED_DIFFERENCE:
            operands = operands[:1]
        if not (_is_root(model, index) or all(_is_bounded(walker, tensor) for tensor in operands)):
            found.append(index)
    return found


def exponentials(report: Report) -> Iterator[Finding]:
    if nodes := [index for index in report.model.once(_growing) if _in_fp16(report, index)]:
        yield Finding(
            "fp16-exp-pow",
            Severity.WARNING,
            f"{ops(report, nodes)} can overflow in fp16",
            "exp overflows above 11.09 and a square above 255, and nothing just before bounds the input: "
            f"{names(report, nodes)}.",
            f"Clip the input, or {_KEEP_FP32}",
            tuple(nodes),
        )


def _stored_scalar(model: Model, tensor: int) -> float | None:
    if not model.flow.is_constant(tensor):
        return None
    values = [model.graph.weights[stored].value for stored in model.flow.stored_behind(tensor)]
    return values[0] if len(values) == 1 else None


def _is_huge(value: float) -> bool:
    return FP16_MAX < abs(value) < math.inf


def _huge_constants(model: Model) -> dict[int, float]:
    """The nodes that compute with a scalar beyond fp16's range, whether it is stored or is an argument."""
    nodes = model.graph.nodes
    found = {}
    for tensor, weight in model.graph.weights.items():
        if weight.value is not None and _is_huge(weight.value) and weight.dtype in ("fp32", "bf16"):
            found.update(dict.fromkeys(model.ownership.users.get(tensor, ()), weight.value))
    for index, node in enumerate(nodes):
        if node.facts.scalar is not None and _is_huge(node.facts.scalar) and not model.flow.constant_node[index]:
            found[index] = node.facts.scalar
    return {index: value for index, value in found.items() if nodes[index].function in _ARITHMETIC}


def huge_constants(report: Report) -> Iterator[Finding]:
    found = {index: value for index, value in report.model.once(_huge_constants).items() if _in_fp16(report, index)}
    if found:
        multiplied = any(report.model.graph.nodes[index].function is Function.MUL for index in found)
        effect = (
            "Multiplying it by 0 gives NaN" if multiplied else "As a mask, it gives NaN for a row that is wholly masked"
        )
        yield Finding(
            "fp16-constant",
            Severity.HIGH if multiplied else Severity.WARNING,
            f"The constant {max(found.values(), key=abs):.3g} is beyond fp16's range",
            f"fp16 ends at {FP16_MAX:,}, so a plain conversion makes it infinite. {effect}: "
            f"{names(report, list(found))}.",
            "Use a mask value such as -1e4, or convert with a tool that clamps constants.",
            tuple(found),
        )


def _doubles(model: Model) -> list[int]:
    types = model.default_costs.types
    flow = model.flow
    is_double = np.array([tensor.dtype == "fp64" and flow.is_data(n) for n, tensor in enumerate(types)], dtype=bool)
    touching = distinct(flow.reader[is_double[flow.read]], flow.writer[is_double[flow.written]]).tolist()
    return [index for index in touching if index != ABSENT and model.graph.nodes[index].kind is not Kind.SHAPE]


def float64(report: Report) -> Iterator[Finding]:
    if report.estimate.precision is None and (nodes := report.model.once(_doubles)):
        yield Finding(
            "float64",
            Severity.WARNING,
            f"float64 data passes through {text.plural(len(nodes), 'node')}",
            "Most GPUs run float64 at 1/32 of their fp32 rate or less, which the estimate leaves out, and TensorRT "
            f"casts it to fp32: {names(report, nodes)}.",
            "Cast inputs and constants to float32 before exporting; numpy's defaults are the usual source.",
            tuple(nodes),
        )


RULES = (spelled_norms, long_sums, exponentials, huge_constants, float64)
