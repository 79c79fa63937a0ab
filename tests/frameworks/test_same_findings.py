"""One network gets the same findings and the same motifs, whichever framework wrote it and in whichever format."""

import keras
import pytest
import tensorflow as tf
import torch
from torch.ao.quantization.fx import _decomposed  # noqa: F401 (it registers the quantized_decomposed ops)

from haoline_analysis import Scenario, analyze, load
from haoline_analysis.config.settings import Settings
from tests.frameworks.dialects import EXPORTS

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = (1, 16)
TOKENS = (1, 8, 16)
IMAGE = (1, 8, 8, 8)
KERAS = ("keras", "keras_export")
SETTINGS = Settings({"thresholds.dense_parameters": 100_000, "thresholds.notable_time": 0})
# Raised by estimated time, which differs with each format's kernels.
BY_TIME = {"misaligned-channels", "unfolded-batchnorm", "cast-churn", "transpose-churn", "qdq-islands"}


def rms_norm(m, x):
    return x * m.rsqrt(m.mean(m.square(x)) + 1e-6)


def layer_norm(m, x):
    centred = x - m.mean(x)
    return centred * m.rsqrt(m.mean(centred**2) + 1e-6)


def gelu(m, x):
    return x * (m.erf(x / 2**0.5) + 1) * 0.5


def attention(m, x):
    query, key, value = (m.dense(x, 16) for _ in range(3))
    scores = m.matmul(query, m.transpose(key, (0, 2, 1))) * 0.25
    return m.dense(m.matmul(m.softmax(scores), value), 16)


def transformer_layer(m, x):
    x = x + attention(m, rms_norm(m, x))
    return x + m.dense(m.relu(m.dense(rms_norm(m, x), 32)), 16)


def repeated(times, step):
    def network(m, x):
        for _ in range(times):
            x = step(m, x)
        return x

    return network


def through_fp16(m, x):
    return m.sigmoid(m.cast(m.transpose(m.cast(x, "float16"), (1, 0)), "float32"))


def branches(m, x):
    return m.cond(m.sum(x)[0, 0] > 0, m.sigmoid, m.relu, x)


def cases(name, network, expected=(), shape=ROWS, without=()):
    formats = [format for format in EXPORTS if format not in without]
    return [pytest.param(format, network, shape, set(expected), id=f"{name}-{format}") for format in formats]


