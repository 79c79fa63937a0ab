"""Will it build?"""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, defs

from haoline_analysis import HaolineError, Scenario, analyze, load
from haoline_analysis.formats.onnx.tensorrt_parser import TESTS, parser_table
from haoline_analysis.hardware import tensorrt
from tests.nets import INT64, Net

IMAGE = [1, 4, 8, 8]


def saved(net, *outputs):
    onnx.save(net.model(*outputs), "net.onnx")
    return "net.onnx"


def findings(path, version=None, **scenario):
    report = analyze(load(path), Scenario(runtime="tensorrt", tensorrt=version, **scenario))
    return {finding.key: str(finding.severity) for finding in report.risks if finding.id.startswith("tensorrt-")}


def dequantized(net, code, zero=None):
    zero_point = [] if zero is None else [net.const(*zero)]
    net.DequantizeLinear(net.absent(4, 4, code=code), net.const(0.1), *zero_point)


def resized(net, **attributes):
    net.Resize(net.input(IMAGE), "", "", net.const([1, 4, 4, 4]), mode="linear", **attributes)


def axes(net, bad):
    return net.input([1], code=INT64) if bad else net.const([0])


def lstm(net, **attributes):
    net.LSTM(net.input([2, 2, 4]), net.weight(1, 16, 4), net.weight(1, 16, 4), hidden_size=4, **attributes)


def scattered(net, op, **attributes):
    getattr(net, op)(net.input([4, 1]), net.const([[0]]), net.input([1, 1]), **attributes)


def attention(net, shape, *more, **attributes):
    net.opset = 23
    x = net.input(shape)
    net.Attention(x, x, x, *more, q_num_heads=4, kv_num_heads=4, **attributes)


def group_norm(net, bad):
    net.opset = 21 if bad else 18
    net.GroupNormalization(net.input(IMAGE), net.weight(4), net.weight(4), num_groups=4)


def grid_sample(net, bad):
    net.GridSample(net.input([*IMAGE, 8] if bad else IMAGE), net.input([1, 2, 2, 2, 3] if bad else [1, 2, 2, 2]))


def uint8_input(net, bad):
    x = net.input(IMAGE, code=TensorProto.UINT8)
    net.Concat(*[x if bad else net.Cast(x, to=TensorProto.FLOAT)] * 2, axis=0)


