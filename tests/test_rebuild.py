"""Sizes that a file settles or fixes, and what-ifs that start from an engine or a profile."""

import json

import numpy as np
import onnx
import pytest

from haoline_analysis import HaolineError, Scenario, analyze, load
from haoline_analysis.jobs.request import under
from tests.engines import write_engine


def written(signature, body, weights, **metadata):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> g {signature} {{ {body} }}')
    for name, shape in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "model.onnx")
    return load("model.onnx")


@pytest.mark.parametrize("dims", ["batch_size, feature_size, frames", "unk__1, unk__2, unk__3"])
def test_the_weights_settle_a_feature_size(dims):
    model = written(f"(float[{dims}] x) => (float[] y)", "y = Conv(x, w)", {"w": (8, 80, 3)})
    assert analyze(model, Scenario(sequence=100)).totals.macs == 98 * 8 * 80 * 3


def test_a_position_table_settles_a_length_behind_a_stride():
    body = "h = Conv<strides = [2]>(x, w) y = Add(h, p)"
    model = written("(float[batch, features, frames] x) => (float[] y)", body, {"w": (8, 80, 2), "p": (1, 8, 1500)})
    report = analyze(model)
    assert report.binding.shapes == {"x": (1, 80, 3000)}
    assert "which the weights call for" in " ".join(report.assumptions)


@pytest.mark.parametrize(("stated", "size"), [("[384, 640]", (384, 640)), ("320", (320, 320)), ("big", (224, 224))])
def test_imgsz_is_the_default_resolution(stated, size):
    signature = "(float[batch, 3, height, width] x) => (float[] y)"
    model = written(signature, "y = Conv(x, w)", {"w": (8, 3, 1, 1)}, imgsz=stated)
    assert analyze(model).binding.shapes == {"x": (1, 3, *size)}


@pytest.mark.parametrize("is_redacted", [False, True])
def test_an_encoders_length_is_not_the_decoders(is_redacted):
    signature = "(float[b, source_len, 8] encoder_states, float[b, target_len, 8] x) => (float[] y)"
    model = written(signature, "k = Transpose<perm = [0, 2, 1]>(encoder_states) y = MatMul(x, k)", {})
    assert analyze(model.redacted() if is_redacted else model, Scenario(sequence=5)).totals.macs == 5 * 128 * 8


def test_lengths_that_must_be_equal_move_together():
    model = written("(float[b, left_len] u, float[b, right_len] v) => (float[] y)", "y = Add(u, v)", {})
    assert analyze(model, Scenario(sequence=5)).binding.shapes == {"u": (1, 5), "v": (1, 5)}


def test_a_baked_reshape_does_not_swallow_the_batch():
    body = "s = Constant<value = int64[2] {1, -1}>() f = Reshape(x, s) y = Gemm(f, w)"
    model = written("(float[1, 3, 4, 4] x) => (float[] y)", body, {"w": (48, 10)})
    with pytest.raises(HaolineError, match="--rebuild"):
        analyze(model, Scenario(batch_size=8))
    report = analyze(model, Scenario(batch_size=8, rebuild=True))
    assert report.totals.macs == 8 * 480
    assert report.as_it_is.latency_ms == analyze(model).estimate.latency_ms
    larger = analyze(model, Scenario(resolution=(8, 8), rebuild=True))
    assert not larger.totals.complete
    assert [model.graph.nodes[index].op for index in larger.costs.conflicts] == ["Gemm"]


def test_the_setting_lifts_the_other_settings(haoline, monkeypatch):
    monkeypatch.setenv("HAOLINE_REBUILD", "true")
    monkeypatch.setenv("HAOLINE_BATCH_SIZE", "4")
    scenario = json.loads(haoline("inspect", write_engine(), "--precision", "int8", "--json")[1])["scenario"]
    assert (scenario["rebuild"], scenario["batch_size"], scenario["precision"]) == (True, 4, "int8")


def test_a_rebuilt_engine_is_the_engine_of_that_batch_and_loads_anywhere():
    real = analyze(load(write_engine("eight.engine", batch=8, activations=8 * 2**20)), Scenario(hardware="t4"))
    model = load(write_engine(activations=2**20))
    asked = analyze(model, Scenario(hardware="t4", batch_size=8, rebuild=True))
    assert (asked.totals.macs, asked.estimate.latency_ms) == (real.totals.macs, real.estimate.latency_ms)
    assert asked.estimate.memory.activations == real.estimate.memory.activations
    assert "engine-gpu-mismatch" in {risk.id for risk in real.risks} - {risk.id for risk in asked.risks}


# Of the int8 builds, this one has its residuals quantized too, as a rebuild supposes.
@pytest.mark.parametrize(("precision", "build"), [("fp16", "fp16"), ("int8", "int8_residual")])
def test_a_what_if_scales_from_the_profile_towards_the_real_build(corpus, precision, build):
    def opened(name):
        stem = corpus / f"tensorrt/json/trt8_resnet18_{name}"
        scenario = Scenario(hardware="a100-80-pcie", cuda_graphs=True)
        return analyze(load(f"{stem}.layers.json"), scenario, profile=f"{stem}.profile.json")

    report = opened("fp32")
    asked = under(report, Scenario(hardware="a100-80-pcie", cuda_graphs=True, rebuild=True, precision=precision))
    assert asked.is_scaled
    assert not report.is_scaled
    assert asked.as_it_is.latency_ms == pytest.approx(report.measured.layer_sum_ms)
    assert asked.estimate.latency_ms == pytest.approx(opened(build).measured.layer_sum_ms, rel=0.4)
