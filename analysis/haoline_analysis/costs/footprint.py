"""Bytes of weights and activations at a precision, and how long each activation lives."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from haoline_analysis.costs.compute import Costs
from haoline_analysis.costs.weights import Ownership
from haoline_analysis.structure.flow import Floats, Flow, Ints, sum_by

# Bits of weight matrices, of biases and norm weights, and of activations. int4 quantizes weights only.
PRECISION_BITS = {
    "fp32": (32, 32, 32),
    "tf32": (32, 32, 32),
    "fp16": (16, 16, 16),
    "bf16": (16, 16, 16),
    "fp8": (8, 16, 8),
    "int8": (8, 16, 8),
    "int4": (4, 16, 16),
}


class Footprint(NamedTuple):
    tensor_bytes: Floats  # of activations; 0 for constants
    weight_bytes: Floats  # by node
    activation_bytes: Floats  # by node: what it writes
    live_bytes: Floats  # by node: the known bytes alive while it runs
    complete: bool

    @property
    def peak_node(self) -> int | None:
        return int(self.live_bytes.argmax()) if self.live_bytes.any() else None


class Lifetimes:
    """The first and last node at which each tensor is alive, in file order."""

    def __init__(self, flow: Flow) -> None:
        self.steps = len(flow.graph.nodes)
        self.first: Ints = np.maximum(np.array(flow.producer, dtype=np.intp), 0)
        self.last: Ints = self.first.copy()
        np.maximum.at(self.last, flow.read, flow.reader)
        self.last[[port.tensor for port in flow.graph.outputs]] = max(self.steps - 1, 0)

    def alive_at(self, index: int) -> Ints:
        return np.flatnonzero((self.first <= index) & (index <= self.last))


def live_curve(first: Ints, last: Ints, sizes: Floats, steps: int) -> Floats:
    known = np.nan_to_num(sizes)
    return np.cumsum(sum_by(first, known, steps + 2) - sum_by(last + 1, known, steps + 2))[:steps]


def stored_bytes(ownership: Ownership, precision: str | None) -> Floats:
    """Work out the bytes of each owned weight at a precision."""
    if precision is None:
        return ownership.stored_bytes
    matrix, vector, _ = PRECISION_BITS[precision]
    converted = np.ceil(ownership.counts * np.where(ownership.is_matrix, matrix, vector) / 8)
    return np.where(ownership.counts > 0, converted, ownership.stored_bytes)


def footprint(flow: Flow, costs: Costs, ownership: Ownership, lifetimes: Lifetimes, precision: str | None) -> Footprint:
    bits = costs.bits if precision is None else np.where(costs.is_float, PRECISION_BITS[precision][2], costs.bits)
    sizes = np.where(flow.constant, 0.0, np.ceil(costs.elements * bits / 8))
    sizes[flow.written[costs.calls[flow.writer] == 0]] = 0
    return Footprint(
        tensor_bytes=sizes,
        weight_bytes=ownership.by_node(stored_bytes(ownership, precision)),
        activation_bytes=sum_by(flow.writer, sizes[flow.written], lifetimes.steps),
        live_bytes=live_curve(lifetimes.first, lifetimes.last, sizes, lifetimes.steps),
        complete=not np.isnan(sizes).any(),
    )