# A release that has the restriction, and a net that breaks it or just does not.
CASES = {
    "zero-point": ("11.1", lambda n, bad: dequantized(n, TensorProto.INT8, (-3 if bad else 0, np.int8))),
    "wide-quantization": ("10.3", lambda n, bad: dequantized(n, TensorProto.INT32 if bad else TensorProto.INT8)),
    "uint8-quantization": (
        "10.3",
        lambda n, bad: n.QuantizeLinear(n.input(IMAGE), n.const(0.1), n.const(0, np.uint8 if bad else np.int8)),
    ),
    "fp8": ("8.6", lambda n, bad: dequantized(n, TensorProto.FLOAT8E4M3FN if bad else TensorProto.INT8)),
    "int4": ("9.3", lambda n, bad: dequantized(n, TensorProto.INT4 if bad else TensorProto.INT8)),
    "fp4": ("10.7", lambda n, bad: dequantized(n, TensorProto.FLOAT4E2M1 if bad else TensorProto.INT4)),
    "cast-type": ("10.3", lambda n, bad: n.Cast(n.input(IMAGE), to=TensorProto.INT16 if bad else TensorProto.INT32)),
    "top-k": ("11.1", lambda n, bad: n.TopK(n.input([1, 9000]), n.const([3841 if bad else 3840]), outputs=2)),
    "resize-antialias": ("11.1", lambda n, bad: resized(n, antialias=int(bad))),
    "resize-coordinates": (
        "10.3",
        lambda n, bad: resized(n, coordinate_transformation_mode="half_pixel_symmetric" if bad else "asymmetric"),
    ),
    "resize-aspect": ("10.3", lambda n, bad: resized(n, keep_aspect_ratio_policy="not_larger" if bad else "stretch")),
    "pool-dilation": (
        "10.3",
        lambda n, bad: n.MaxPool(n.input(IMAGE), kernel_shape=[2, 2], dilations=[1, 2 if bad else 1]),
    ),
    "pool-indices": ("10.3", lambda n, bad: n.MaxPool(n.input(IMAGE), kernel_shape=[2, 2], outputs=2 if bad else 1)),
    "norm-statistics": (
        "10.4",
        lambda n, bad: n.LayerNormalization(n.input(IMAGE), n.weight(8), outputs=3 if bad else 1),
    ),
    "batch-norm-training": (
        "10.3",
        lambda n, bad: n.BatchNormalization(n.input(IMAGE), *[n.weight(4)] * 4, training_mode=int(bad)),
    ),
    "group-norm-21": ("10.8", group_norm),
    "norm-order": ("10.3", lambda n, bad: n.LpPool(n.input(IMAGE), kernel_shape=[2, 2], p=3 if bad else 2)),
    "lstm-coupled": ("10.3", lambda n, bad: lstm(n, input_forget=int(bad))),
    "lstm-layout": ("10.3", lambda n, bad: lstm(n, layout=int(bad))),
    "einsum-capitals": ("10.3", lambda n, bad: n.Einsum(n.input([2, 2]), equation="iJ->Ji" if bad else "ij->ji")),
    "einsum-ellipsis": ("8.6", lambda n, bad: n.Einsum(n.input([2, 2]), equation="...j->j" if bad else "ij->j")),
    "pad-wrap": ("9.3", lambda n, bad: n.Pad(n.input([4]), n.const([1, 1]), mode="wrap" if bad else "edge")),
    "scatter-nd-reduction": ("11.1", lambda n, bad: scattered(n, "ScatterND", reduction="add" if bad else "none")),
    "scatter-nd-attribute": ("10.0", lambda n, bad: scattered(n, "ScatterND", reduction="none" if bad else None)),
    "scatter-reduction": ("8.6", lambda n, bad: scattered(n, "ScatterElements", reduction="add" if bad else "none")),
    "grid-sample-rank": ("10.3", grid_sample),
    "attention-rank": ("10.14", lambda n, bad: attention(n, [1, 8, 32] if bad else IMAGE)),
    "attention-cache": ("10.14", lambda n, bad: attention(n, IMAGE, "", n.input(IMAGE) if bad else "")),
    "attention-softcap": ("10.14", lambda n, bad: attention(n, IMAGE, softcap=30.0 if bad else 0.0)),
    "reduce-axes": ("11.1", lambda n, bad: n.ReduceSum(n.input(IMAGE), axes(n, bad))),
    "squeeze-axes": ("10.6", lambda n, bad: n.Squeeze(n.input(IMAGE), axes(n, bad))),
    "cumsum-axis": ("10.7", lambda n, bad: n.CumSum(n.input(IMAGE), axes(n, bad))),
    "slice-axes": ("10.2", lambda n, bad: n.Slice(n.input(IMAGE), n.const([0]), n.const([1]), axes(n, bad))),
    "pad-axes": ("10.3", lambda n, bad: n.Pad(n.input(IMAGE), n.const([1, 1]), "", axes(n, bad))),
    "uint8-input": ("10.3", uint8_input),
    "input-type": ("10.3", lambda n, bad: n.Identity(n.input([4], code=TensorProto.UINT16 if bad else INT64))),
}


@pytest.mark.parametrize("row", parser_table().restrictions, ids=lambda row: row.name)
def test_each_restriction_fires_only_when_it_is_broken(row):
    version, build = CASES[row.name]
    key = f"tensorrt-restriction:{row.name}"
    for bad in (False, True):
        net = Net()
        build(net, bad)
        assert (key in findings(saved(net), version)) == bad
    if row.lifted:
        assert key not in findings("net.onnx", row.lifted)


def test_the_table_names_real_ops_tests_and_sources():
    table = parser_table()
    withdrawn = {"ImageScaler", "ParametricSoftplus", "ScaledTanh"}
    assert {op for op in table.first_release if not defs.has(op)} <= withdrawn
    assert {row.test for row in table.restrictions} == set(TESTS)
    assert {row.source for row in table.restrictions} <= set(table.sources)
    assert {op for row in table.restrictions for op in row.ops.split()} <= {"*", *table.first_release}


@pytest.mark.parametrize(("op", "without", "first"), [("Mish", "9.3", "10.0"), ("Swish", "10.16", "11")])
def test_an_op_is_imported_from_its_release_on(op, without, first):
    net = Net(opset=24)
    getattr(net, op)(net.input(IMAGE))
    assert findings(saved(net), without)["tensorrt-unsupported"] == "high"
    assert "tensorrt-unsupported" not in findings("net.onnx", first)


def test_a_newer_opset_is_a_warning():
    net = Net(opset=18)
    net.Relu(net.input(IMAGE))
    assert findings(saved(net), "8.6") == {"tensorrt-opset": "warning"}
    assert findings("net.onnx", "9.0") == {}


