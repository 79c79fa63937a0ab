"""A Hugging Face folder, or its config.json, index or any of its safetensors files."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from haoline_analysis import formats
from haoline_analysis.base import files, text
from haoline_analysis.base.errors import FileError, HaolineError
from haoline_analysis.base.notes import About, Note
from haoline_analysis.formats.builder import Builder
from haoline_analysis.formats.containment import inside
from haoline_analysis.formats.llm import safetensors
from haoline_analysis.formats.llm.decoder import Source, build_decoder
from haoline_analysis.formats.llm.families import FAMILIES, MismatchError, shape_of
from haoline_analysis.formats.options import Options
from haoline_analysis.formats.pytorch import checkpoint, trace
from haoline_analysis.formats.pytorch.aten import dtype_named
from haoline_analysis.formats.pytorch.inert import Pickles
from haoline_analysis.formats.table import Table, add_modules, in_order
from haoline_analysis.graph import FLOAT_BITS, Graph, Weight

Json = Mapping[str, Any]

_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.\w+)")
_BOOKKEEPING = re.compile(
    r"\.(qzeros|scales|g_idx|\w+_scale(_inv|_2)?|\w+_zero_point|weight_shape|SCB|weight_format)$|\.weight\."
)
_BUFFERS = re.compile(r"\.(inv_freq|masked_bias|position_ids)$|\.attn\.bias$")
_WRAPPERS = re.compile(r"^((model|transformer|language_model)\.)+")


def read_json(path: Path) -> Json:
    formats.head_of(path)
    try:
        document = json.loads(files.read_text(path))
    except ValueError as error:
        raise FileError(path, f"is truncated or not valid JSON ({error}). Download it again.") from None
    if not isinstance(document, dict):
        raise FileError(path, "is not a JSON object. Download it again.")
    return document


def shards_of(path: Path) -> list[Path]:
    """List every shard of a file. A missing one is an error, since a partial sum would pass for a small model."""
    found = _SHARD.fullmatch(path.name)
    names = (
        [f"{found[1]}-{n:05}-of-{found[3]}{found[4]}" for n in range(1, int(found[3]) + 1)] if found else [path.name]
    )
    if missing := [name for name in names if not path.with_name(name).exists()]:
        raise HaolineError(f"{path.parent} lacks the shards {text.listing(missing, 2)}. Download them.")
    return [path.with_name(name) for name in names]


def _weight_files(folder: Path) -> list[Path]:
    """A folder may hold the same weights in several formats, or a second copy such as consolidated.safetensors."""
    for pattern in ("model.safetensors", "model-*.safetensors", "*.safetensors", "pytorch_model*.bin"):
        if found := sorted(folder.glob(pattern)):
            return shards_of(found[0])
    return []


def _check_index(index: Path) -> None:
    """Shards are found by listing the folder, never through an index. One that points elsewhere is still refused."""
    for name in sorted(set(map(str, read_json(index).get("weight_map", {}).values()))):
        if inside(index.parent, name) is None:
            raise HaolineError(f"{index} names {name}, which lies outside the model's folder. Copy the file into it.")


def _unpacked(table: Table, quantization: Json) -> dict[str, Weight]:
    groups = quantization.get("config_groups") or {}
    stated = quantization.get("bits") or quantization.get("w_bit")
    bits = int(stated or next((group["weights"]["num_bits"] for group in groups.values()), 0))
    found = {}
    for name, weight in table.items():
        stem = name.rpartition(".")[0]
        if _BOOKKEEPING.search(name) or _BUFFERS.search(name) or weight.dtype in ("int64", "bool"):
            weight = replace(weight, parameters=0)
        elif name.endswith((".qweight", ".weight_packed")) and weight.dtype == "int32":
            width = bits or _packed_bits(weight, table.get(f"{stem}.scales"), table.get(f"{stem}.qzeros"))
            weight = replace(weight, dtype=f"int{width}", parameters=weight.parameters * 32 // width)
        elif weight.dtype == "uint8" and (f"{name}.absmax" in table or name.endswith(".weight_packed")):
            weight = replace(weight, dtype="int4", parameters=2 * weight.parameters)
        found[name] = weight
    return found


def _packed_bits(packed: Weight, scales: Weight | None, zeros: Weight | None) -> int:
    """In both GPTQ and AWQ the zero points are packed like the weights, and the scales are not."""
    return 32 * zeros.shape[-1] // scales.shape[-1] if scales and zeros else 4


def _folder_name(folder: Path) -> str:
    """A snapshot in a Hugging Face cache is named by a hash, and "." by nothing."""
    found = re.search(r"models--([^/]+)/snapshots/[^/]+$", folder.absolute().as_posix())
    return text.clean(found[1].replace("--", "/") if found else folder.name or folder.absolute().name)


def read(path: Path, options: Options) -> Graph:
    folder = path if path.is_dir() else path.parent
    pickles = Pickles()
    named = read_json(path) if path.is_file() and formats.head_of(path)[4:8] != bytes(4) else {}
    is_config = bool(named) and "weight_map" not in named
    # A config.json says nothing of an adapter or any other file that happens to lie beside it.
    is_main = path.is_dir() or bool(named) or path in _weight_files(folder)
    config = named if is_config else {}
    if is_main and not is_config and (folder / "config.json").exists():
        config = read_json(folder / "config.json")
    for index in sorted(folder.glob("*.index*.json")) if is_main and not is_config else ():
        _check_index(index)
    if options.trace:
        return trace.of_folder(path, path if is_config else folder, options)
    table: dict[str, Weight] = {}
    if is_config:
        files = []
    elif is_main:
        files = _weight_files(folder)
    else:
        files = shards_of(path)
    for file in files:
        if file.suffix == ".bin":
            contents = checkpoint.CheckpointContents()
            contents.collect(checkpoint.unpickled(file, pickles)[0])
            table |= contents.table
        else:
            table |= safetensors.read_table(file)
    inner = {**config, **config["text_config"]} if isinstance(config.get("text_config"), dict) else config
    table = in_order(_unpacked(table, inner.get("quantization_config") or {}))
    kind = text.clean(str(inner.get("model_type", ""))).strip().lower()
    notes = []
    try:
        builder, logits = _decoder(inner, kind, table)
        outputs = {"logits": logits}
    except MismatchError as error:
        if not table:
            raise FileError(path, f"has no weights with it, and {error}. Add the weights, or --trace.") from None
        builder = Builder()
        outputs = {}
        add_modules(builder, table)
        remedy = (
            "Add --trace to get them through transformers." if config else "Open it with its config.json to get them."
        )
        notes.append(
            Note(About.FILE, f"Only weights are shown, since {error}, so FLOPs and latency are unknown. {remedy}")
        )
    if outputs and not table:
        notes.append(Note(About.FILE, "There are no weight files, so weights follow from the configuration alone."))
    if outputs and config.get("vision_config"):
        notes.append(Note(About.FILE, "Only the language model is costed, not the vision encoder."))
    context = inner.get("max_position_embeddings") or inner.get("n_positions")
    return builder.graph(
        path,
        "huggingface" if config else "safetensors",
        f"Hugging Face {kind}".strip() if config else "safetensors",
        outputs,
        metadata={"trained context": f"{context:,} tokens"} if outputs and isinstance(context, int) else {},
        notes=notes,
        rules=[pickles],
        alias=_folder_name(path) if path.is_dir() else "",
    )


def _decoder(config: Json, kind: str, table: Table) -> tuple[Builder, int]:
    if kind not in FAMILIES:
        raise MismatchError(
            "its model type is not a decoder family that HaoLine knows" if config else "there is no configuration"
        )
    family = FAMILIES[kind]
    quantization = config.get("quantization_config") or {}
    if not all(re.search("CausalLM|LMHead|ConditionalGeneration", name) for name in config.get("architectures") or ()):
        raise MismatchError("it is not a language model with a head")
    shape = shape_of(config, family)
    floats = Counter(
        weight.dtype for weight in table.values() if weight.dtype in ("fp32", "fp16", "bf16") and weight.parameters
    )
    stated = dtype_named(str(config.get("dtype") or config.get("torch_dtype") or "float32").strip())
    dtype = stated if stated in FLOAT_BITS else "fp32"
    if floats:
        dtype = floats.most_common(1)[0][0]
    switches = {"attention_bias": "q k v o", "mlp_bias": "gate up down"}
    biased = [*family.biased, *(slot for key, slots in switches.items() if config.get(key) for slot in slots.split())]
    bits = quantization.get("bits") or (8 if quantization.get("quant_method") == "fp8" else 0)
    group = quantization.get("group_size") or 0
    plain = {_WRAPPERS.sub("", name): weight for name, weight in table.items() if not _BUFFERS.search(name)}
    if shape.tied:
        plain.pop("lm_head.weight", None)  # a second copy, which loading discards
    longest = shape.context if "positions" in family.names else None
    source = Source(
        family.names,
        dtype or "fp32",
        plain or None,
        biased,
        bits + (16 + bits) / group if group > 0 else bits,
        (None, longest),
    )
    return build_decoder(shape, source)
