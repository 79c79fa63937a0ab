"""Real folders written by transformers, and files written by gguf, against their own counts."""

import json
import re
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from haoline_analysis import Scenario, analyze, load
from haoline_analysis.costs.schemes import BLOCKS
from tests.frameworks import oracle
from tests.gguf_files import write_gguf

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 96, "pad_token_id": 0}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 64, "head_dim": 8}
IDS = torch.arange(24).reshape(2, 12)


def build(family):
    config = transformers.AutoConfig.for_model(family, **SIZES, **GROUPED)
    config._experts_implementation = "eager"
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def truth(model, **inputs):
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(**inputs)
    by_module = counter.get_flop_counts()
    # The table of rotary angles is an outer product that transformers writes as a matmul.
    angles = sum(sum(counts.values()) for name, counts in by_module.items() if name.endswith("rotary_emb"))
    return (counter.get_total_flops() - angles) // 2, model.num_parameters()


def counts(path):
    totals = analyze(load(path), Scenario(batch_size=2, sequence=12)).totals
    assert totals.complete
    return totals.macs, totals.parameters


def test_the_kv_cache_is_what_transformers_keeps():
    model = build("qwen3")
    model.save_pretrained("model")
    cache = model(IDS, use_cache=True).past_key_values
    held = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    assert analyze(load("model"), Scenario(runtime="eager", batch_size=2, sequence=12)).estimate.memory.kv_cache == held


def test_another_architecture_shows_its_tree_and_can_be_traced(haoline):
    model = transformers.AutoModel.from_config(
        transformers.ElectraConfig(**SIZES, intermediate_size=64), attn_implementation="eager"
    )
    model.save_pretrained("model")
    report = analyze(load("model"))
    assert (report.totals.parameters, report.totals.macs, "--trace" in report.assumptions[-1]) == (
        model.num_parameters(),
        None,
        True,
    )
    status, out, err = haoline("inspect", "model", "--trace", "--batch-size", 2, "--sequence", 12, "--json")
    assert status == 0, err
    assert (json.loads(out)["totals"]["macs"], json.loads(out)["totals"]["parameters"]) == truth(
        model.eval(), input_ids=IDS
    )


def test_block_sizes_are_those_of_gguf():
    assert {code: sizes[1:] for code, sizes in BLOCKS.items()}.items() >= {
        int(t): s for t, s in gguf.GGML_QUANT_SIZES.items() if t != 9
    }.items()


@pytest.mark.parametrize(
    ("family", "name"), [("llama", "llama"), ("qwen3", "qwen3"), ("phi3", "phi3"), ("gemma2", "gemma2")]
)
def test_a_split_quantized_gguf(family, name):
    model, quantized = build(family), gguf.GGMLQuantizationType.Q4_0
    writer = gguf.GGUFWriter("model.gguf", name, split_max_tensors=8)
    for key, value in {
        "block_count": 2,
        "embedding_length": 32,
        "feed_forward_length": 64,
        "head_count": 4,
        "head_count_kv": 2,
        "key_length": 8,
    }.items():
        getattr(writer, f"add_{key}")(value)
    writer.add_token_list([f"t{n}" for n in range(96)])
    names, stored = gguf.get_tensor_name_map(next(a for a, n in gguf.MODEL_ARCH_NAMES.items() if n == name), 2), 0
    for key, parameter in model.named_parameters():
        data = parameter.detach().numpy()
        data, dtype = (gguf.quantize(data, quantized), quantized) if data.ndim == 2 else (data.astype(np.float32), None)
        writer.add_tensor(names.get_name(key, (".weight", ".bias")), data, raw_dtype=dtype)
        stored += data.nbytes
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    last = max(Path().glob("*.gguf"))
    assert counts(last) == truth(model, input_ids=IDS)
    assert analyze(load(last)).totals.weight_bytes == stored


GGUF_KEYS = {
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "context_length": "max_position_embeddings",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.sliding_window": "sliding_window",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "ssm.conv_kernel": "conv_kernel",
    "ssm.state_size": "state_size",
    "ssm.group_count": "n_groups",
    "ssm.time_step_rank": "num_heads",
}


@pytest.mark.parametrize(
    ("kind", "name", "architecture"),
    [
        ("bert", "BertModel", "bert"),
        ("gpt_oss", "GptOssForCausalLM", "gpt-oss"),
        ("qwen3_moe", "Qwen3MoeForCausalLM", "qwen3moe"),
        ("glm4", "Glm4ForCausalLM", "glm4"),
        ("olmo2", "Olmo2ForCausalLM", "olmo2"),
        ("cohere2", "Cohere2ForCausalLM", "cohere2"),
        ("starcoder2", "Starcoder2ForCausalLM", "starcoder2"),
        ("mamba2", "Mamba2ForCausalLM", "mamba2"),
    ],
)
def test_a_gguf_under_the_names_of_its_library_is_the_same_model(kind, name, architecture):
    model = oracle.build(oracle.random_config(kind, 0) | {"architectures": [name]}, "meta")
    model.config.architectures = [name]
    model.config.save_pretrained("model")
    names = gguf.get_tensor_name_map(next(a for a, n in gguf.MODEL_ARCH_NAMES.items() if n == architecture), 8)
    shapes = {}
    for key, parameter in model.named_parameters():
        # The converter renames these, and splits or leaves out those.
        key = re.sub(r"(_proj|dt)_bias$", r"\1.bias", key).replace(".dt.", ".dt_proj.")
        key = re.sub(r"(experts\.\w+_proj|sinks)$", r"\1.weight", key)
        if "pooler" in key:
            continue
        halves = [key.replace("gate_up", half) for half in ("gate", "up")] if "experts.gate_up" in key else [key]
        for part in halves:
            shape = list(parameter.shape)
            if "experts" in key:
                shape = [shape[0], *(shape[:0:-1] if kind == "gpt_oss" else shape[1:])]
                shape[1] //= len(halves)
            shapes[names.get_name(part, (".weight", ".bias"))] = shape
    keys = {key: getattr(model.config, own, None) for key, own in GGUF_KEYS.items()}
    if kind == "mamba2":
        keys["ssm.inner_size"] = 2 * model.config.hidden_size
    pooler = model.config.hidden_size**2 if kind == "bert" else 0
    assert counts(write_gguf("model.gguf", architecture, keys, shapes))[0] == counts("model")[0] - 2 * pooler
