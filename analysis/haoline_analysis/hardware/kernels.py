"""Group a graph's nodes into the kernels that a runtime would launch."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from haoline_analysis.blocks.spelled import NORMS
from haoline_analysis.costs import products
from haoline_analysis.graph import ABSENT, PRODUCTS, Function, Kind
from haoline_analysis.model import Model
from haoline_analysis.structure.flow import Ints, Origin, edge_arrays

FREE = -1


class Family(IntEnum):
    """Kernels that reach a similar share of the peaks."""

    MATMUL = 0
    CONV = 1
    DEPTHWISE = 2
    ATTENTION = 3
    NORM = 4
    POINTWISE = 5


_FAMILIES = {
    Kind.MATMUL: Family.MATMUL,
    Kind.RECURRENT: Family.MATMUL,
    Kind.CONV: Family.CONV,
    Kind.DECONV: Family.CONV,
    Kind.ATTENTION: Family.ATTENTION,
    Kind.NORM: Family.NORM,
    Kind.SOFTMAX: Family.NORM,
    Kind.REDUCE: Family.NORM,
    Kind.POOL: Family.NORM,
}
_EPILOGUES = {Kind.ACTIVATION, Kind.ELEMENTWISE, Kind.CAST, Kind.QUANTIZE}
_STRIDED_VIEWS = {Function.TRANSPOSE, Function.SLICE, Function.SPLIT, Function.EXPAND}


class Kernels(NamedTuple):
    """Independent of input sizes. A kernel's lead node is its main op, and is charged its time."""

    of_node: Ints
    lead: Ints
    family: Ints
    reader: Ints  # each pair is a kernel and a tensor that it reads from memory
    read: Ints
    read_as: Ints  # the tensor whose size is read: a slice, or a lookup's result, is smaller than its source
    writer: Ints
    written: Ints
    buffer: Ints  # by tensor: the tensor whose memory it shares


def group_kernels(model: Model, runtime: str) -> Kernels:
    return _Grouper(model, runtime).kernels()


