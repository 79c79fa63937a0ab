import csv
import json
from pathlib import Path

import numpy as np
import pytest

from haoline_analysis import HaolineError
from haoline_analysis.formats.eval_metrics import read_metrics
from scripts.driver import explore
from tests import damage
from tests.engines import LAYERS, write_engine, write_profile
from tests.nets import CONTRIB, Net


def mlp(path, width=64, prefix="fc", quantized=False, extra=False, seed=0):
    net, random = Net(), np.random.default_rng(seed)
    x = net.input(["batch", 64], "x")
    for n, shape in enumerate([(64, width), (width, 16)]):
        values = random.normal(size=shape)
        weight = net.const((values * 20).astype(np.int8) if quantized else values)
        if quantized:
            scale, zero = net.const(0.05), net.const(0, np.int8)
            x = net.DequantizeLinear(net.QuantizeLinear(x, scale, zero), scale, zero)
            weight = net.DequantizeLinear(weight, scale, zero)
        x = net.Relu(net.MatMul(x, weight, name=f"{prefix}{n}"), name=f"{prefix}{n}_act")
    return net.save(net.Softmax(x, name="extra") if extra else x, path=path)


@pytest.fixture
def layers(haoline):
    def compare(*arguments):
        assert haoline("compare", *arguments, "--layer-csv", "layers.csv")[0] == 0
        return list(csv.DictReader(Path("layers.csv").read_text().splitlines()))

    return compare


@pytest.mark.parametrize("name", ["resnet50", "bert_base"])
def test_a_model_equals_itself_and_its_saved_report(haoline, layers, zoo, name):
    haoline("inspect", zoo(name), "--out-json", "saved.json")
    assert {row["status"] for row in layers(zoo(name), zoo(name), "saved.json")} == {"same"}


def test_layers_align_through_renaming(layers):
    rows = layers(mlp("a.onnx"), mlp("b.onnx", prefix="dense", extra=True))
    assert [(row["op"], row["status"]) for row in rows if row["status"] != "same"] == [("Softmax", "added")]


def test_precision_comes_from_the_graph_and_aligns_through_qdq(layers):
    rows = layers(mlp("int8.onnx"), mlp("fp32.onnx", prefix="q", quantized=True))
    products = [(r["status"], r["precision_before"], r["precision_after"]) for r in rows if r["op"] == "MatMul"]
    assert products == [("changed", "fp32", "int8")] * 2
    assert {row["op"] for row in rows if row["status"] == "added"} == {"QuantizeLinear", "DequantizeLinear"}


def test_quantizing_only_the_weights_is_a_change(layers):
    before, after = Net(), Net()
    before.MatMul(before.input([1, 64]), before.weight(64, 16), name="fc")
    packed, scales = after.weight(16, 2, 16, dtype=np.uint8), after.weight(32)
    after.MatMulNBits(
        after.input([1, 64]), packed, scales, name="fc", domain=CONTRIB, K=64, N=16, bits=4, block_size=32
    )
    (row,) = layers(before.save(path="a.onnx"), after.save(path="b.onnx"))
    assert (row["precision_before"], row["precision_after"]) == ("fp32", "fp32/int4")


def test_a_folded_batch_norm_is_fused(layers):
    before, after = Net(), Net()
    before.Relu(before.conv_bn(before.input([1, 4, 8, 8]), 4, 4))
    after.Relu(after.Conv(after.input([1, 4, 8, 8]), after.weight(4, 4, 3, 3), after.weight(4), pads=[1] * 4))
    rows = layers(before.save(path="a.onnx"), after.save(path="b.onnx"))
    assert {row["op"]: row["status"] for row in rows}["BatchNormalization"] == "fused"


def test_other_architectures_are_called_so(haoline, zoo):
    assert "architecture" in haoline("compare", zoo("resnet50"), zoo("bert_base"))[1]


