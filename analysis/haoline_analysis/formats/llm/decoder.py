"""Build a decoder's graph from its sizes, checking each module against the tensor table where there is one."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from haoline_analysis.formats.builder import Builder, Size, scope_of, stored_bytes
from haoline_analysis.formats.llm.families import MismatchError, Names, Shape
from haoline_analysis.formats.table import Table, add_modules
from haoline_analysis.graph import Dim, Function, Kind, NodeFacts, Weight

# All of a layer's experts are one module, and so is a weight with its quantization state.
_MODULE = re.compile(r".*\.(experts|ffn_exps)(?=\.)|.*(?=\.weight\.)|.*(?=\.)")
_ROWS: tuple[Size, ...] = ("batch", "sequence")


@dataclass(frozen=True)
class Source:
    names: Names
    dtype: str  # of activations
    table: Table | None = None  # None: only the configuration is known
    biased: Sequence[str] = ()
    matrix_bits: float | None = None  # of the layers' matrices, when a configuration alone says they are quantized
    limits: tuple[int | None, int | None] = (None, None)  # the largest batch and sequence


def build_decoder(shape: Shape, source: Source) -> tuple[Builder, int]:
    """Build a decoder, and return it with its logits. Tensors that fit no slot become modules of unknown cost."""
    decoder = _Decoder(shape, source)
    logits = decoder.build()
    add_modules(decoder.builder, {name: weight for held in decoder.unused.values() for name, weight in held.items()})
    return decoder.builder, logits


class _Decoder:
    def __init__(self, shape: Shape, source: Source) -> None:
        self.shape = shape
        self.source = source
        self.builder = Builder()
        self.prefix = ""  # of the layer being built
        self.rotary = True
        self.unused: dict[str, dict[str, Weight]] = {}
        for name, weight in (source.table or {}).items():
            found = _MODULE.match(name)
            self.unused.setdefault(found[0] if found else name, {})[name] = weight

    def path(self, slot: str) -> str:
        return self.prefix + self.source.names.get(slot, slot)

    def has(self, slot: str) -> bool:
        return slot in self.source.names and (self.source.table is None or self.path(slot) in self.unused)

    def store(self, name: str, dims: tuple[int, ...], held: Sequence[Weight], share: float = 1) -> int:
        """Add a weight in its logical shape, with the bytes that the file spends on it."""
        tensor = self.builder.tensor(name, self.source.dtype, dims)
        count = math.prod(dims)
        bits = self.source.matrix_bits
        dtype = self.source.dtype
        size = stored_bytes(self.source.dtype, dims)
        if self.source.table is not None:
            if round(share * sum(weight.parameters for weight in held)) != count:
                raise MismatchError("its tensors do not match its configuration")
            dtype = max(held, key=lambda weight: weight.parameters).dtype or dtype
            size = round(share * sum(weight.bytes for weight in held))
        elif bits and self.prefix and len(dims) > 1:
            dtype = f"int{int(bits)}"
            size = math.ceil(count * bits / 8)
        location = held[0].location if len(held) == 1 and share == 1 else None
        if location and len(dims) == 2 and ".c_" in name:
            location = replace(location, channels_last=True)  # GPT-2 stores its matrices transposed
        self.builder.weights[tensor] = Weight(dtype, dims, count, size, location=location)
        return tensor

    def weights(self, slot: str, *dims: int) -> list[int]:
        """Add a module's weight, and its bias if it has one."""
        path = self.path(slot)
        held = self.unused.pop(self.path(slot), {})
        bias = held.pop(f"{path}.bias", None)
        found = [self.store(f"{path}.weight", dims, list(held.values()))]
        if bias or (self.source.table is None and slot in self.source.biased):
            found.append(self.store(f"{path}.bias", dims[:1], [bias] if bias else []))
        return found

    def op(self, path: str, op: str, kind: Kind, inputs: Sequence[int], *dims: Size, **rest: Any) -> int:
        output = self.builder.tensor(path, self.source.dtype, (*_ROWS, *dims))
        return self.builder.node(path, op, kind, inputs, [output], scope=scope_of(path), **rest)

    def linear(self, slot: str, x: int, inputs: int, outputs: int, stored: Sequence[int] = ()) -> int:
        operands = [x, *(stored or self.weights(slot, outputs, inputs))]
        return self.op(
            self.path(slot),
            "Linear",
            Kind.MATMUL,
            operands,
            outputs,
            roles={"x": 0, "weight": 1, "bias": 2},
            facts=NodeFacts(inner=inputs),
        )

    def norm(self, slot: str, x: int, width: int = 0, over: int = 0) -> int:
        if not self.has(slot):
            return x
        stored = self.weights(slot, over or self.shape.width)
        return self.op(
            self.path(slot),
            "LayerNorm" if len(stored) > 1 else "RMSNorm",
            Kind.NORM,
            [x, *stored],
            width or self.shape.width,
        )

    def add(self, name: str, *terms: int) -> int:
        return self.op(self.prefix + name, "Add", Kind.ELEMENTWISE, terms, self.shape.width, function=Function.ADD)

    def beside(self, slot: str, name: str) -> str:
        """Make a name in the same module as a slot."""
        return f"{self.path(slot).rpartition('.')[0]}.{name}"

    def build(self) -> int:
        shape = self.shape
        builder = self.builder
        batch, length = self.source.limits
        ids = builder.input(
            "input_ids",
            "int64",
            [
                Dim("batch", None, (1, batch) if batch else None),
                Dim("sequence", min(128, length or 128), (1, length) if length else None),
            ],
        )
        past = builder.input(
            "past_keys", self.source.dtype, [Dim("batch"), shape.kv_heads, Dim("past"), shape.head_size]
        )
        table = self.weights("embed", shape.vocabulary, shape.width)
        x = self.op(self.path("embed"), "Embedding", Kind.LOOKUP, [*table, ids], shape.width)
        self.rotary = not self.has("positions")
        if not self.rotary:
            rows = [*self.weights("positions", shape.context or 0, shape.width), ids]
            x = self.add(
                "add_positions", x, self.op(self.path("positions"), "Embedding", Kind.LOOKUP, rows, shape.width)
            )
        for layer in range(shape.layers):
            self.prefix = f"{self.source.names['layers']}.{layer}."
            x = self.layer(layer, x, past)
        self.prefix = ""
        tied = not self.has("head") or (shape.tied and self.source.table is None)
        return self.linear("head", self.norm("final_norm", x), shape.width, shape.vocabulary, table if tied else ())

    def layer(self, layer: int, x: int, past: int) -> int:
        normed = self.norm("norm1", x)
        x = self.add("attention_residual", x, self.norm("after_attention", self.attention(layer, normed, past)))
        normed = self.norm("norm2", x) if self.has("norm2") else normed  # without it, the two halves run in parallel
        is_sparse = self.shape.experts and layer not in self.shape.dense_layers
        mixed = self.experts(normed) if is_sparse else self.mlp(normed, "", self.shape.hidden)
        return self.add("mlp_residual", x, self.norm("after_mlp", mixed))

    def attention(self, layer: int, x: int, past: int) -> int:
        shape = self.shape
        widths = [heads * shape.head_size for heads in (shape.heads, shape.kv_heads, shape.kv_heads)]
        if self.has("qkv"):
            packed = self.linear("qkv", x, shape.width, sum(widths))
            parts = [
                self.builder.tensor(self.beside("o", name), self.source.dtype, (*_ROWS, w))
                for name, w in zip("qkv", widths, strict=True)
            ]
            path = self.beside("o", "split")
            self.builder.node(
                path, "Split", Kind.MOVEMENT, [packed], parts, scope=scope_of(path), function=Function.SPLIT
            )
        else:
            parts = [self.linear(slot, x, shape.width, width) for slot, width in zip("qkv", widths, strict=True)]
        for position, slot in enumerate("qk"):
            parts[position] = self.norm(f"{slot}_norm", parts[position], widths[position], shape.head_size)
            if self.rotary:
                parts[position] = self.op(
                    self.beside("o", f"rotary_{slot}"), "Rotary", Kind.ELEMENTWISE, [parts[position]], widths[position]
                )
        facts = NodeFacts(
            heads=shape.heads, kv_heads=shape.kv_heads, causal=True, attention_window=shape.windows[layer]
        )
        roles = {"query": 0, "key": 1, "value": 2, "past": 3}
        mixed = self.op(
            self.beside("o", "attend"), "Attention", Kind.ATTENTION, [*parts, past], widths[0], roles=roles, facts=facts
        )
        return self.linear("o", mixed, widths[0], shape.width)

    def mlp(self, x: int, group: str, hidden: int) -> int:
        width = self.shape.width
        down = f"{group}down"
        # GGUF stores a fused gate and up projection under the name of the up projection alone.
        held = sum(weight.parameters for weight in self.unused.get(self.path(f"{group}up"), {}).values())
        if self.has("gate_up") or held == 2 * hidden * width:
            both = self.linear("gate_up" if self.has("gate_up") else "up", x, width, 2 * hidden)
            active = self.op(self.beside(down, "act"), "GLU", Kind.ACTIVATION, [both], hidden)
        else:
            inner = [
                self.linear(slot, x, width, hidden)
                for slot in (f"{group}gate", f"{group}up")
                if self.has(slot) or slot.endswith("up")
            ]
            active = self.op(self.beside(down, f"{group}act"), "Activation", Kind.ACTIVATION, inner[:1], hidden)
            if len(inner) == 2:
                active = self.op(
                    self.beside(down, f"{group}gated"),
                    "Mul",
                    Kind.ELEMENTWISE,
                    [active, inner[1]],
                    hidden,
                    function=Function.MUL,
                )
        return self.linear(down, active, hidden, width)

    def experts(self, x: int) -> int:
        shape = self.shape
        path = self.path("experts")
        count = shape.experts
        chosen = shape.active_experts
        hidden = shape.expert_hidden
        routes = self.op(
            self.beside("router", "top_k"), "TopK", Kind.REDUCE, [self.linear("router", x, shape.width, count)], chosen
        )
        held = list(self.unused.pop(path, {}).values())

        def product(name: str, operand: int, inputs: int, outputs: int, share: float) -> int:
            weight = self.store(f"{path}.{name}", (count, outputs, inputs), held, share)
            facts = NodeFacts(inner=inputs, experts=(chosen, count))
            return self.op(
                f"{path}.{name}",
                "Experts",
                Kind.MATMUL,
                [operand, weight, routes],
                chosen,
                outputs,
                roles={"x": 0, "weight": 1},
                facts=facts,
            )

        active = self.op(
            f"{path}.act",
            "GLU",
            Kind.ACTIVATION,
            [product("gate_up", x, shape.width, 2 * hidden, 2 / 3)],
            chosen,
            hidden,
        )
        results = [product("down", active, hidden, shape.width, 1 / 3)]
        if shape.shared_hidden and self.has("shared_down"):
            results.append(self.mlp(x, "shared_", shape.shared_hidden))
            results += [self.linear("shared_router", x, shape.width, 1)] if self.has("shared_router") else []
        return self.op(self.beside("router", "combine"), "Combine", Kind.REDUCE, results, shape.width)
