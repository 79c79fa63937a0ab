"""Keras' built-in layers, ops and quantization, and TFLite's control flow, against their own runtimes."""

import math
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from haoline_analysis import Scenario, analyze, load
from tests.frameworks.test_tensorflow import freeze
from tests.nets import output_shapes

pytestmark = pytest.mark.filterwarnings("ignore")


def saved(inputs, outputs, path="a.keras"):
    model = keras.Model(inputs, outputs)
    model.save(path)
    return model, analyze(load(path), Scenario(batch_size=2))


def shapes(model):
    return [(2, *output.shape[1:]) for output in model.outputs]


@pytest.mark.parametrize("path", ["a.keras", "a.h5"])
def test_built_in_layers(path):
    x = keras.Input((6, 8))
    clip = keras.Input((3, 5, 5, 2))
    outputs_and_macs = [
        (layers.RNN([layers.GRUCell(4), layers.LSTMCell(3)])(x), 6 * (12 * 12 + 12 * 7)),
        (layers.LSTM(4, return_state=True)(x)[2], 6 * 16 * 12),
        (layers.GroupQueryAttention(4, 4, 2)(x, x), 6 * 8 * (16 + 8 + 8 + 16) + 2 * 36 * 16),
        (layers.Attention()([x, x]), 2 * 36 * 8),
        (layers.AdditiveAttention()([x, x]), 36 * 8),
        (layers.Dot(2)([x, x]), 36 * 8),
        (layers.Multiply()([x, layers.GlobalAveragePooling1D()(x)]), 0),
        (layers.SpectralNormalization(layers.Dense(3))(x), 6 * 24),
        (layers.Bidirectional(layers.ConvLSTM2D(2, 3, padding="same"))(clip), 2 * 75 * 9 * 4 * 8),
        (layers.TimeDistributed(keras.Sequential([layers.Conv2D(4, 3), layers.Flatten()]))(clip), 27 * 72),
        (layers.TimeDistributed(layers.CenterCrop(2, 3))(clip), 0),
    ]
    outputs, macs = zip(*outputs_and_macs, strict=True)
    model, report = saved([x, clip], list(outputs), path)
    assert output_shapes(report) == shapes(model)
    assert (report.totals.macs, report.totals.complete) == (2 * sum(macs), True)
    assert report.totals.parameters == model.count_params()


def test_ops_between_layers():
    x = keras.Input((6, 8))
    image = ops.expand_dims(x, -1)
    outputs = [
        ops.concatenate([x, x[:, 1:5:2]], 1),
        x[..., None, 0],
        ops.split(x, 2, -1)[1],
        ops.stack([x, x], 2),
        ops.einsum("bij,bkj->bik", x, x),
        ops.pad(x, ((0, 0), (1, 2), (0, 0))),
        ops.tile(ops.repeat(x, 2, 1), (1, 1, 3)),
        ops.argmax(ops.swapaxes(x, 1, 2), -1),
        ops.max_pool(ops.image.resize(image, (12, 12)), 2),
        ops.std(x, (1, 2), keepdims=True),
    ]
    model, report = saved(x, outputs)
    assert output_shapes(report) == shapes(model)
    assert (report.totals.macs, report.totals.complete) == (2 * 36 * 8, True)


@pytest.mark.parametrize(
    "step", [lambda x: ops.sort(x), lambda x: ops.average(x, 1), layers.Activation(lambda x: x @ tf.ones((8, 8)))]
)
def test_what_is_not_recognised_is_unknown(step):
    x = keras.Input((6, 8))
    assert not saved(x, step(x))[1].totals.complete