EXP = ["fp16-exp-pow warning"]
MASK = ["fp16-constant warning"]
MULTIPLIED_MASK = ["fp16-constant high"]
NORM = ["fp16-norm warning"]
FINDINGS = [
    *cases("exp", lambda m, x: m.exp(x), EXP),
    *cases("clamped exp", lambda m, x: m.exp(m.clip(x, -5.0, 5.0))),
    *cases("exp clamped from zero", lambda m, x: m.exp(m.clip(x, 0.0, 5.0))),
    *cases("exp with a ceiling", lambda m, x: m.exp(m.at_most(x, 5.0))),
    *cases("exp with only a floor", lambda m, x: m.exp(m.at_least(x, -5.0)), EXP),
    *cases("exp of relu6", lambda m, x: m.exp(m.relu6(m.dense(x, 16)))),
    *cases("shifted exp", lambda m, x: m.exp(x - m.max(x))),
    *cases("square", lambda m, x: m.square(x), EXP),
    *cases("squared difference", lambda m, x: (x - m.sigmoid(x)) ** 2, EXP),
    *cases("fourth power", lambda m, x: x**4, EXP),
    *cases("root", lambda m, x: x**0.3),
    *cases("multiplied mask", lambda m, x: m.softmax(x + (1.0 - m.sigmoid(x)) * -1e9), MULTIPLIED_MASK),
    *cases("mask in a tensor", lambda m, x: m.sigmoid(x) * m.constant(-1e9), MULTIPLIED_MASK),
    *cases("small mask", lambda m, x: m.softmax(x + (1.0 - m.sigmoid(x)) * -1e4)),
    *cases("filled mask", lambda m, x: m.softmax(m.fill_where(x, x < 0, -1e9)), MASK),
    *cases("chosen mask", lambda m, x: m.softmax(m.where(x > 0, x, -1e9)), MASK),
    *cases("huge bound", lambda m, x: m.at_most(x, 1e9)),
    *cases("rms norm", rms_norm, NORM),
    *cases("layer norm", layer_norm, NORM),
    *cases("long sum", lambda m, x: m.sum(x), ["fp16-reduction warning"], (1, 20_000)),
    *cases("long mean", lambda m, x: m.mean(x), shape=(1, 20_000)),
    *cases("short sum", lambda m, x: m.sum(x)),
    *cases("plain stack", repeated(20, lambda m, x: m.relu(m.dense(x, 16))), ["no-skips info"]),
    *cases("residual stack", repeated(20, lambda m, x: x + m.relu(m.dense(x, 16)))),
    *cases("wide dense", lambda m, x: m.dense(x, 8192), ["oversized-dense warning"]),
    *cases("odd width", lambda m, x: m.dense(m.relu(m.dense(x, 13)), 16), ["misaligned-channels"]),
    *cases("odd head", lambda m, x: m.dense(x, 13)),
    *cases("odd channels", lambda m, x: m.conv(m.relu(m.conv(x, 13)), 16), ["misaligned-channels"], IMAGE),
    # The TFLite converter folds it.
    *cases("conv, norm", lambda m, x: m.batch_norm(m.conv(x, 8)), ["unfolded-batchnorm"], IMAGE, ["tflite"]),
    *cases("conv, relu, norm", lambda m, x: m.batch_norm(m.relu(m.conv(x, 8))), shape=IMAGE),
    *cases("transposes", repeated(8, lambda m, x: m.softmax(m.transpose(x, (0, 2, 1)))), ["transpose-churn"], TOKENS),
    *cases("casts", repeated(4, through_fp16), ["cast-churn"]),
    *cases("long attention", attention, ["quadratic-attention warning"], (1, 64, 16)),
    *cases("short attention", attention, shape=(1, 4, 16)),
    # A trace has fixed sizes and follows one branch.
    *cases("open image", lambda m, x: m.conv(x, 8), [], (1, None, None, 8), ["trace"]),
    *cases("baked batch", lambda m, x: m.reshape(x, (1, -1)), ["baked-batch high"], (None, 4, 4), ["trace"]),
    *cases("open batch", lambda m, x: m.reshape(x, (-1, 16)), shape=(None, 4, 4)),
    # This ONNX exporter cannot write torch.cond, and a Keras graph holds neither op.
    *cases("branches", branches, ["control-flow warning"], without=["onnx", "trace", *KERAS]),
    *cases("nonzero", lambda m, x: m.nonzero(x > 0), ["data-dependent-shapes warning"], without=["trace", *KERAS]),
]


def findings(model, precision="fp16"):
    scenario = Scenario(hardware="t4", precision=precision, runtime="eager")
    found = analyze(model, scenario, settings=SETTINGS).risks
    return {f.id if f.id in BY_TIME else f"{f.id} {f.severity}" for f in found}


@pytest.mark.parametrize(("format", "network", "shape", "expected"), FINDINGS)
def test_findings(format, network, shape, expected):
    found = findings(EXPORTS[format](network, shape))
    if expected & {"control-flow warning", "data-dependent-shapes warning"}:
        found.discard("uncosted-ops warning")  # how much of these can be costed depends on the format
    assert found == expected


@pytest.mark.parametrize("format", EXPORTS)
def test_float64(format):
    model = EXPORTS[format](lambda m, x: m.cast(x, "float64"), ROWS)
    assert findings(model, precision=None) == {"float64 warning"}


def in_int8(format, x):
    """Each exporter takes its own form of quantize and dequantize."""
    if format == "onnx":
        return torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -128, 127)
    settings = (0.1, 0, -128, 127, torch.int8)
    ops = torch.ops.quantized_decomposed
    return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *settings), *settings)