class _Grouper:
    def __init__(self, model: Model, runtime: str) -> None:
        self.model = model
        self.flow = model.flow
        self.walker = model.walker
        self.nodes = model.graph.nodes
        self.types = model.default_costs.types
        self.runtime = "built" if model.graph.engine else runtime  # an engine's layers are its kernels
        self.of_node = [FREE] * len(self.nodes)
        self.lead: list[int] = []
        self.family: list[Family] = []
        self.buffer = list(range(len(self.types)))
        self.units: dict[int, tuple[int, Family]] = {}  # node -> the lead of the one op that it is part of
        for motif in model.motifs.spelled:
            family = Family.NORM if motif.kind in NORMS else Family.POINTWISE
            self.units.update(dict.fromkeys(motif.nodes, (motif.last, family)))
        for attention in model.motifs.attentions:
            self.units.update(dict.fromkeys(attention.core.nodes, (attention.scores, Family.ATTENTION)))
        for index in filter(self.walker.is_projection, self.walker.data):
            self.units.update(dict.fromkeys(self.walker.with_bias(index), (index, Family.MATMUL)))
        self.around_attention = {index for attention in model.motifs.attentions for index in attention.block.nodes}

    def kernels(self) -> Kernels:
        by_unit: dict[int, int] = {}
        for index, node in enumerate(self.nodes):
            if self._is_free(index):
                if node.inputs and node.kind is not Kind.SHAPE and node.function is not Function.LOOP_INPUT:
                    for tensor in node.outputs:
                        if ABSENT not in (tensor, node.inputs[0]):
                            self.buffer[tensor] = self.buffer[node.inputs[0]]
                continue
            lead, family = self.units.get(index) or (index, self._family(index))
            if lead not in by_unit:
                by_unit[lead] = self._kernel_for(index, lead, family)
            self.of_node[index] = by_unit[lead]
        return self._with_traffic()

    def _family(self, index: int) -> Family:
        node = self.nodes[index]
        if node.kind in (Kind.CONV, Kind.DECONV) and node.facts.groups > 1:
            channels = products.operand(node, "x", self.types).dim(node.facts.channel_axis)
            return Family.DEPTHWISE if channels == node.facts.groups else Family.CONV
        return Family.POINTWISE if node.function is Function.BATCH_NORM else _FAMILIES.get(node.kind, Family.POINTWISE)

    def _is_free(self, index: int) -> bool:
        node = self.nodes[index]
        origin = self.flow.node_origin[index]
        if origin is Origin.CONSTANT or node.kind in (Kind.VIEW, Kind.SHAPE, Kind.CONTROL, Kind.CONSTANT):
            return True
        if self.runtime == "built":
            return False
        result = products.result(node, self.types)
        if origin is Origin.SHAPE and (result.rank or 0) <= 1 and node.kind is not Kind.OPAQUE:
            return True  # shape arithmetic stays on the host
        if node.kind is Kind.CAST and node.inputs:
            return self.types[node.inputs[0]].dtype == result.dtype
        if node.function is Function.TRANSPOSE and self.runtime == "eager" and index not in self.around_attention:
            return not self._forces_copy(index)
        return node.function in _STRIDED_VIEWS or node.function is Function.DEQUANTIZE

    def _forces_copy(self, transpose: int) -> bool:
        """PyTorch transposes for free, and pays when an op then needs contiguous memory."""
        readers = [self.nodes[reader] for reader in self.walker.readers[transpose]]
        return any(node.function is Function.RESHAPE or node.kind is Kind.NORM for node in readers)

    def _source(self, tensor: int) -> int:
        producer = self.flow.producer[self.buffer[tensor]]
        return FREE if producer == ABSENT else self.of_node[producer]

    def _kernel_for(self, index: int, lead: int, family: Family) -> int:
        """Join the kernel that finishes last among those feeding this node, where the runtime would."""
        latest = max(map(self._source, self.flow.value_inputs(index)), default=FREE)
        if latest != FREE and self._fuses(lead, family, latest):
            if family is Family.NORM:
                self.lead[latest] = lead
                self.family[latest] = family
            return latest
        self.lead.append(lead)
        self.family.append(family)
        return len(self.lead) - 1

    def _fuses(self, lead: int, family: Family, kernel: int) -> bool:
        node = self.nodes[lead]
        host = self.nodes[self.lead[kernel]]
        if self.runtime in ("eager", "built") or Kind.OPAQUE in (node.kind, host.kind) or node.kind in PRODUCTS:
            return False
        if family is Family.NORM:
            return self.family[kernel] is Family.POINTWISE and node.facts.pool_window is None
        if family is not Family.POINTWISE:
            return False
        if host.kind in PRODUCTS:
            # torch.compile calls the vendor's library, which takes no epilogue.
            return self.runtime == "tensorrt" and (node.kind in _EPILOGUES or node.function is Function.BATCH_NORM)
        return True

    def _with_traffic(self) -> Kernels:
        reads: dict[tuple[int, int], int] = {}
        for index, kernel in enumerate(self.of_node):
            node = self.nodes[index]
            for position, tensor in enumerate(self.flow.value_inputs(index) if kernel != FREE else ()):
                if self._source(tensor) != kernel:
                    partly = node.kind is Kind.LOOKUP and position == 0 and node.outputs
                    reads.setdefault((kernel, tensor), node.outputs[0] if partly else tensor)
        kept = {self.buffer[tensor] for _, tensor in reads}
        kept.update(self.buffer[port.tensor] for port in self.model.graph.outputs)
        kept.update(
            self.buffer[t] for node in self.nodes if node.kind is Kind.CONTROL for t in node.inputs if t != ABSENT
        )
        writes = [(self._source(tensor), tensor) for tensor in sorted(kept) if self._source(tensor) != FREE]
        passes = [(kernel, tensor, source) for (kernel, tensor), source in reads.items()]
        for index in self._separate_biases():
            tensor = self.nodes[index].outputs[0]
            passes.append((len(self.lead), tensor, tensor))
            writes.append((len(self.lead), tensor))
            self.lead.append(index)
            self.family.append(Family.POINTWISE)
        reader, read, read_as = np.array(passes, dtype=np.intp).reshape(-1, 3).T
        of_node, lead, family, buffer = (
            np.array(values, dtype=np.intp) for values in (self.of_node, self.lead, self.family, self.buffer)
        )
        return Kernels(of_node, lead, family, reader, read, read_as, *edge_arrays(writes), buffer)

    def _separate_biases(self) -> list[int]:
        """PyTorch adds a convolution's bias, or runs the BatchNorm that was folded into it, in a second pass."""
        found = []
        for index in self.lead if self.runtime in ("eager", "compiled") else ():
            node = self.nodes[index]
            if node.kind in (Kind.CONV, Kind.DECONV) and node.operand("bias") != ABSENT and node.outputs:
                following = [self.nodes[reader].kind for reader in self.walker.following(index)]
                if self.runtime == "eager" or any(kind in PRODUCTS for kind in following):
                    found.append(index)
        return found