@pytest.mark.parametrize("mode", ["int8", "int4", "float8"])
def test_a_quantized_model_has_the_parameters_and_work_that_it_had_before(mode):
    ids = keras.Input((5,), dtype="int32")
    x = layers.Embedding(11, 6)(ids)
    x = layers.Dense(7, use_bias=False)(layers.MultiHeadAttention(2, 3)(x, x))
    model, before = saved(ids, layers.Dense(3)(layers.EinsumDense("abc,cd->abd", (None, 9), bias_axes="d")(x)))
    count = model.count_params()
    model.quantize(mode)
    model.save("quantized.keras")
    after = analyze(load("quantized.keras"), Scenario(batch_size=2))
    assert (after.totals.parameters, after.totals.macs, after.totals.complete) == (count, before.totals.macs, True)


def test_a_grouped_convolution_has_its_groups():
    kernel = np.ones((3, 3, 2, 8), np.float32)
    path = freeze(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), tf.TensorSpec((None, 5, 5, 8)))
    assert [node.facts.groups for node in load(path).graph.nodes] == [4]


def converted(function, *specs, samples=None):
    converter = tf.lite.TFLiteConverter.from_concrete_functions([tf.function(function).get_concrete_function(*specs)])
    if samples:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: [[samples()]]
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    Path("a.tflite").write_bytes(converter.convert())
    return "a.tflite"


MATRIX = np.random.default_rng(0).random((4, 4), np.float32)


@pytest.mark.parametrize("write", [converted, freeze])
def test_a_loop_is_counted_in_full_unless_the_data_ends_it(write):
    def repeated(goes_on):
        return lambda x: tf.while_loop(goes_on, lambda i, y: (i + 2, tf.tanh(y @ MATRIX)), (1, x))[1]

    counted = analyze(load(write(repeated(lambda i, y: i < 10), tf.TensorSpec((3, 4))))).totals
    open_ended = analyze(load(write(repeated(lambda i, y: (i < 10) & (y[0, 0] > 0)), tf.TensorSpec((3, 4))))).totals
    assert (counted.macs, counted.complete) == (5 * 48, True)
    assert (open_ended.macs, open_ended.complete) == (48, False)


def test_a_recurrent_layer_that_returns_its_sequence():
    model = keras.Sequential([keras.Input((7, 6), 1), layers.GRU(5, return_sequences=True), layers.Dense(3)])
    Path("a.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    report = analyze(load("a.tflite"))
    assert (report.totals.macs, output_shapes(report)) == (7 * (15 * 11 + 15), [(1, 7, 3)])
    assert not any(math.isnan(tensor.elements) for tensor in report.costs.types)


def test_sixteen_bit_activations_stay_off_the_edge_tpu():
    path = converted(lambda x: x @ MATRIX, tf.TensorSpec((1, 4)), samples=lambda: MATRIX[:1])
    verdicts = {node.op: node.attributes["Edge TPU"] for node in load(path).graph.nodes}
    assert "not 8 bits" in verdicts["FULLY_CONNECTED"]


def test_a_fixed_file_is_rebuilt_as_the_converter_would_write_it():
    def write(batch, side):
        x = keras.Input((side, side, 3), batch)
        low = layers.Conv2D(4, 3, 2, "same")(x)
        y = layers.Concatenate()([layers.Conv2DTranspose(2, 2, 2)(low), layers.UpSampling2D()(low)])
        model = keras.Model(x, layers.Dense(5)(layers.Reshape((-1, 3))(y)))
        Path(f"{side}.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
        return load(f"{side}.tflite")

    rebuilt = analyze(write(1, 8), Scenario(batch_size=3, resolution=(12, 12), rebuild=True))
    real = analyze(write(3, 12))
    assert (rebuilt.totals.macs, output_shapes(rebuilt)) == (real.totals.macs, output_shapes(real))


def test_only_the_branch_that_a_constant_chooses_is_costed():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (3, 4))
        off, on = tf.raw_ops.Switch(data=x, pred=tf.compat.v1.placeholder_with_default(False, ()))
        tf.raw_ops.Merge(inputs=[off @ MATRIX, on @ MATRIX @ MATRIX])[0] @ MATRIX
    Path("a.pb").write_bytes(graph.as_graph_def().SerializeToString())
    totals = analyze(load("a.pb")).totals
    assert (totals.macs, totals.complete) == (2 * 48, True)
