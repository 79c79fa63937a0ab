import contextlib
import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from haoline_analysis import Scenario, analyze, load
from haoline_analysis.bench.plan import Plan
from haoline_analysis.hardware import sensors
from haoline_analysis.hardware.telemetry import Sample
from haoline_analysis.jobs.bench import run, worker
from scripts.driver import explore
from tests.engines import write_engine
from tests.nets import Net

QUICK = ("--runs", 12, "--warm-up", 1)


@pytest.fixture
def bench(haoline):
    def invoke(*arguments):
        status, out, err = haoline("bench", *arguments, "--json", "--out-md", "bench.md")
        assert status == 0, err
        return json.loads(out)

    return invoke


def classifier():
    """Its three scores are the means of the red, green and blue channels."""
    net = Net()
    x = net.Conv(net.input(["batch", 3, 16, 16], "images"), net.const(np.eye(3).reshape(3, 3, 1, 1)), name="/stem/Conv")
    net.Flatten(net.GlobalAveragePool(net.LeakyRelu(x, name="/stem/act"), name="/head/pool"), name="/head/flat")
    return net.save()


def test_bench_then_diagnose_then_guard(bench, haoline):
    found = bench(classifier(), *QUICK, "--batch-size", 4, "--out-trace", "trace.json", "--label", "abc")
    result = found["benchmark"]
    latency = result["latency_ms"]
    assert (result["runs"], result["warm_up_runs"], result["provider"], result["energy_j"]) == (12, 1, "CPU", None)
    assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    assert result["throughput_per_s"] == pytest.approx(4000 / latency["mean"], rel=1e-4)
    assert result["peak_host_bytes"] > 10**7
    assert "/stem/Conv" in [node["name"] for node in found["nodes"]]
    assert "not available" in Path("bench.md").read_text()

    diagnosis = json.loads(haoline("diagnose", "trace.json", "--model", "net.onnx", "--json")[1])
    runs = [event["dur"] for event in json.loads(Path("trace.json").read_text()) if event["name"] == "model_run"]
    warm = len(diagnosis["inferences"]["warm_up_ms"])
    assert diagnosis["inferences"]["p50_ms"] == pytest.approx(np.median(runs[warm:]) / 1000)
    assert (diagnosis["bottleneck"], diagnosis["metric_details"]["pfi"]["parts"]["groups"]) == ("cpu", 1)
    assert "batch 4" in diagnosis["notes"][-1]
    assert "--hardware" in diagnosis["metric_details"]["heu"]["lacks"]

    (series,) = json.loads(haoline("guard", "net.onnx", "--json")[1])["series"]
    assert (series["scenario"], series["outcome"], series["latest"]["label"]) == (
        "CPU, 4x3x16x16",
        "inconclusive",
        "abc",
    )


def test_a_sweep_runs_and_records_each_batch(bench, haoline):
    found = bench(classifier(), *QUICK, "--sweep", "4,1")
    assert [(point["batch"], point["shapes"]["images"][0]) for point in found["sweep"]] == [(1, 1), (4, 4)]
    assert len(json.loads(haoline("guard", "--json")[1])["series"]) == 2


def test_images_and_archives_reach_the_model(bench, refused):
    Path("pictures").mkdir()
    for colour in ("blue", "red"):
        Image.new("RGB", (40, 30), colour).save(f"pictures/{colour}.png")
    Path("labels.txt").write_text("red\ngreen\nblue\n")
    found = bench(
        classifier(), *QUICK, "--inputs", "pictures", "--batch-size", 3, "--labels", "labels.txt", "--no-record"
    )
    top = [(each["input"], each["top"][0]["label"]) for each in found["benchmark"]["predictions"]]
    assert top == [("blue.png", "blue"), ("red.png", "red")]
    assert "no such run" in refused("guard")
    np.savez("given.npz", images=np.ones((2, 3, 16, 16)) * np.array([0, 9, 0]).reshape(3, 1, 1))
    result = bench("net.onnx", *QUICK, "--inputs", "given.npz")["benchmark"]
    assert (result["batch"], [each["top"][0]["index"] for each in result["predictions"]]) == (2, [1, 1])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--provider", "azure"], "no azure provider"),
        (["--seconds", 500, "--timeout", 0.5], "did not finish in 0.5 s"),
        (["--runs", 5, "--seconds", 1], "contradict"),
        (["--sweep", "1,x"], "batch sizes"),
        (["--precision", "fp16"], "No such option"),
        (["--inputs", "absent.png"], "no such file"),
        (["--inputs", "net.onnx"], "not an image"),
        (["--calibrate"], "does not apply"),
        (["--out-trace", "net.onnx"], "already an input"),
    ],
)
def test_refusals(refused, flags, cause):
    assert cause in refused("bench", classifier(), *flags)


