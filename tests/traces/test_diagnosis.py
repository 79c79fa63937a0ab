import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from haoline_analysis.traces.difference import mann_whitney
from haoline_analysis.traces.families import family_of, short_name
from haoline_analysis.traces.trace import Label
from tests import profiles
from tests.nets import Net
from tests.profiles import kineto, written


def test_the_figures_of_a_launch_bound_trace(diagnose):
    found = diagnose(kineto())
    (device,) = found["devices"]
    assert (device["span_us"], device["busy_us"], device["idle_us"]["host_wait"]) == (1955, 200, 39 * 45)
    assert (device["exposed_launch_us"], found["kernels"]["tiny_share"]) == (39 * 4, 1)
    assert (found["inferences"]["p50_ms"], found["inferences"]["busy_fraction"]) == (0.5, 0.1)
    health = (0.35 * 200 / 1955 + 0.3 * (1 - 1755 / 1955) + 0.2) / 0.85
    assert (found["metrics"].pop("pfi"), found["metrics"].pop("heu")) == (None, None)
    assert found["metrics"] == pytest.approx({"kar": 1, "lts": 0.8, "chi": health}, rel=1e-5)
    assert "--model" in found["metric_details"]["heu"]["lacks"]
    assert (found["bottleneck"], found["causes"][0]["id"], found["confidence"]) == (
        "launch",
        "launch",
        pytest.approx(30 / 31),
    )
    assert [step["cause"] for step in found["recommendations"]] == ["launch"]
    assert (
        found["attribution"][0] | {"time_ms": 0.005, "name": "aten::linear", "kernels": ["sm90_gemm"]}
        == found["attribution"][0]
    )


@pytest.mark.parametrize(
    ("settings", "bottleneck", "cause"),
    [
        ({"kernel_us": 40, "period_us": 200}, "cpu", "host"),
        ({"kernel_us": 100}, "gpu", "device"),
        ({"kernel_us": 35}, "mixed", "host"),
        ({"kernel_us": 50, "copy_us": 50}, "transfer", "transfer"),
        ({"kernel_us": 100, "name": "ncclDevKernel_AllReduce"}, "transfer", "communication"),
        ({"kernel_us": 100, "name": "vectorized_elementwise_kernel"}, "gpu", "memory"),
    ],
)
def test_each_class(diagnose, settings, bottleneck, cause):
    found = diagnose(kineto(**settings))
    assert (found["bottleneck"], next((step["cause"] for step in found["recommendations"]), None)) == (
        bottleneck,
        cause,
    )
    for each in found["causes"]:
        odds = (
            each["prior"] / (1 - each["prior"]) * math.prod(signal["likelihood_ratio"] for signal in each["evidence"])
        )
        assert each["probability"] == pytest.approx(odds / (1 + odds), rel=1e-4)


def test_warm_up_is_set_aside(diagnose):
    found = diagnose(kineto(first_us=90_000))["inferences"]
    assert (found["count"], found["warm_up_ms"], found["p99_ms"]) == (3, [90.5], 0.5)


def test_one_stall_does_not_decide_the_class(diagnose):
    events = [profiles.event("kernel", "gemm", 100 * n + (50_000 if n > 4 else 0), 99) for n in range(10)]
    found = diagnose(written(json.dumps(events)))
    assert (found["bottleneck"], found["recommendations"][0]["cause"]) == ("gpu", "stall")


@pytest.mark.parametrize(("batch", "bottleneck"), [(1, "memory"), (1024, "compute")])
def test_the_model_splits_gpu_bound_by_the_roofline(diagnose, batch, bottleneck):
    net = Net()
    net.MatMul(net.input(["batch", 1000]), net.absent(1000, 1000))
    found = diagnose(kineto(kernels=1, kernel_us=1000), "--model", net.save(), "--batch-size", batch)
    parts, latency_s = found["metric_details"]["heu"]["parts"], 1006e-6
    assert parts["compute_share"] == pytest.approx(2e6 * batch / 8.1e12 / latency_s, rel=0.01)
    assert parts["bandwidth_share"] == pytest.approx((4e6 + 8000 * batch) / 320e9 / latency_s, rel=0.07)
    assert (found["bottleneck"], "T4" in parts["ceilings"]) == (bottleneck, True)


def chain():
    net = Net()
    x = net.input([1, 100])
    for name, op in (("a", "Relu"), ("b", "Tanh"), ("secret_sort", "Softmax"), ("d", "Sigmoid")):
        x = getattr(net, op)(x, name=name)
    return net.save()


