"""Decide which stored tensors are parameters, from what reads them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from haoline_analysis.formats.builder import small_values
from haoline_analysis.formats.onnx import ops, optimized
from haoline_analysis.formats.onnx.program import Program
from haoline_analysis.formats.onnx.resolver import Resolver
from haoline_analysis.formats.onnx.stored import Store, byte_size
from haoline_analysis.formats.onnx.values import Value
from haoline_analysis.graph import ABSENT, FLOAT_BITS, Function, Kind, Weight

_LEARNED_ROLES = {"weight", "bias", "recurrent", "peephole", "mean", "variance", "bias2", "bias3"}
# A constant keeps its purpose on its way through these.
_CARRIERS = {Kind.VIEW, Kind.CAST, Kind.QUANTIZE, Kind.MOVEMENT, Kind.LOOKUP, Kind.ELEMENTWISE}
_NARROW_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8)}


def weights_of(program: Program, resolver: Resolver, store: Store) -> dict[int, Weight]:
    uses = _Uses(program)
    weights = {tensor: uses.weight(tensor, value) for tensor, value in program.stored.items()}
    for tensor, weight in weights.items():
        if weight.parameters and tensor in program.protos and (location := store.location(program.protos[tensor])):
            weights[tensor] = replace(weight, location=replace(location, channels_last=uses.has_outputs_last(tensor)))
    for node in program.nodes:
        # Test models fill their weights in at load time instead of storing them.
        if node.op == "ConstantOfShape" and node.outputs and node.outputs[0] in uses.constants:
            tensor = node.outputs[0]
            value = resolver.constant(tensor)
            if value.type.elements > 0 and any(role in _LEARNED_ROLES for _, role in uses.ends(tensor)):
                weights[tensor] = uses.weight(tensor, value)
    return weights


class _Uses:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.readers: dict[int, list[tuple[int, int]]] = {}
        self.constants = set(program.stored)
        self.scales: set[int] = set()  # computed while the model runs
        self.results = set(program.main.outputs)
        for index, node in enumerate(program.nodes):
            for position, tensor in enumerate(node.inputs):
                self.readers.setdefault(tensor, []).append((index, position))
            operands = node.inputs[:1] if node.op == "CastLike" else node.inputs
            if node.kind in _CARRIERS and operands and all(t in self.constants or t == ABSENT for t in operands):
                self.constants.update(node.outputs)
            if node.op == "DynamicQuantizeLinear":
                self.scales.update(node.outputs[1:])

    def ends(self, tensor: int) -> Iterator[tuple[int, str]]:
        """Yield the nodes that put a constant to work, with the role that it has in each."""
        pending = [tensor]
        seen = {tensor, ABSENT}
        while pending:
            current = pending.pop()
            for index, position in self.readers.get(current, ()):
                node = self.program.nodes[index]
                operation = self.program.operations[index]
                operands = ops.operands_of(operation.domain, operation.op, len(node.inputs))
                role = operands[position] if position < len(operands) else "."
                is_index = position > 0 and node.kind in (Kind.VIEW, Kind.LOOKUP)
                if role == "-" or is_index or (node.op == "Mul" and self.scales.intersection(node.inputs)):
                    continue
                if node.function is Function.DEQUANTIZE:
                    yield index, "weight" if self._is_many(tensor) else "."
                if node.outputs and node.outputs[0] in self.constants:
                    fresh = [output for output in node.outputs if output not in seen]
                    seen.update(fresh)
                    # Arithmetic passes on a use, but not the role: a scalar factor of a weight is no weight.
                    if node.kind is Kind.ELEMENTWISE and not self._is_many(tensor):
                        continue
                    pending.extend(fresh)
                else:
                    yield index, role
            if current in self.results:
                yield ABSENT, "."

    def has_outputs_last(self, tensor: int) -> bool:
        readers = [self.program.operations[index] for index, _ in self.readers.get(tensor, ())[:1]]
        return any(reader.kind is Kind.MATMUL and not reader.attributes.get("transB") for reader in readers)

    def _is_many(self, tensor: int) -> bool:
        value = self.program.stored.get(tensor)
        return value is None or value.type.elements > 1

    def weight(self, tensor: int, value: Value) -> Weight:
        shape = tuple(dim or 0 for dim in value.shape or ())
        is_scalar = value.array is not None and value.array.size == 1 and value.type.dtype in FLOAT_BITS
        scalar = float(value.array.item()) if is_scalar and value.array is not None else None
        count = self._count(tensor, value, shape)
        size = byte_size(value.code, shape)
        return Weight(value.type.dtype, shape, count, size, scalar, values=small_values(value.array))

    def _count(self, tensor: int, value: Value, shape: tuple[int, ...]) -> int:
        elements = math.prod(shape)
        dtype = value.type.dtype
        if dtype in ("int64", "bool", "string"):
            return 0
        found = 0
        for index, role in self.ends(tensor):
            if role in ops.EXPERT_MATRICES and self.program.operations[index].op in ops.MIXTURES:
                return round(elements * optimized.packing(self.program.operations[index], role, dtype))
            if role == "weight" and (unpacked := self._unpacked(index, elements, dtype)):
                return unpacked
            is_table = dtype in _NARROW_INTEGERS and role in ("x", "a", "b")
            if role in _LEARNED_ROLES or (elements > 1 and (dtype in FLOAT_BITS or is_table)):
                found = elements
        return found

    def _unpacked(self, index: int, elements: int, dtype: str | None) -> int | None:
        """The logical size of a weight that is packed into bytes."""
        operation = self.program.operations[index]
        settings = operation.attributes
        if operation.op in ("MatMulNBits", "MatMulBnb4") and all(isinstance(settings.get(k), int) for k in "KN"):
            return int(settings["K"] * settings["N"])
        if operation.op == "GatherBlockQuantized" and dtype == "uint8":
            return elements * 8 // int(settings.get("bits") or 4)
        return None
