import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haoline_analysis import Scenario, analyze, load
from haoline_analysis.graph import Axis
from haoline_analysis.planning.demand import Demand
from haoline_analysis.planning.sweeps import plan
from tests.engines import write_engine


@settings(max_examples=12)
@given(
    st.sampled_from(["resnet50", "unet", "gpt2"]),
    st.sampled_from(["t4", "rtx3060", "orin-nano-8-super", "h200", "rpi5"]),
    st.sampled_from([None, "fp16", "int8"]),
    st.sampled_from(["eager", "tensorrt"]),
)
def test_the_largest_batch_fits_and_the_next_does_not(loaded, name, hardware, precision, runtime):
    scenario = Scenario(hardware=hardware, precision=precision, runtime=runtime)
    largest = plan(analyze(loaded(name), scenario)).largest_batch
    assert [analyze(loaded(name), replace(scenario, batch_size=largest + n)).estimate.fits for n in (0, 1)] == [
        True,
        False,
    ]


def test_the_knee_is_the_first_batch_near_the_best_throughput(loaded):
    found = plan(analyze(loaded("bert_base"), Scenario(precision="fp16", runtime="tensorrt")))
    rates = {point.sizes[Axis.BATCH]: point.throughput for point in found.batches}
    assert rates[found.knee // 2] < 0.9 * max(rates.values()) <= rates[found.knee]
    assert found.sequences[-1].sizes[Axis.SEQUENCE] == 512  # BERT has no more positions


def test_the_best_resolution_for_a_frame_rate(haoline, zoo):
    flags = ["--resolution", "1080x1920", "--target-fps", 60, "--precision", "fp16", "--runtime", "tensorrt"]
    document = json.loads(haoline("plan", zoo("resnet50"), *flags, "--json")[1])
    sweep, best = document["resolution_sweep"], document["best_resolution"]
    assert sweep[-1]["resolution"] == [1080, 1920]
    assert all(h % 32 == w % 32 == 0 and abs(w - h * 16 / 9) <= 16 for h, w in (p["resolution"] for p in sweep[:-1]))
    assert best["throughput_per_s"] >= 60 > sweep[sweep.index(best) + 1]["throughput_per_s"]


def test_the_smallest_device_for_a_latency(loaded):
    report = analyze(loaded("bert_base"), Scenario(precision="fp16", runtime="tensorrt", batch_size=32))
    found = plan(report, Demand(latency_ms=10))
    chosen = found.smallest_device
    assert chosen.latency_ms <= 10
    assert all(
        p.latency_ms > 10 for p in found.devices if p.device.vendor == "NVIDIA" and p.device.tdp_w < chosen.device.tdp_w
    )
    assert plan(report, Demand(latency_ms=0.001)).smallest_device is None


def test_what_would_make_it_fit(loaded):
    scenario = Scenario(hardware="t4", precision="fp16", runtime="compiled", batch_size=4, sequence=2048)
    found = plan(analyze(loaded("llama_7b"), scenario))
    assert [remedy.split()[0] for remedy in found.remedies] == ["Use", "Lower", "Shorten", "Split", "Move"]
    assert (found.gpus_needed, found.remedies[0].split(",")[0]) == (2, "Use int8")
    shorter = int(found.remedies[2].rstrip(".").split()[-1].replace(",", ""))
    assert analyze(loaded("llama_7b"), replace(scenario, sequence=shorter)).estimate.fits


def test_the_longest_context_fills_the_memory(loaded):
    report = analyze(loaded("gpt2"), Scenario(hardware="t4", precision="fp16", batch_size=2))
    memory, per_token = report.estimate.memory, 2 * 12 * 2 * 768 * 2
    assert plan(report).longest_context == (report.estimate.usable_bytes - memory.total + memory.kv_cache) // per_token


def test_an_engine_is_swept_within_its_profile():
    found = plan(analyze(load(write_engine(batch=-3, profile=(2, 4, 6)))))
    assert ([point.sizes[Axis.BATCH] for point in found.batches], found.largest_batch) == ([2, 4, 6], 6)


def test_the_command(haoline, zoo, snapshot):
    shutil.copy(zoo("gpt2"), ".")  # the command holds its path
    status, out, _ = haoline(
        "plan", "gpt2.onnx", "--precision", "fp16", "--target-latency", "0.02s", "--out-md", "p.md"
    )
    assert (status, out) == (0, snapshot)
    assert "| Largest batch |" in Path("p.md").read_text()


@pytest.mark.parametrize(
    ("flags", "word"),
    [(["--streams", 3], "--target-fps"), (["--target-fps", 0], "positive"), (["--target-latency", "soon"], "5ms")],
)
def test_targets_are_honoured_or_refused(refused, zoo, flags, word):
    assert word in refused("plan", zoo("vit_base"), *flags)
