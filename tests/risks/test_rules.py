"""Each rule, with a model that it fires on and a near miss that it must not."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

from haoline_analysis import Scenario, analyze, load
from haoline_analysis.config.settings import Settings
from haoline_analysis.hardware import detect, tensorrt
from haoline_analysis.hardware.probes import Gpu
from tests.engines import CONV, layer, port, write_engine, write_json, write_profile
from tests.nets import BOOL, CONTRIB, Net

FP16 = {"precision": "fp16"}
CASES = {}


def case(rule, severity, **scenario):
    """The function builds the model that fires when `bad`, and the near miss otherwise."""
    return lambda build: CASES.setdefault(rule, (build, severity, scenario))


def chain(x, step, times):
    for _ in range(times):
        x = step(x)
    return x


@case("no-skips", "info")
def _(n, bad):
    x = chain(n.input([1, 8]), lambda x: n.MatMul(x, n.weight(8, 8)), 10)
    x = n.Add(x, n.const(1.0) if bad else n.MatMul(x, n.weight(8, 8)))
    chain(x, lambda x: n.MatMul(x, n.weight(8, 8)), 10)


@case("oversized-dense", "warning")
def _(n, bad):
    chain(n.input([1, 6000]), lambda x: n.MatMul(x, n.absent(6000, 6000)), 1 if bad else 5)


@case("dynamic-shapes", "warning")
def _(n, bad):
    n.Relu(n.input(["batch", "channels" if bad else "sequence", 4]))


@case("uncosted-ops", "warning")
def _(n, bad):
    (n.Det if bad else n.Abs)(n.input([3, 3]))


@case("fp16-norm", "warning", **FP16)
def _(n, bad):
    x = n.input([1, 8], code=TensorProto.FLOAT if bad else TensorProto.FLOAT16)
    y = n.layer_norm(x if bad else n.Cast(x, to=TensorProto.FLOAT), 8)
    n.Cast(y, to=TensorProto.FLOAT if bad else TensorProto.FLOAT16)


@case("fp16-reduction", "warning", **FP16)
def _(n, bad):
    n.ReduceSum(n.input([200, 200]), n.const([0, 1] if bad else [1]))


@case("fp16-exp-pow", "warning", **FP16)
def _(n, bad):
    x = n.input([2, 8])
    n.Exp(x if bad else n.Sub(x, n.ReduceMax(x, n.const([1]))))


@case("fp16-constant", "high", **FP16)
def _(n, bad):
    n.Min(n.Mul(n.input([2]), n.const(-1e9 if bad else -1e4)), n.const(3e38))


@case("float64", "warning")
def _(n, bad):
    n.Add(n.Cast(n.input([2]), to=TensorProto.DOUBLE), n.const(1.0, np.float64)) if bad else n.Add(
        n.input([2]), n.Cast(n.const(1.0, np.float64), to=TensorProto.FLOAT)
    )


@case("custom-op", "high")
def _(n, bad):
    n.Gelu(n.input([2]), domain="acme" if bad else CONTRIB)


@case("onnxruntime-ops", "high", runtime="tensorrt")
def _(n, bad):
    (n.FastGelu if bad else n.Gelu)(n.input([2]), domain=CONTRIB)


@case("tensorrt-unsupported", "high", runtime="tensorrt")
def _(n, bad):
    (n.Unique if bad else n.NonZero)(n.input([4]))


@case("control-flow", "warning")
def _(n, bad):
    x, flag, one, other = n.input([2]), n.input([], code=BOOL), Net(prefix="a"), Net(prefix="b")
    one.Neg(x), other.Abs(x)
    n.If(flag, then_branch=one.graph(), else_branch=other.graph()) if bad else n.Where(flag, n.Neg(x), x)


@case("data-dependent-shapes", "warning")
def _(n, bad):
    x = n.input([9])
    n.NonZero(x) if bad else n.TopK(x, n.const([3]), outputs=2)


@case("old-opset", "info")
def _(n, bad):
    n.opset = 10 if bad else 11
    n.Relu(n.input([2]))


@case("baked-batch", "high")
def _(n, bad):
    n.Relu(n.Reshape(n.input(["batch", 2, 4]), n.const([1, -1] if bad else [-1, 8])))


@case("missing-external-data", "warning")
def _(n, bad):
    n.MatMul(n.input([1, 8]), (n.absent if bad else n.weight)(8, 8))


@case("misaligned-channels", "warning", **FP16)
def _(n, bad):
    hidden = 30 if bad else 32  # the data fixes the 13, and the task the 91
    y = n.Relu(n.Conv(n.input([1, 13, 8, 8]), n.weight(hidden, 13, 3, 3)))
    n.Conv(y, n.weight(91, hidden, 1, 1))


@case("unfolded-batchnorm", "warning", runtime="eager")
def _(n, bad):
    y = n.Conv(n.input([1, 3, 8, 8]), n.weight(8, 3, 3, 3))
    n.BatchNormalization(y if bad else n.Relu(y), *(n.weight(8) for _ in range(4)))


@case("cast-churn", "warning")
def _(n, bad):
    chain(n.input([64]), lambda x: n.Cast(n.Relu(n.Cast(x, to=10 if bad else 1)), to=1), 4)


@case("transpose-churn", "warning")
def _(n, bad):
    x = n.input([1, 8, 8])
    chain(x, lambda x: n.Reshape(n.Transpose(x, perm=[0, 2, 1]), n.const([1, 8, 8])), 8) if bad else chain(
        x, lambda x: n.attention(x, 8, 2), 3
    )


@case("qdq-islands", "warning")
def _(n, bad):
    x, scale = n.input([1, 16]), n.const(0.1)
    for quantized in (True, False, True) if bad else (True, True, False):
        weight = n.DequantizeLinear(n.weight(16, 16, dtype=np.int8), scale) if quantized else n.weight(16, 16)
        x = n.MatMul(n.DequantizeLinear(n.QuantizeLinear(x, scale), scale) if quantized else x, weight)


@case("quadratic-attention", "warning")
def _(n, bad):
    n.transformer_layer(n.input([1, 512 if bad else 64, 64]), 64, 4)


@case("dominant-layer", "info", runtime="tensorrt")
def _(n, bad):
    x = chain(n.input([64, 1024]), lambda x: n.MatMul(x, n.absent(1024, 1024)), 9)
    n.MatMul(x, n.absent(1024, 65536 if bad else 2048))


@case("dead-nodes", "warning")
def _(n, bad):
    x = n.input([4])
    side = n.Sin(x)
    n.Add(x, x if bad else side)


@case("unused-weights", "info")
def _(n, bad):
    weight = n.weight(32, 32)
    n.MatMul(n.input([1, 32]), n.weight(32, 2) if bad else weight)


@case("over-memory", "high", hardware="t4")
def _(n, bad):
    n.MatMul(n.input([1, 65536]), n.absent(65536, 65536 if bad else 32768))


@case("missing-precision", "warning", hardware="t4")
def _(n, bad):
    code = TensorProto.BFLOAT16 if bad else TensorProto.FLOAT16
    n.MatMul(n.input([1, 8], code=code), n.absent(8, 8, code=code))


def severities(report, rule):
    return [finding.severity for finding in report.risks if finding.id == rule]


@pytest.mark.parametrize("rule", CASES)
@pytest.mark.parametrize("bad", [True, False])
def test_onnx_rules(rule, bad):
    build, severity, scenario = CASES[rule]
    build(net := Net(), bad)
    assert severities(net.report(**scenario), rule) == [severity] * bad


@pytest.mark.parametrize("spare", [0, 1])
def test_the_protobuf_limit_with_its_threshold_set(spare):
    net = Net()
    net.Relu(net.input([1]))
    settings = Settings({"thresholds.protobuf_size": net.save().stat().st_size + spare})
    assert severities(analyze(load("net.onnx"), settings=settings), "protobuf-limit") == ["warning"] * (not spare)


def conv(name, source, target, dtype="Half", **fields):
    return layer(name, [port(source, [1, 3, 8, 8], dtype)], [port(target, [1, 16, 8, 8], dtype)], **(CONV | fields))


def between(middle):
    return [conv("first", "x", "a"), middle, conv("last", "b", "y")]


def reformat(origin, dtype):
    return layer("middle", [port("a", [1, 8], "Half")], [port("b", [1, 8], dtype)], LayerType="Reformat", Origin=origin)


@pytest.mark.parametrize(
    ("rule", "bad", "fine"),
    [
        (
            "engine-plugins",
            layer("middle", [port("a", [1])], [port("b", [1])], PluginType="Mine"),
            conv("middle", "a", "b"),
        ),
        ("engine-fp32-layers", conv("middle", "a", "b", "Float"), conv("middle", "a", "b", "Int8")),
        (
            "engine-no-tensor-cores",
            conv("middle", "a", "b", TacticName="sm70_xmma_gemm_simt"),
            conv("middle", "a", "b", TacticName="ampere_h16816cudnn"),
        ),
        ("engine-unfused-qdq", reformat("QDQ", "Int8"), reformat("REFORMAT", "Int8")),
    ],
)
def test_engine_rules(rule, bad, fine):
    found = [severities(analyze(load(write_json({"Layers": between(middle)}))), rule) for middle in (bad, fine)]
    assert found == [["warning"], []]


@pytest.mark.parametrize(("ms", "fires"), [(0.3, True), (0.2, False)])
def test_time_lost_in_reformats_is_measured(ms, fires):
    model = load(write_json({"Layers": between(reformat("REFORMAT", "Half"))}))
    report = analyze(model, profile=write_profile([("first", 1), ("middle", ms), ("last", 1)]))
    assert [f.stake for f in report.risks if f.id == "engine-reformats"] == [
        "0.30 ms, 13% of the measured time"
    ] * fires


@pytest.mark.parametrize(
    ("capability", "version", "fires"), [("8.9", "10.3.0.26", True), ("8.6", "10.15.1.29.post1", False)]
)
def test_an_engine_for_another_machine(monkeypatch, capability, version, fires):
    monkeypatch.setattr(detect, "gpus", lambda: [Gpu("NVIDIA", "card", "NVML", compute_capability=capability)])
    monkeypatch.setattr(tensorrt, "installed_version", lambda: version)
    report = analyze(load(write_engine()))
    assert (
        severities(report, "engine-gpu-mismatch") == severities(report, "engine-version-mismatch") == ["high"] * fires
    )


def test_a_hardware_compatible_engine_runs_on_later_gpus():
    model = load(write_engine())
    assert severities(analyze(model, Scenario(hardware="h100")), "engine-gpu-mismatch") == ["high"]
    model.graph = replace(model.graph, engine=replace(model.graph.engine, hardware_compatible=True))
    assert [severities(analyze(model, Scenario(hardware=name)), "engine-gpu-mismatch") for name in ("h100", "t4")] == [
        [],
        ["high"],
    ]


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("resnet50", ["missing-external-data"]),
        ("bert_base", ["missing-external-data"]),
        ("llama_7b", ["missing-external-data"]),
    ],
)
def test_stock_models_raise_only_what_is_true(loaded, name, rules):
    assert [finding.id for finding in analyze(loaded(name)).risks] == rules


def test_an_odd_vocabulary_is_worth_padding(loaded):
    assert severities(analyze(loaded("gpt2"), Scenario(**FP16)), "misaligned-channels") == ["warning"]


@pytest.mark.parametrize(("width", "expected"), [(16, ["warning"]), (4096, [])])
def test_a_speed_finding_needs_time_at_stake(width, expected):
    n = Net()
    n.MatMul(n.Relu(n.MatMul(n.input([64, 16]), n.weight(16, 30))), n.weight(30, 16))
    small = n.nodes[-1].output[0]
    large = chain(n.input([1024, width]), lambda x: n.MatMul(x, n.absent(width, width)), 4)
    assert severities(n.report(small, large, **FP16), "misaligned-channels") == expected


def test_transposes_that_layers_need_are_no_churn():
    n = Net()
    chain(n.input([1, 8, 8]), lambda x: n.MatMul(n.Transpose(x, perm=[0, 2, 1]), n.weight(8, 8)), 9)
    assert severities(n.report(runtime="eager"), "transpose-churn") == []


def test_findings_follow_the_scenario_and_group_repeats(loaded):
    def norms(precision):
        report = analyze(loaded("bert_base"), Scenario(hardware="a100", precision=precision))
        return [len(finding.nodes) for finding in report.risks if finding.id == "fp16-norm"]

    assert (norms("fp16"), norms("bf16")) == ([25], [])