PARTITIONED = [
    ("TRTKernel_graph_main_1_0", "TRTKernel_graph_main_1_0", "Tensorrt", 100, "trt_kernel_a"),
    ("Memcpy", "MemcpyToHost", "CUDA", 50, None),
    ("secret_sort", "Softmax", "CPU", 400, None),
    ("TRTKernel_graph_main_1_1", "TRTKernel_graph_main_1_1", "Tensorrt", 100, "trt_kernel_d"),
]


def test_cpu_fallbacks_are_named_and_fragment_the_graph(diagnose):
    found = diagnose(profiles.onnxruntime(PARTITIONED), "--model", chain())
    assert (found["cpu_fallbacks"], found["bottleneck"], found["metrics"]["pfi"]) == (["secret_sort"], "cpu", 0.75)
    assert found["metric_details"]["pfi"]["parts"]["crossing_bytes"] == 800
    assert [(o["partition"], o["kernels"]) for o in found["attribution"]][::3] == [
        (0, ["trt_kernel_a"]),
        (3, ["trt_kernel_d"]),
    ]
    assert found["metrics"]["kar"] == 0.5


def test_a_trace_joins_the_report_its_exports_and_its_gates(haoline):
    flags = [chain(), "--profile", profiles.onnxruntime(PARTITIONED)]
    status, out, _ = haoline(
        "inspect", *flags, "--json", "--out-md", "a.md", "--out-html", "a.html", "--fail-on", "risk>=warning"
    )
    document = json.loads(out)
    finding = next(risk for risk in document["risks"] if risk["id"] == "measured-cpu-fallback")
    assert (status, finding["nodes"], document["diagnosis"]["bottleneck"]) == (1, ["secret_sort"], "cpu")
    assert [node["measured_ms"] for node in document["nodes"]] == [None, None, 0.4, None]
    assert all("Root causes" in Path(name).read_text() for name in ("a.md", "a.html"))
    assert "measured bottleneck is CPU-bound" in " ".join(haoline("summarize", *flags)[1].split())
    assert "secret" not in haoline("inspect", *flags, "--json", "--redact-names")[1]


def test_throttling_is_a_cause_and_gives_energy(diagnose):
    found = diagnose(kineto(kernel_us=100), "--telemetry", written(profiles.SMI))
    assert found["recommendations"][0]["cause"] == "throttling"
    assert found["telemetry"]["energy_per_inference_j"] == pytest.approx(150.5 * 1006e-6)
    assert found["metric_details"]["chi"]["parts"]["thermal_score"] == 0.5


def test_two_traces_are_compared_for_each_inference(diagnose):
    before, after = kineto("a.json", 8, kernel_us=100), kineto("b.json", 6, kernel_us=60, name="flash_fwd")
    found = diagnose(before, after)["diff"]
    assert [(row["name"], row["calls"], row["delta_ms"]) for row in found["families"]] == [
        ("gemm", [10, 0], -1),
        ("attention", [0, 10], 0.6),
    ]
    assert found["latency"]["ratio"] == pytest.approx(606 / 1006)
    assert found["latency"]["p_value"] < 0.01


def test_mann_whitney_equals_scipy():
    a, b = np.random.default_rng(0).integers(0, 12, (2, 30)).tolist()
    assert mann_whitney(a, b) == pytest.approx(mannwhitneyu(a, b, method="asymptotic").pvalue)


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("sm90_xmma_fprop_implicit_gemm", "convolution"),
        ("Cijk_Alik_Bljk", "gemm"),
        ("convert_kernel", "unknown"),
        ("cudnn::nchwToNhwcKernel", "movement"),
        ("void elementwise_kernel<direct_copy_kernel_cuda>()", "movement"),
        ("__amd_rocclr_copyBuffer", "copy"),
        ("aten::upsample_bilinear2d", "movement"),
    ],
)
def test_families(name, family):
    assert family_of(Label(name)) == family


def test_a_short_name_keeps_what_the_kernel_does():
    name = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int, float)"
    assert short_name(name) == "vectorized_elementwise_kernel<CUDAFunctor_add>"


def test_flags_that_cannot_apply_are_refused(refused):
    assert "--model" in refused("diagnose", kineto(), "--batch-size", 2)
    assert "is a trace" in refused("diagnose", kineto(), "--telemetry", kineto())
    assert "two" in refused("diagnose", *[kineto()] * 3)