def test_engines_compare_measured_times(layers):
    fast = write_profile([(LAYERS[0][0], 0.01), (LAYERS[1][0], 0.02)]).rename("fast.json")
    slow = write_profile([(LAYERS[0][0], 0.04), (LAYERS[1][0], 0.08)])
    row = layers(write_engine(), write_engine(), "--profile", slow, "--profile", fast)[0]
    assert (row["time_ms_before"], row["time_ms_after"]) == ("0.04", "0.01")


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--fail-on param_increase=50%", 1),
        ("--fail-on param_increase=101%", 0),
        ("--fail-on weight_increase=0% --baseline wide", 0),
        ("--fail-on new_risk_signals", 0),
        ("--fail-on accuracy_drop=1%", 2),
        ("--fail-on accuracy_drop=1% --eval-metrics eval.csv", 1),
        ("--fail-on accuracy_drop=20% --eval-metrics eval.csv", 0),
        ("--fail-on latency_increase=40% --eval-metrics eval.csv", 1),
        ("--fail-on speed=1%", 2),
        ("--baseline absent", 2),
    ],
)
def test_gates_fail_closed(haoline, flags, status):
    Path("eval.csv").write_text("model,accuracy,latency_ms\na.onnx,0.9,2\nwide.onnx,0.8,3\n")
    assert haoline("compare", mlp("a.onnx"), mlp("wide.onnx", 128), *flags.split())[0] == status


@pytest.mark.parametrize(
    "saved",
    [
        b"model,accuracy,latency_ms\na,0.75,2.5\n",
        b"\xef\xbb\xbfResults;;\r\nModel;Accuracy;Latency (ms)\r\na;0,75;2,5\r\n;;\r\n",
        "model\taccuracy\tlatency_ms\na\t75%\t2.5\n".encode("utf-16"),
        b"Details,Values,\nmodel,accuracy,latency_ms\na,0.75,2.5\nTotal,0.75,2.5\n",
        b"model,metric,value\na,accuracy,0.75\na,latency_ms,2.5\n",
        b'\xef\xbb\xbf{"model_id": "a", "eval": {"accuracy": 0.75}, "perf": {"latency_ms": 2.5}}',
        b'```json\n// first run\n{"accuracy": 0.75, "latency_ms": 2.5}\n```',
        b'{"accuracy": "0,75", "latency_s": 0.0025}',
        b'[{"name": "accuracy", "value": 0.75}, {"name": "latency", "value": 2.5, "unit": "ms"}]',
    ],
)
def test_metrics_read_the_same_however_saved(saved):
    Path("metrics").write_bytes(saved)
    assert [record.values for record in read_metrics(Path("metrics"))] == [{"accuracy": 0.75, "latency_ms": 2.5}]


@pytest.mark.parametrize("saved", ["Average inference time cost: 2.5 ms", '[{"latencyMs": 2}, {"latencyMs": 3}]'])
def test_benchmark_tools_give_latency(saved):
    Path("metrics").write_text(saved)
    assert read_metrics(Path("metrics"))[0].values == {"latency_ms": 2.5}


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("", "empty"),
        ("model,accuracy\na,0,75", "more cells"),
        ("model;latency_ms\na;1,250", "thousands"),
        ('{"latency": 3}', "unit"),
        ('{"accuracy": "high"}', "not a number"),
    ],
)
def test_doubtful_metrics_are_refused(saved, cause):
    Path("metrics").write_text(saved)
    with pytest.raises(HaolineError, match=cause):
        read_metrics(Path("metrics"))


def test_running_tells_equal_outputs_from_different_ones(haoline):
    out = haoline("compare", mlp("a.onnx"), mlp("same.onnx"), mlp("other.onnx", seed=1), "--run", "--json")[1]
    same, other = (change["run"] for change in json.loads(out)["changes"])
    assert (same["first_divergence"], other["first_divergence"]["layer"]) == (None, "fc0")


@pytest.mark.parametrize("recipe", ["fp16", "int8", "prune=0.5"])
def test_trying_a_recipe_writes_beside_the_original(haoline, recipe):
    original = mlp("a.onnx").read_bytes()
    status, out, _ = haoline("weights", "a.onnx", "--try", recipe)
    assert (status, len(list(Path().glob("*.onnx"))), Path("a.onnx").read_bytes()) == (0, 2, original)
    assert "random" in out
    assert "SNR" in out


