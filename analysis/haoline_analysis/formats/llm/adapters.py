"""LoRA adapters: what they were trained on, their rank, and the memory that they add to it."""

from __future__ import annotations

import re
from typing import NamedTuple

from haoline_analysis.base import text
from haoline_analysis.base.notes import About, Note
from haoline_analysis.formats.table import Table

# The matrix that narrows to the rank, as PEFT, Kohya's scripts and llama.cpp name it.
_NARROWING = re.compile(r"(.*?)\.(?:weight\.lora_a|lora_(?:A|down|embedding_A)(?:\.\w+)?(?:\.weight)?|lora_a)")


class Adapter(NamedTuple):
    metadata: dict[str, str]
    note: Note


def find_adapter(table: Table, base: object = None, alpha: object = None) -> Adapter | None:
    """Describe the tensors as a LoRA adapter, if they are one and not a model that holds one."""
    found = [(match[1], table[name]) for name in table if "lora_" in name and (match := _NARROWING.fullmatch(name))]
    if not found or any(".base_layer." in name for name in table):
        return None
    ranks = sorted(
        {min(weight.shape[:2] if len(weight.shape) > 3 else weight.shape[-2:], default=0) for _, weight in found}
    )
    rank = str(ranks[0]) if len(ranks) == 1 else f"{ranks[0]} to {ranks[-1]}"
    modules = list(dict.fromkeys(text.clean(module.rpartition(".")[2])[:40] for module, _ in found))
    stored = text.size(sum(weight.bytes for weight in table.values()))
    served = text.size(2 * sum(weight.parameters for weight in table.values()))
    names = (text.clean(str(base))[:200],) if base else ()
    metadata = {"base model": names[0] if names else "not stated", "LoRA rank": rank}
    if isinstance(alpha, int | float):
        metadata["LoRA alpha"] = f"{alpha:g}"
    metadata["adapts"] = f"{text.plural(len(found), 'module')}: {text.listing(modules, 7)}"
    metadata["added memory"] = f"{served} in 16 bits, {stored} as stored"
    statement = (
        f"It is a LoRA adapter of rank {rank}. It adds {served} in 16 bits, or nothing once merged. "
        "For FLOPs and latency, open its base model."
    )
    return Adapter(metadata, Note(About.FILE, statement, names))
