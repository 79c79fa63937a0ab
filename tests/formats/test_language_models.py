import json
from pathlib import Path

import pytest

from haoline_analysis import HaolineError, Scenario, analyze, load
from haoline_analysis.planning.sweeps import plan
from tests import damage
from tests.engines import engine_bytes
from tests.hub_files import LLAMA_70B, llama_tensors, write_folder, write_safetensors

SMALL = LLAMA_70B | {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 1000}
MIXTRAL = LLAMA_70B | {
    "model_type": "mixtral",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
}
MIXTRAL |= {"num_attention_heads": 32, "vocab_size": 32000, "num_local_experts": 8, "num_experts_per_tok": 2}


def test_a_config_alone_says_whether_it_fits():
    report = analyze(load(write_folder("70b", LLAMA_70B, {})), Scenario(hardware="h100", sequence=4096))
    assert (report.totals.parameters, report.generation.kv_bytes_per_token) == (70_553_706_496, 80 * 2 * 8 * 128 * 2)
    assert (report.estimate.fits, plan(report).gpus_needed) == (False, 2)


def test_experts_count_in_total_and_active_and_decoding_reads_only_those():
    report = analyze(
        load(write_folder("moe", MIXTRAL, {})), Scenario(hardware="h200", runtime="tensorrt", sequence=1, past=100)
    )
    assert (report.totals.parameters, report.totals.active_parameters) == (46_702_792_704, 12_879_925_248)
    assert report.estimate.work.bytes.sum() == pytest.approx(2 * report.totals.active_parameters, rel=0.02)


def test_a_sliding_window_caps_only_its_own_layers():
    config = SMALL | {"model_type": "gemma2", "head_dim": 8, "sliding_window": 16}
    assert (
        analyze(load(write_folder("g", config, {})), Scenario(sequence=100, runtime="eager")).estimate.memory.kv_cache
        == (16 + 100) * 2 * 8 * 8 * 2
    )


def gptq(outputs, inputs):
    groups = inputs // 128
    packed = {"qweight": ("I32", [inputs // 8, outputs]), "qzeros": ("I32", [groups, outputs // 8])}
    return packed | {"scales": ("F16", [groups, outputs]), "g_idx": ("I32", [inputs])}


def awq(outputs, inputs):
    return {name: held for name, held in gptq(outputs, inputs).items() if name != "g_idx"} | {
        "qweight": ("I32", [inputs, outputs // 8])
    }


@pytest.mark.parametrize("packing", [gptq, awq])
def test_packed_weights_count_as_the_model_they_came_from(packing):
    plain = analyze(load(write_folder("plain", SMALL, llama_tensors(SMALL)))).totals
    folder = write_folder("packed", SMALL | {"quantization_config": {"bits": 4}}, llama_tensors(SMALL, packing))
    totals, file = analyze(load(folder)).totals, folder / "model.safetensors"
    assert (totals.parameters, totals.macs) == (plain.parameters, plain.macs)
    assert totals.weight_bytes == file.stat().st_size - 8 - int.from_bytes(file.read_bytes()[:8], "little")
    assert (
        analyze(load(file.rename("alone.safetensors"))).totals.parameters == plain.parameters
    )  # with no config to say 4 bits


@pytest.mark.parametrize(
    ("change", "why"), [({"model_type": "mamba"}, "not a family"), ({"intermediate_size": 7}, "do not match")]
)
def test_what_cannot_be_built_still_shows_its_tree(change, why):
    report = analyze(load(write_folder("m", SMALL | change, llama_tensors(SMALL))))
    assert (report.totals.parameters, report.totals.macs, report.estimate.fits) == (1_594_624, None, None)
    assert why in report.assumptions[-1]
    assert any(block.repeats == 2 for block in report.model.tree.blocks)


def test_an_adapter_beside_a_model_is_not_taken_for_it():
    folder = write_folder("m", SMALL, llama_tensors(SMALL))
    write_safetensors(folder / "adapter.safetensors", {"lora.weight": ("F32", [4, 8])})
    assert [analyze(load(path)).totals.parameters for path in (folder, folder / "adapter.safetensors")] == [
        1_594_624,
        32,
    ]


@pytest.mark.parametrize(
    ("content", "word"), [(b"version https://git-lfs.github.com/spec/v1", "git lfs pull"), (None, "truncated")]
)
def test_a_bad_shard_is_named(content, word):
    shard = write_folder("m", SMALL, llama_tensors(SMALL), shards=2) / "model-00002-of-00002.safetensors"
    shard.write_bytes(content or shard.read_bytes()[:-1])
    with pytest.raises(HaolineError, match=f"00002-of-00002.*{word}"):
        load("m")


def test_a_tensorrt_llm_folder():
    pretrained = {key: value for key, value in LLAMA_70B.items() if key not in ("model_type", "torch_dtype")}
    pretrained |= {"architecture": "LlamaForCausalLM", "dtype": "float16", "mapping": {"world_size": 2}}
    Path("built").mkdir()
    Path("built/config.json").write_text(
        json.dumps({"pretrained_config": pretrained, "build_config": {"max_batch_size": 8, "max_input_len": 1024}})
    )
    for rank in range(2):
        Path(f"built/rank{rank}.engine").write_bytes(engine_bytes(capability=(9, 0)))
    model = load("built")
    report = analyze(model, Scenario(hardware="h100"))
    assert (report.totals.parameters, model.graph.engine.version, report.estimate.fits) == (
        70_553_706_496,
        "10.15.1.29",
        True,
    )
    assert model.graph.gpus == 2
    with pytest.raises(HaolineError, match="takes sizes 1 to 8"):
        analyze(model, Scenario(batch_size=9))


def test_a_cached_snapshot_goes_by_the_name_of_its_repository(haoline, refused):
    Path("models--acme--tiny/snapshots").mkdir(parents=True)
    folder = write_folder("models--acme--tiny/snapshots/0123abc", damage.CONFIG, llama_tensors(damage.CONFIG))
    assert haoline("inspect", folder)[1].startswith("acme/tiny ")
    assert "acme" not in haoline("inspect", folder, "--redact-names")[1]
    assert f"such as {folder}." in refused("inspect", "models--acme--tiny")
    assert "hf://acme/tiny" in refused("inspect", "acme/tiny")


def test_a_size_flag_on_bare_weights_names_the_remedy(refused):
    assert "--trace" in refused("inspect", damage.SAMPLES / "checkpoint.pt", "--batch-size", 32)
