"""Write what transformers takes for each absent configuration key, for the model types and keys that HaoLine reads."""

from __future__ import annotations

import dataclasses
import json
import re
from pathlib import Path

import transformers

from haoline_analysis.formats.llm import architectures

FOLDER = Path(architectures.__file__).parent
TOWERS = """clip_vision_model siglip_vision_model pixtral gemma4_vision gemma4_audio llama4_vision_model qwen2_vl_vision
    qwen2_5_vl_vision qwen3_vl_vision qwen3_vl_moe_vision qwen3_5_vision qwen3_5_moe_vision kimi_k25_vision"""
# Keys that the readers put together from parts.
COMPOSED = re.compile(r"linear_\w+_(heads|dim)|(en|de)coder_(layers|attention_heads|ffn_dim)|pos_emb_(height|width)")
# Defaults that a class sets after its fields.
SET_LATER = {"t5": ["tie_word_embeddings"], "umt5": ["tie_word_embeddings"], "bart": ["num_labels"]}


def defaults() -> dict[str, dict[str, object]]:
    """Collect the defaults by model type."""
    sources = (path.read_text() for path in FOLDER.glob("*.py") if not path.name.startswith("gguf"))
    read = {key for source in sources for key in re.findall(r'"(\w+)"', source)} - {"dtype", "architectures"}
    found = {}
    for kind in sorted({*architectures.BUILDERS, *TOWERS.split()}):
        fields = dataclasses.fields(transformers.CONFIG_MAPPING[kind])
        wanted = (field for field in fields if field.name in read or COMPOSED.fullmatch(field.name))
        found[kind] = {
            field.name: list(field.default) if isinstance(field.default, tuple) else field.default
            for field in wanted
            if field.default is not None and field.default is not dataclasses.MISSING
        }
        for key in SET_LATER.get(kind, ()):
            found[kind][key] = getattr(transformers.CONFIG_MAPPING[kind](), key)
    return found


if __name__ == "__main__":
    lines = [f"{json.dumps(kind)}: {json.dumps(own, sort_keys=True)}" for kind, own in defaults().items()]
    (FOLDER / "defaults.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
