"""Write safetensors files and Hugging Face folders as sparse files."""

import json
import math
from pathlib import Path

BYTES = {"F16": 2, "BF16": 2, "I32": 4, "F32": 4, "U32": 4, "U8": 1, "I8": 1, "F8_E4M3": 1, "I64": 8, "I16": 2}
LLAMA_70B = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "torch_dtype": "bfloat16",
}

# Kimi K2's sizes, from Moonshot AI's config.json.
TRILLION = {
    "model_type": "kimi_k2", "hidden_size": 7168, "intermediate_size": 18432, "moe_intermediate_size": 2048,
    "num_hidden_layers": 61, "first_k_dense_replace": 1, "num_attention_heads": 64, "q_lora_rank": 1536,
    "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "n_routed_experts": 384,
    "n_shared_experts": 1, "num_experts_per_tok": 8, "vocab_size": 163840, "max_position_embeddings": 131072,
    "torch_dtype": "bfloat16", "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}  # fmt: skip


def write_safetensors(path, tensors):
    header, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [end, end := end + math.prod(shape) * BYTES[dtype]],
        }
    encoded = json.dumps(header).encode()
    with Path(path).open("wb") as stream:
        stream.write(len(encoded).to_bytes(8, "little") + encoded)
        stream.truncate(8 + len(encoded) + end)


def llama_tensors(config, linear=lambda outputs, inputs: {"weight": ("BF16", [outputs, inputs])}):
    width, hidden, words = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    narrow = width // config["num_attention_heads"] * config["num_key_value_heads"]
    sizes = {"self_attn.q": (width, width), "self_attn.k": (narrow, width), "self_attn.v": (narrow, width)}
    sizes |= {
        "self_attn.o": (width, width),
        "mlp.gate": (hidden, width),
        "mlp.up": (hidden, width),
        "mlp.down": (width, hidden),
    }
    tensors = {"model.embed_tokens.weight": ("BF16", [words, width]), "lm_head.weight": ("BF16", [words, width])}
    for layer in range(config["num_hidden_layers"]):
        for module, size in sizes.items():
            tensors |= {f"model.layers.{layer}.{module}_proj.{name}": held for name, held in linear(*size).items()}
        tensors |= {
            f"model.layers.{layer}.{norm}_layernorm.weight": ("BF16", [width]) for norm in ("input", "post_attention")
        }
    return tensors | {"model.norm.weight": ("BF16", [width])}


def write_folder(folder, config, tensors, shards=1):
    folder = Path(folder)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    for shard in range(shards if tensors else 0):
        name = "model.safetensors" if shards == 1 else f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        write_safetensors(folder / name, dict(list(tensors.items())[shard::shards]))
    return folder


def write_llama_70b(folder):
    return write_folder(folder, LLAMA_70B, llama_tensors(LLAMA_70B), shards=30)
