"""What the decoder families share, and where they differ."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# A slot is a place for a module in a decoder. Each family names the slots that it has.
Names = Mapping[str, str]

_TOP = {"embed": "embed_tokens", "layers": "layers", "final_norm": "norm", "head": "lm_head"}
_NORMS = {"norm1": "input_layernorm", "norm2": "post_attention_layernorm"}
_ATTENTION = {slot: f"self_attn.{slot}_proj" for slot in "qkvo"}
_QK_NORMS = {"q_norm": "self_attn.q_norm", "k_norm": "self_attn.k_norm"}
_MLP = {slot: f"mlp.{slot}_proj" for slot in ("gate", "up", "down")}
_LLAMA = _TOP | _NORMS | _ATTENTION | _MLP
_EXPERTS = {"router": "mlp.gate", "experts": "mlp.experts"}
_SHARED = {f"shared_{slot}": f"mlp.shared_expert.{slot}_proj" for slot in ("gate", "up", "down")}
_GEMMA2 = _LLAMA | {
    "after_attention": "post_attention_layernorm",
    "norm2": "pre_feedforward_layernorm",
    "after_mlp": "post_feedforward_layernorm",
}
_PHI = _TOP | _ATTENTION | {"norm1": "input_layernorm", "final_norm": "final_layernorm", "o": "self_attn.dense"}
_PHI3 = _TOP | _NORMS | {"qkv": "self_attn.qkv_proj", "o": "self_attn.o_proj", "gate_up": "mlp.gate_up_proj"}
_GPT2 = {"embed": "wte", "positions": "wpe", "layers": "h", "final_norm": "ln_f", "head": "lm_head", "norm1": "ln_1"}
_GPT2 |= {"norm2": "ln_2", "qkv": "attn.c_attn", "o": "attn.c_proj", "up": "mlp.c_fc", "down": "mlp.c_proj"}

GGUF_NAMES = {
    "embed": "token_embd", "positions": "position_embd", "layers": "blk", "final_norm": "output_norm", "head": "output",
    "norm1": "attn_norm", "norm2": "ffn_norm", "after_attention": "post_attention_norm", "after_mlp": "post_ffw_norm",
    "q": "attn_q", "k": "attn_k", "v": "attn_v", "qkv": "attn_qkv", "o": "attn_output", "q_norm": "attn_q_norm",
    "k_norm": "attn_k_norm", "gate": "ffn_gate", "up": "ffn_up", "down": "ffn_down", "router": "ffn_gate_inp",
    "experts": "ffn_exps", "shared_gate": "ffn_gate_shexp", "shared_up": "ffn_up_shexp",
    "shared_down": "ffn_down_shexp", "shared_router": "ffn_gate_inp_shexp",
}  # fmt: skip


@dataclass(frozen=True)
class ModelFamily:
    names: Names
    biased: tuple[str, ...] = ()  # the slots with a bias, where no tensor table says
    tied: bool = False  # the head is the embedding, unless the config says otherwise
    full_attention_every: int = 0  # among sliding-window layers
    defaults: Mapping[str, Any] = field(default_factory=dict)


_QKV = ("q", "k", "v")
FAMILIES = {
    "llama": ModelFamily(_LLAMA),
    "mistral": ModelFamily(_LLAMA),
    "mixtral": ModelFamily(_LLAMA | {"router": "block_sparse_moe.gate", "experts": "block_sparse_moe.experts"}),
    "qwen2": ModelFamily(_LLAMA, _QKV),
    "qwen3": ModelFamily(_LLAMA | _QK_NORMS),
    "qwen2_moe": ModelFamily(_LLAMA | _EXPERTS | _SHARED | {"shared_router": "mlp.shared_expert_gate"}, _QKV),
    "qwen3_moe": ModelFamily(_LLAMA | _QK_NORMS | _EXPERTS),
    "gemma": ModelFamily(_LLAMA, tied=True, defaults={"head_dim": 256}),
    "gemma2": ModelFamily(_GEMMA2, tied=True, full_attention_every=2, defaults={"head_dim": 256}),
    "gemma3_text": ModelFamily(
        _GEMMA2 | _QK_NORMS,
        tied=True,
        full_attention_every=6,
        defaults={"head_dim": 256, "vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4},
    ),
    "phi": ModelFamily(
        _PHI | {"up": "mlp.fc1", "down": "mlp.fc2"}, (*_QKV, "o", "up", "down", "head", "norm1", "final_norm")
    ),
    "phi3": ModelFamily(_PHI3 | {"down": "mlp.down_proj"}),
    "gpt2": ModelFamily(_GPT2, ("qkv", "o", "up", "down", "norm1", "norm2", "final_norm"), tied=True),
}


@dataclass(frozen=True)
class Shape:
    """A decoder's sizes, whichever file they came from."""

    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    hidden: int
    vocabulary: int
    context: int | None
    windows: tuple[int | None, ...]  # by layer
    tied: bool
    experts: int = 0
    active_experts: int = 0
    expert_hidden: int = 0
    shared_hidden: int = 0
    dense_layers: frozenset[int] = frozenset()


class MismatchError(Exception):
    """The configuration does not describe a decoder that can be built. The message says why."""


def shape_of(config: Mapping[str, Any], family: ModelFamily) -> Shape:
    def number(*keys: str, default: int | None = None) -> int:
        given = [value for key in keys if (value := config.get(key)) is not None] or [
            family.defaults.get(keys[0], default)
        ]
        try:
            value = int(float(given[0]))
        except (TypeError, ValueError, OverflowError):
            value = -1
        if not (0 if default == 0 else 1) <= value < 2**31:
            raise MismatchError(f"its configuration has no valid {keys[0]}")
        return value

    layers = number("num_hidden_layers", "n_layer")
    width = number("hidden_size", "n_embd")
    heads = number("num_attention_heads", "n_head")
    if layers > 4096:
        raise MismatchError(f"{layers:,} layers is not credible")
    hidden = number("intermediate_size", "n_inner", default=4 * width if "positions" in family.names else None)
    window = number("sliding_window", default=0) if config.get("use_sliding_window", True) else 0
    every = number("sliding_window_pattern", default=family.full_attention_every)
    kinds = config.get("layer_types") or [
        "full" if every and (n + 1) % every == 0 else "sliding" for n in range(layers)
    ]
    step = number("decoder_sparse_step", default=1)
    return Shape(
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=number("num_key_value_heads", default=heads),
        head_size=number("head_dim", default=width // heads),
        hidden=hidden,
        vocabulary=number("vocab_size"),
        context=number("max_position_embeddings", "n_positions", default=0) or None,
        windows=tuple(window if window and "sliding" in kinds[n % len(kinds)] else None for n in range(layers)),
        tied=bool(config.get("tie_word_embeddings", family.tied)),
        experts=number("num_local_experts", "num_experts", default=0),
        active_experts=number("num_experts_per_tok", default=2),
        expert_hidden=number("moe_intermediate_size", default=hidden),
        shared_hidden=number("shared_expert_intermediate_size", default=0),
        dense_layers=frozenset(config.get("mlp_only_layers") or ()) | {n for n in range(layers) if (n + 1) % step},
    )