def test_missing_weights_are_explained(refused, zoo):
    assert "could not be run" in refused("bench", zoo("mobilenetv3"))


def test_an_engine_needs_the_flag_and_then_runs(bench, refused, tmp_path, monkeypatch):
    assert "--allow-code" in refused("bench", write_engine())
    (site := tmp_path / "site").mkdir()
    shutil.copy(Path(__file__).parents[1] / "trt_stand_in.py", site / "tensorrt.py")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))
    images = np.zeros((1, 3, 8, 8), np.float32)
    images.flat[7] = 5
    np.savez("given.npz", images=images)
    found = bench("model.engine", "--allow-code", "--inputs", "given.npz", *QUICK)
    assert found["benchmark"]["predictions"][0]["top"][0]["index"] == 7
    assert [(node["name"], node["measured_ms"]) for node in found["nodes"]] == [("conv + relu", 0.25)]
    assert {"upload", "compute", "download"} <= found["benchmark"]["stages_ms"].keys()


def test_energy_comes_from_the_samples_inside_the_timed_runs(monkeypatch):
    readings = [Sample(time_s=0, power_w=50, utilization=0, memory_bytes=100)]
    readings += [Sample(time_s=10 + n, power_w=250, utilization=100, memory_bytes=900) for n in range(11)]
    readings += [Sample(time_s=30, power_w=999)]

    def child(module, request, timeout_s, watch):
        answer = worker.answer(request)
        for _ in readings[1:]:
            watch()
        clocks = {side: {"time_s": time, "cpu_s": time} for side, time in (("before", 10), ("after", 20))}
        return answer | clocks | {"on_gpu": True, "times_ns": [(0, 10**8, 0)] * 100}

    remaining = iter(readings)
    monkeypatch.setattr(sensors, "opened", lambda: contextlib.nullcontext(lambda: [next(remaining)]))
    monkeypatch.setattr(run.child, "run", child)
    result = run.result_of(run.benchmark(analyze(load(classifier())), Plan(runs=1, warm_up=0), lambda *_: None))
    assert (result.energy_j, result.energy_above_idle_j, result.peak_gpu_bytes) == (25, 20, 800)
    assert dataclasses.replace(result, idle_power_w=10_000).energy_above_idle_j is None


def test_calibration_writes_a_profile_that_estimates_then_use(bench):
    device = bench("--calibrate")["device"]
    for name in (device["id"], "auto"):
        used = analyze(load(classifier()), Scenario(hardware=name)).estimate.device
        assert (used.id, used.peak_tops["fp32"], used.bandwidth_gbs) == (
            device["id"],
            device["peak_tops"]["fp32"],
            device["bandwidth_gbs"],
        )
    assert device["measured"]


async def test_one_key_benchmarks_the_open_model():
    async with explore(classifier()) as driver:
        await driver.press("6")
        assert "Nothing is measured yet" in driver.text()
        await driver.press("x")
        assert all(word in driver.text() for word in ("Timeline", "Top ops", "Root causes", "CPU-bound"))
        await driver.press("enter")
        assert "Estimate  Measured" in driver.text()
        await driver.press("b 6")
        assert "are for inputs of 1×3×16×16" in driver.text()
        await driver.press("e")
    assert "## Benchmark" in Path("net.haoline.md").read_text()


async def test_a_benchmark_can_fail_or_be_stopped(zoo):
    async with explore(zoo("mobilenetv3")) as driver:
        await driver.press("6 x")
        assert "could not be run" in driver.text()
    async with explore(classifier()) as driver:
        await driver.pilot.press("6", "x", "escape")
        await driver.settle()
        assert "Nothing is measured yet" in driver.text()
