"""A TensorRT-LLM engine folder. Its layers are plugins, so the graph is built from its config.json."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from haoline_analysis import formats
from haoline_analysis.base import text
from haoline_analysis.base.errors import HaolineError
from haoline_analysis.formats.llm.decoder import Source, build_decoder
from haoline_analysis.formats.llm.families import FAMILIES, MismatchError, shape_of
from haoline_analysis.formats.llm.hub import read_json
from haoline_analysis.formats.options import Options
from haoline_analysis.formats.pytorch.aten import dtype_named
from haoline_analysis.formats.tensorrt import engine, risks
from haoline_analysis.graph import Graph

_FAMILIES = {"qwen": "qwen2", "gpt": "gpt2", "gemma3": "gemma3_text"}
_OLDER_KEYS = {
    "num_layers": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "num_kv_heads": "num_key_value_heads",
    "head_size": "head_dim",
    "precision": "dtype",
    "name": "architecture",
    "mlp_hidden_size": "intermediate_size",
    "share_embedding_table": "tie_word_embeddings",
}


def read(path: Path, options: Options) -> Graph:
    document, ranks = read_json(path / "config.json"), sorted(path.glob("*rank*.engine"))
    formats.head_of(ranks[0])
    built = engine.read_header(ranks[0])
    config = dict(document.get("pretrained_config") or document.get("builder_config") or {})
    limits = document.get("build_config") or config
    config = {_OLDER_KEYS[key]: config[key] for key in _OLDER_KEYS.keys() & config.keys()} | config
    moe = config.get("moe") or {}
    config |= {"num_experts": moe.get("num_experts"), "num_experts_per_tok": moe.get("top_k") or None}
    kind = re.sub(r"(for\w+|lmheadmodel)$", "", str(config.get("qwen_type") or config.get("architecture")).lower())
    family = FAMILIES.get("mixtral" if kind == "llama" and moe.get("num_experts") else _FAMILIES.get(kind, kind))
    algorithm = text.clean(str((config.get("quantization") or {}).get("quant_algo") or ""))
    bits = 4 if re.search("W4|FP4", algorithm) else 8 if re.search("W8|FP8|INT8", algorithm) else None
    gpus = int((config.get("mapping") or {}).get("world_size") or config.get("tensor_parallel") or 1)
    if not 1 <= gpus <= 2**16:
        raise ValueError(f"it names {gpus} GPUs")
    size = sum(rank.stat().st_size for rank in ranks)
    metadata = {"engine files": f"{len(ranks)} of {gpus}, {text.size(size)}", "quantization": algorithm or "none"}
    try:
        if family is None:
            raise MismatchError("its architecture is not one that HaoLine knows")
        largest = limits.get("max_batch_size"), limits.get("max_input_len") or limits.get("max_seq_len")
        source = Source(
            family.names, dtype_named(str(config.get("dtype", "float16"))), None, family.biased, bits, largest
        )
        builder, logits = build_decoder(shape_of(config, family), source)
    except MismatchError as error:
        if not config:
            raise HaolineError(
                f"{path / 'config.json'} is no TensorRT-LLM configuration. Name one engine file."
            ) from None
        first = engine.read(ranks[0], options)
        return replace(
            first,
            metadata={**first.metadata, **metadata},
            notes=[f"Only the first engine is shown, since {error}.", *first.notes],
        )
    notes = ["The graph and the weights follow from config.json, not from the engines' layers."]
    notes += ["Arithmetic is costed in 16 bits, though the weights are quantized."] * bool(bits)
    return builder.graph(
        path,
        "tensorrt",
        f"TensorRT-LLM {kind}",
        {"logits": logits},
        engine=built,
        gpus=gpus,
        metadata=metadata,
        notes=notes,
        rules=[risks.wrong_machine],
    )
