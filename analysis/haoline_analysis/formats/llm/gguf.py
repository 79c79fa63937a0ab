"""GGUF files of llama.cpp, whole or split."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from haoline_analysis.base import text
from haoline_analysis.base.errors import FileError
from haoline_analysis.base.notes import About, Note
from haoline_analysis.formats.builder import Builder
from haoline_analysis.formats.llm import architectures, gguf_families, shards
from haoline_analysis.formats.llm.adapters import find_adapter
from haoline_analysis.formats.llm.config import MismatchError
from haoline_analysis.formats.llm.decoder import Use, build_decoder
from haoline_analysis.formats.llm.encoders import build_encoder
from haoline_analysis.formats.llm.gguf_header import read_header
from haoline_analysis.formats.llm.layers import Built
from haoline_analysis.formats.llm.packing import Tensors
from haoline_analysis.formats.llm.quantization import Quantization
from haoline_analysis.formats.llm.sources import LocalFile, Source, read_each
from haoline_analysis.formats.llm.store import WeightStore
from haoline_analysis.formats.options import Options
from haoline_analysis.formats.properties import properties
from haoline_analysis.formats.table import Table
from haoline_analysis.graph import Graph, Weight

_PROPERTY = re.compile(r"general\.(name|author|description|license(\.name|\.link)?|base_model\.\d+\.(name|repo_url))")
# The mixes that general.file_type numbers.
_FILE_TYPES = {
    2: "q4_0", 3: "q4_1", 7: "q8_0", 8: "q5_0", 9: "q5_1", 10: "q2_k", 11: "q3_k_s", 12: "q3_k_m", 13: "q3_k_l",
    14: "q4_k_s", 15: "q4_k_m", 16: "q5_k_s", 17: "q5_k_m", 18: "q6_k", 19: "iq2_xxs", 20: "iq2_xs", 21: "q2_k_s",
    22: "iq3_xs", 23: "iq3_xxs", 24: "iq1_s", 25: "iq4_nl", 26: "iq3_s", 27: "iq3_m", 28: "iq2_s", 29: "iq2_m",
    30: "iq4_xs", 31: "iq1_m", 36: "tq1_0", 37: "tq2_0", 38: "mxfp4_moe",
}  # fmt: skip


def read(path: Path, options: Options) -> Graph:
    return graph_of(LocalFile(path))


def graph_of(source: Source) -> Graph:
    """Read the headers of a file and its fellow shards, and build the model that they describe."""
    parts = read_each(read_header, shards.numbered_like(source))
    fields = parts[0].fields
    table = {name: weight for part in parts for name, weight in part.table.items()}
    if fields.get("split.count", 1) > len(parts):
        raise FileError(
            source.path, f"is one of {fields['split.count']} shards. Keep their names, and keep them together."
        )
    kind = text.clean(str(fields.get("general.architecture", "")))
    metadata = _metadata(fields, kind, table)
    own = ((key.removeprefix("general."), value) for key, value in fields.items() if _PROPERTY.fullmatch(key))
    rest: dict[str, Any] = {"metadata": metadata, "properties": properties(own)}
    try:
        built = _build(fields, kind, table)
    except MismatchError as error:
        builder = Builder()
        architectures.add_weights(builder, Tensors(table))
        note = Note(
            About.FILE, f"Only weights are shown, since {error}, so FLOPs, latency and the KV cache are unknown."
        )
        if adapter := find_adapter(table, fields.get("general.base_model.0.name"), fields.get("adapter.lora.alpha")):
            metadata |= adapter.metadata
            note = adapter.note
        return builder.graph(source.path, "gguf", f"GGUF {kind}", {}, notes=[note], **rest)
    rest |= {"notes": built.notes, "language": built.language}
    return built.sketch.builder.graph(source.path, "gguf", f"GGUF {kind}", built.outputs, **rest)


def _metadata(fields: Mapping[str, Any], kind: str, table: Table) -> dict[str, str]:
    sizes: Counter[str] = Counter()
    for weight in table.values():
        sizes[weight.dtype or "unknown"] += weight.bytes
    metadata = {"tensor types": ", ".join(f"{name} {text.size(size)}" for name, size in sizes.most_common(4))}
    if isinstance(context := fields.get(f"{kind}.context_length"), int):
        metadata["trained context"] = f"{context:,} tokens"
    return metadata


def _build(fields: Mapping[str, Any], kind: str, table: dict[str, Weight]) -> Built:
    table = _with_scales(table, kind)
    mix = fields.get("general.file_type")
    store = WeightStore("fp16", Quantization(_FILE_TYPES.get(mix) if isinstance(mix, int) else None), Tensors(table))
    if kind in gguf_families.ENCODERS:
        encoder, config = gguf_families.describe_encoder(kind, fields, table)
        return architectures.with_the_rest(build_encoder(encoder, config, store), config)
    family, config = gguf_families.describe(kind, fields, table)
    built = build_decoder(family, config, store, Use(config.architecture, tied=None))
    return architectures.with_the_rest(built, config)


def _with_scales(table: Table, kind: str) -> dict[str, Weight]:
    """Fold the scales that go with an NVFP4 tensor into its bytes."""
    joined = dict(table)
    for name, scale in table.items():
        module, _, member = name.rpartition(".")
        owner = joined.get(f"{module}.weight")
        is_learned = kind == "gemma4" and name.endswith("ffn_down_exps.scale")
        if member in ("scale", "input_scale") and owner and owner.dtype == "NVFP4" and not is_learned:
            joined[f"{module}.weight"] = replace(owner, bytes=owner.bytes + scale.bytes)
            del joined[name]
    return joined