async def test_the_tab_hides_what_is_unchanged():
    async with explore(mlp("a.onnx"), (100, 28), others=[mlp("b.onnx", extra=True)]) as driver:
        await driver.press("5")
        assert "fc1_act" in driver.text()
        await driver.press("u")
        assert ("fc1_act" in driver.text(), "extra" in driver.text()) == (False, True)


@pytest.mark.parametrize(
    ("accuracy", "front", "best"), [(0.895, "yes yes no", "b.onnx"), (0.85, "yes yes no", "a.onnx")]
)
def test_the_fastest_variant_within_a_point_is_recommended(haoline, accuracy, front, best):
    rows = f"model,accuracy,latency_ms\na.onnx,0.9,10\nb.onnx,{accuracy},4\nc.onnx,0.8,12\n"
    Path("metrics.csv").write_text(rows)
    _, out, _ = haoline("compare", *(mlp(f"{name}.onnx") for name in "abc"), "--eval-metrics", "metrics.csv")
    words = " ".join(out.split())
    assert f"On the Pareto front {front}" in words and f"Recommended: {best}," in words


def test_memory_and_new_risks_are_gates(haoline):
    net = Net()
    net.Warp(net.input(["batch", 64], "x"), domain="acme")
    small, wide, custom = mlp("a.onnx"), mlp("b.onnx", width=2**17), net.save(path="c.onnx")
    cases = [(small, "memory_increase=5%"), (wide, "memory_increase=5%"), (small, "new_risk_signals")]
    cases.append((custom, "new_risk_signals"))
    assert [haoline("compare", small, other, "--fail-on", rule)[0] for other, rule in cases] == [0, 1, 0, 1]


def test_the_report_is_shown_though_a_gate_cannot_be_judged(haoline):
    status, out, err = haoline("compare", mlp("a.onnx"), mlp("b.onnx"), "--fail-on", "accuracy_drop=1%", "--json")
    assert (status, json.loads(out)["gates"][0]["failed"], "cannot be judged" in err) == (2, None, True)


def test_a_layer_of_unknown_size_keeps_its_precision_and_claims_no_share(haoline):
    for path, is_narrow in (("a.onnx", False), ("b.onnx", True)):
        net = Net()
        x = net.Warp(net.MatMul(net.input([1, 8]), net.weight(8, 8), name="known"), domain="acme")
        if is_narrow:
            net.MatMulInteger(net.DynamicQuantizeLinear(x, outputs=3)[0], net.weight(8, 8, dtype=np.int8), name="fc")
        else:
            net.MatMul(x, net.weight(8, 8), name="fc")
        net.save(path=path)
    assert "1 of 2 MatMul layers went from fp32 to int8." in haoline("compare", "a.onnx", "b.onnx")[1]


@pytest.mark.parametrize(
    ("name", "flags"), [("mape", []), ("rmse", []), ("drift", ["--accuracy-metric", "drift:lower"])]
)
def test_a_rising_error_fails_the_accuracy_gate(haoline, name, flags):
    Path("m.csv").write_text(f"model,{name}\na.onnx,0.05\nb.onnx,0.30\n")
    rest = ["--eval-metrics", "m.csv", "--fail-on", "accuracy_drop=1%", *flags]
    assert haoline("compare", mlp("a.onnx"), mlp("b.onnx"), *rest)[0] == 1


def test_metrics_with_no_names_go_by_their_order_when_the_precision_is_unknown(haoline):
    for name, accuracy in (("a", 0.9), ("b", 0.7)):
        Path(f"{name}.json").write_text(json.dumps({"accuracy": accuracy}))
    rest = ["--eval-metrics", "a.json", "--eval-metrics", "b.json", "--fail-on", "accuracy_drop=1%"]
    assert haoline("compare", mlp("a.onnx"), damage.SAMPLES / "checkpoint.pt", *rest)[0] == 1


def test_the_baselines_gpu_is_not_held_against_another_engine(haoline):
    engines = write_engine("a.engine"), write_engine("b.engine", capability=(8, 9))
    assert haoline("compare", *engines, "--fail-on", "new_risk_signals")[0] == 0
    assert haoline("compare", *engines, "--fail-on", "new_risk_signals", "--hardware", "rtx3090")[0] == 1
