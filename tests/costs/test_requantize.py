"""--quantization against the sizes of published files."""

import json

import pytest

from haoline_analysis import HaolineError, Scenario, analyze, load
from haoline_analysis.api import reanalyze
from haoline_analysis.scenario import QUANTIZATIONS
from tests.hub_files import LLAMA_70B, write_folder

LLAMA_8B = LLAMA_70B | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
LLAMA_8B |= {"num_attention_heads": 32}
SMALL = LLAMA_8B | {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 1000}


# Llama 3 8B in GiB, as llama.cpp's quantizer lists them in its help.
@pytest.mark.parametrize(
    ("mix", "gib"),
    [("q2_k", 2.96), ("q3_k_s", 3.41), ("q3_k_m", 3.74), ("q3_k_l", 4.03), ("q4_0", 4.34), ("q4_1", 4.78),
     ("q4_k_s", 4.37), ("q4_k_m", 4.58), ("q5_0", 5.21), ("q5_1", 5.65), ("q5_k_m", 5.33), ("q6_k", 6.14),
     ("q8_0", 7.96)],
)  # fmt: skip
def test_gguf_mixes(mix, gib):
    totals = analyze(load(write_folder("m", LLAMA_8B, {})), Scenario(quantization=mix)).totals
    assert totals.weight_bytes / 2**30 == pytest.approx(gib, abs=0.015)


def test_the_embedding_and_head_stay_in_16_bits_and_scales_are_added():
    totals = analyze(load(write_folder("m", LLAMA_8B, {})), Scenario(quantization="awq")).totals
    matrices = 6_979_321_856
    assert totals.weight_bytes == matrices * (4 + 20 / 128) / 8 + 2 * (totals.parameters - matrices)


@pytest.mark.parametrize(("scheme", "lane"), [("fp8", "fp8"), ("int8", "int8"), ("awq", "bf16"), ("q8_0", "bf16")])
def test_products_run_in_the_type_that_the_scheme_runs_them_in(scheme, lane):
    scenario = Scenario(quantization=scheme, hardware="h100", runtime="eager")
    shares = analyze(load(write_folder("m", LLAMA_8B, {})), scenario).estimate.flops_by_type()
    assert shares[lane] > 0.9


def test_every_scheme_keeps_the_counts_and_can_be_undone():
    plain = analyze(load(write_folder("m", SMALL | {"torch_dtype": "float32"}, {})), Scenario(runtime="eager"))
    report = plain
    for scheme in QUANTIZATIONS:
        report = reanalyze(report, Scenario(quantization=scheme))
        assert (report.totals.parameters, report.totals.macs) == (plain.totals.parameters, plain.totals.macs)
        assert report.totals.weight_bytes < plain.totals.weight_bytes / 2
        assert 2 * report.generation.kv_bytes_per_token == plain.generation.kv_bytes_per_token
    assert reanalyze(report, Scenario()).totals == plain.totals


def test_the_flag_is_honoured_or_refused(haoline, refused, zoo):
    folder = write_folder("m", SMALL, {})
    document = json.loads(haoline("inspect", folder, "--quantization", "Q4_K_M", "--json")[1])
    assert document["scenario"]["quantization"] == "q4_k_m"
    assert "Drop one" in refused("inspect", folder, "--quantization", "awq", "--precision", "fp16")
    assert "--precision" in refused("inspect", zoo("mobilenetv3"), "--quantization", "awq")
    with pytest.raises(HaolineError, match="Choose one of"):
        Scenario(quantization="q4")