@pytest.mark.parametrize("format", ["onnx", "pt2"])
@pytest.mark.parametrize("float_layer", [0, 1])
def test_a_float_layer_among_quantized_ones(format, float_layer):
    def network(m, x):
        for layer in range(3):
            weight = m.weight(16, 16)
            x = x @ weight if layer == float_layer else in_int8(format, x) @ in_int8(format, weight)
        return x

    found = findings(EXPORTS[format](network, ROWS), precision=None)
    assert found == ({"qdq-islands"} if float_layer == 1 else set())


MOTIFS = [
    *cases("silu", lambda m, x: x * m.sigmoid(x), ["silu"]),
    # TFLite has no erf, and has one op for hardswish.
    *cases("gelu", gelu, ["gelu"], without=["tflite"]),
    *cases("hardswish", lambda m, x: x * m.relu6(x + 3) / 6, ["hardswish"], without=["tflite"]),
    *cases("layer norm", layer_norm, ["layernorm"]),
    *cases("conv unit", lambda m, x: m.relu(m.batch_norm(m.conv(x, 8))), ["conv-bn-relu"], IMAGE, ["tflite"]),
    *cases(
        "transformer",
        transformer_layer,
        ["rmsnorm", "attention", "feed-forward", "residual", "transformer layer"],
        TOKENS,
    ),
]


@pytest.mark.parametrize(("format", "network", "shape", "expected"), MOTIFS)
def test_motifs(format, network, shape, expected):
    motifs = EXPORTS[format](network, shape).motifs
    attentions = [found.block for found in motifs.attentions]
    found = [*motifs.spelled, *motifs.conv_units, *attentions, *motifs.feed_forwards, *motifs.residuals, *motifs.layers]
    assert {motif.kind for motif in found} == expected


@pytest.mark.parametrize("format", ["saved_model", "frozen", "tflite"])
def test_a_layer_norm_from_tensorflows_moments(format):
    def network(m, x):
        return tf.nn.batch_normalization(x, *tf.nn.moments(x, [-1], keepdims=True), m.weight(16), m.weight(16), 1e-6)

    model = EXPORTS[format](network, TOKENS)
    (norm,) = model.motifs.spelled
    assert (norm.kind, norm.nodes) == ("layernorm", set(model.walker.data))
    assert findings(model) == set(NORM)


@pytest.mark.parametrize("format", ["keras_export", "tflite"])
def test_the_layer_norm_that_keras_exports(format):
    layer = keras.layers.LayerNormalization(gamma_initializer="uniform", beta_initializer="uniform")
    layer.build(TOKENS)
    model = EXPORTS[format](lambda m, x: layer(x), TOKENS)
    (norm,) = model.motifs.spelled
    assert (norm.kind, norm.nodes) == ("layernorm", set(model.walker.data))
    assert findings(model) == set(NORM)


def test_keras_operations_have_the_shapes_that_keras_gives_them():
    x = keras.Input(batch_shape=(2, 3, 4))
    outputs = [
        keras.ops.sum(x, (0, -1)),
        keras.ops.mean(x),
        keras.ops.max(x, 1, keepdims=True),
        keras.ops.transpose(x),
        keras.ops.reshape(x, (-1, 6)),
        keras.ops.matmul(x, keras.ops.transpose(x, (0, 2, 1))),
        keras.ops.mean(x, -1, keepdims=True) * keras.ops.ones(5),
        2**x > 1,
    ]
    for path in ("a.keras", "a.h5"):
        keras.Model(x, outputs).save(path)
        model = load(path)
        found = [model.default_costs.types[port.tensor].shape for port in model.graph.outputs]
        assert found == [output.shape for output in outputs]


def test_an_op_with_no_rule_is_not_called_data_dependent():
    model = EXPORTS["keras"](lambda m, x: keras.ops.sort(x), ROWS)
    assert findings(model) == {"uncosted-ops warning"}