@pytest.mark.parametrize("external", [False, True])
def test_a_long_zero_point_is_read_from_the_file_through_an_identity(external):
    net = Net()
    zeros = net.Identity(net.const([0] * 2047 + [1], np.int8))
    net.DequantizeLinear(net.weight(2048, 2, dtype=np.int8), net.weight(2048), zeros, axis=0)
    onnx.save(net.model(), "net.onnx", save_as_external_data=external, location="net.data")
    assert findings("net.onnx") == {"tensorrt-restriction:zero-point": "high"}


def test_a_sort_is_too_long_only_at_some_sizes():
    net = Net()
    x = net.input([1, "length"])
    model = load(saved(net, net.TopK(x, net.Shape(x, start=1), outputs=2)[0]))
    reports = [analyze(model, Scenario(runtime="tensorrt", sequence=length)) for length in (100, 5000, 100)]
    assert [any(f.subject == "top-k" for f in report.risks) for report in reports] == [False, True, False]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, 1),
        ({"ActivationSymmetric": True}, 1),  # its biases are still int32
        ({"ActivationSymmetric": True, "QuantizeBias": False}, 0),
        ({"ActivationSymmetric": True, "QuantizeBias": False, "AddQDQPairToWeight": True}, 0),
    ],
)
def test_what_onnx_runtime_really_writes(haoline, options, status):
    from onnxruntime import quantization

    random = np.random.default_rng(0)
    net = Net(opset=17)
    kernel = net.const(random.normal(size=(4, 4, 3, 3)))
    net.Relu(net.Conv(net.input(IMAGE, "x"), kernel, net.const(random.normal(size=4))))
    batches = iter([{"x": random.random(IMAGE, dtype=np.float32)}])

    class Batches(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    quantization.quantize_static(saved(net), "int8.onnx", Batches(), extra_options=options)
    assert haoline("inspect", "int8.onnx", "--runtime", "tensorrt", "--fail-on", "risk>=high")[0] == status
    assert haoline("inspect", "int8.onnx", "--fail-on", "risk>=high")[0] == 0


@pytest.mark.parametrize("name", ["resnet50", "mobilenetv3", "bert_base", "vit_base", "unet", "gpt2"])
def test_stock_models_build(zoo, name):
    assert findings(zoo(name)) == {}


@pytest.mark.parametrize(
    ("hardware", "version", "expected"),
    [("v100", "10.4", None), ("v100", "10.5", "high"), ("v100", None, "warning"), ("rtx5090", "10.7", "high")],
)
def test_a_release_supports_only_some_gpus(zoo, hardware, version, expected):
    assert findings(zoo("unet"), version, hardware=hardware).get("tensorrt-gpu") == expected


@pytest.mark.parametrize(
    ("typed", "plain"), [("10.3", "10.3"), (" v10.3.0.26", "10.3.0"), ("TensorRT 8.6.1", "8.6.1"), ("11.x", "11")]
)
def test_a_version_as_people_type_it(typed, plain):
    assert Scenario(tensorrt=typed) == Scenario(tensorrt=plain, runtime="tensorrt")


@pytest.mark.parametrize("typed", ["8.5", "8.7", "10.99", "12", "latest", "", 10.10])
def test_other_versions_are_refused(typed):
    with pytest.raises(HaolineError, match="TensorRT version"):
        Scenario(tensorrt=typed)


def test_the_flag_is_refused_where_it_cannot_apply(refused, zoo):
    assert "eager" in refused("inspect", zoo("unet"), "--tensorrt", "10.3", "--runtime", "eager")
    assert "ONNX" in refused("inspect", Path(__file__).parents[1] / "samples/model.tflite", "--tensorrt", "10.3")


def test_the_target_is_the_flag_then_the_setting_then_the_installed_then_the_newest(haoline, zoo, monkeypatch):
    def scenario(*flags):
        return json.loads(haoline("inspect", zoo("unet"), "--json", *flags)[1])["scenario"]

    def target(*flags):
        return scenario("--runtime", "tensorrt", *flags)["tensorrt"]

    monkeypatch.setattr(tensorrt, "installed_version", lambda: None)
    assert target() == "11.1"
    monkeypatch.setattr(tensorrt, "installed_version", lambda: "10.3.0.26.post1")
    assert target() == "10.3.0"
    Path("haoline.toml").write_text("tensorrt = 10.10")
    assert target() == "10.10"
    assert target("--tensorrt", "10") == "10.16"
    assert scenario()["runtime"] == "onnxruntime"
