"""GGUF files of llama.cpp, whole or split."""

from __future__ import annotations

import math
import mmap
import re
import struct
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from haoline_analysis import formats
from haoline_analysis.base import limits, text
from haoline_analysis.base.errors import FileError
from haoline_analysis.base.notes import About, Note
from haoline_analysis.formats.builder import Builder
from haoline_analysis.formats.llm.decoder import Source, build_decoder
from haoline_analysis.formats.llm.families import FAMILIES, GGUF_NAMES, MismatchError, shape_of
from haoline_analysis.formats.llm.hub import shards_of
from haoline_analysis.formats.options import Options
from haoline_analysis.formats.table import Table, add_modules, in_order
from haoline_analysis.graph import Graph, Location, Weight

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING = 8
_ARRAY = 9
_MOST_TOKENS = 10_000_000
# Number, name, and elements and bytes of a block.
_TYPES = """0 fp32 1 4, 1 fp16 1 2, 2 Q4_0 32 18, 3 Q4_1 32 20, 6 Q5_0 32 22, 7 Q5_1 32 24, 8 Q8_0 32 34, 9 Q8_1 32 40,
    10 Q2_K 256 84, 11 Q3_K 256 110, 12 Q4_K 256 144, 13 Q5_K 256 176, 14 Q6_K 256 210, 15 Q8_K 256 292,
    16 IQ2_XXS 256 66, 17 IQ2_XS 256 74, 18 IQ3_XXS 256 98, 19 IQ1_S 256 50, 20 IQ4_NL 32 18, 21 IQ3_S 256 110,
    22 IQ2_S 256 82, 23 IQ4_XS 256 136, 24 int8 1 1, 25 int16 1 2, 26 int32 1 4, 27 int64 1 8, 28 fp64 1 8,
    29 IQ1_M 256 56, 30 bf16 1 2, 34 TQ1_0 256 54, 35 TQ2_0 256 66, 39 MXFP4 32 17, 40 NVFP4 64 36, 41 Q1_0 128 18"""
BLOCKS = {int(n): (name, int(elements), int(size)) for n, name, elements, size in map(str.split, _TYPES.split(","))}
_FAMILIES = {"phi2": "phi", "gemma3": "gemma3_text", "qwen2moe": "qwen2_moe", "qwen3moe": "qwen3_moe"}
_KEYS = {
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "context_length": "max_position_embeddings",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.sliding_window": "sliding_window",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
}


class _Header:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.at = 4

    def take(self, code: str) -> Any:
        (value,) = struct.unpack_from(f"<{code}", self.data, self.at)
        self.at += struct.calcsize(code)
        return value

    def string(self) -> str:
        length = self.take("Q")
        self.at += length
        return self.data[self.at - length : min(self.at, self.at - length + 1000)].decode("utf-8", "replace")

    def value(self, kind: int) -> Any:
        """Read one metadata value. Arrays are skipped: the only large ones are the tokenizer's."""
        if kind != _ARRAY:
            return self.string() if kind == _STRING else self.take(_SCALARS[kind])
        inner = self.take("I")
        count = self.take("Q")
        if inner in _SCALARS:
            self.at += count * struct.calcsize(_SCALARS[inner])
        elif count > _MOST_TOKENS:
            raise limits.LimitError("A list in its header", f"{_MOST_TOKENS:,} items")
        elif inner == _STRING:
            at = self.at
            data = self.data
            length = struct.Struct("<Q").unpack_from
            for _ in range(count):
                at += 8 + length(data, at)[0]
            self.at = at
        else:
            for _ in range(count):
                self.value(inner)
        return None


def _read_one(path: Path) -> tuple[dict[str, Any], dict[str, Weight]]:
    formats.head_of(path)
    file_bytes = path.stat().st_size
    mapped = min(file_bytes, limits.MOST_TEXT_BYTES)  # the header only, which suits a capped address space
    with path.open("rb") as file, mmap.mmap(file.fileno(), mapped, access=mmap.ACCESS_READ) as data:
        header = _Header(data)
        if header.take("I") not in (2, 3):
            raise FileError(path, "is of a GGUF version or byte order that cannot be read. Convert it again.")
        tensors = header.take("Q")
        keys = header.take("Q")
        limits.check_count(max(tensors, keys), "tensors or keys")
        fields = {header.string(): header.value(header.take("I")) for _ in range(keys)}
        table = {}
        offsets = {}
        end = 0
        for _ in range(tensors):
            name = header.string()
            rank = header.take("I")
            limits.check_rank(rank)
            shape = tuple(header.take("Q") for _ in range(rank))[::-1]
            code = header.take("I")
            offset = header.take("Q")
            count = math.prod(shape)
            dtype, elements, size = BLOCKS.get(code, (None, 1, 0))
            table[name] = Weight(dtype, shape, 0 if name.startswith("rope_") else count, count // elements * size)
            offsets[name] = offset
            end = max(end, offset + table[name].bytes)
        if header.at + end > file_bytes:
            raise FileError(path, "is truncated: it ends inside its weights. Download it again.")
    alignment = fields.get("general.alignment") or 32
    start = math.ceil(header.at / alignment) * alignment
    return fields, {
        name: replace(w, location=Location(path, start + offsets[name], w.shape)) for name, w in table.items()
    }


def read(path: Path, options: Options) -> Graph:
    parts = [_read_one(shard) for shard in shards_of(path)]
    fields = parts[0][0]
    table = in_order({name: weight for _, own in parts for name, weight in own.items()})
    if fields.get("split.count", 1) > len(parts):
        raise FileError(path, f"is one of {fields['split.count']} shards. Keep their names, and keep them together.")
    kind = text.clean(str(fields.get("general.architecture", "")))
    notes = []
    try:
        builder, logits = _decoder(fields, kind, table)
        outputs = {"logits": logits}
    except MismatchError as error:
        builder = Builder()
        outputs = {}
        add_modules(builder, table)
        notes.append(
            Note(About.FILE, f"Only weights are shown, since {error}, so FLOPs, latency and the KV cache are unknown.")
        )
    sizes: Counter[str] = Counter()
    for weight in table.values():
        sizes[weight.dtype or "unknown"] += weight.bytes
    metadata = {"tensor types": ", ".join(f"{name} {text.size(size)}" for name, size in sizes.most_common(4))}
    if isinstance(context := fields.get(f"{kind}.context_length"), int):
        metadata["trained context"] = f"{context:,} tokens"
    return builder.graph(path, "gguf", f"GGUF {kind}", outputs, metadata=metadata, notes=notes)


def _decoder(fields: dict[str, Any], kind: str, table: Table) -> tuple[Builder, int]:
    family = FAMILIES.get(_FAMILIES.get(kind, kind))
    if family is None or "token_embd.weight" not in table or not all(weight.dtype for weight in table.values()):
        raise MismatchError("its architecture or a tensor type is not one that HaoLine knows")
    config = {name: fields.get(f"{kind}.{key}") for key, name in _KEYS.items()}
    shape = shape_of(config | {"vocab_size": table["token_embd.weight"].shape[0]}, replace(family, defaults={}))
    pooled = {re.sub(r"ffn_(\w+)_exps", r"ffn_exps.\1", name): w for name, w in table.items() if w.parameters}
    return build_decoder(shape, Source(GGUF_NAMES, "fp16", pooled))
