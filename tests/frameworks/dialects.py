"""Write a network once, and let torch, TensorFlow and Keras each export it in their own ops.

A network is a function of a dialect and its input. Images have their channels where the framework likes them.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import torch
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from haoline_analysis import load


def _values(*shape):
    return np.random.default_rng(0).uniform(0.5, 1, shape).astype(np.float32)


class _Weighted:
    """A framework may run a network several times, and must get the same weights each time."""

    def run(self, network, x):
        self.used = 0
        return network(self, x)

    def weight(self, *shape):
        name = f"w{self.used}"
        self.used += 1
        if not hasattr(self, name):
            setattr(self, name, self.variable(_values(*shape) + self.used))
        return getattr(self, name)


class Torch(torch.nn.Module, _Weighted):
    exp = staticmethod(torch.exp)
    erf = staticmethod(torch.erf)
    relu = staticmethod(torch.relu)
    relu6 = staticmethod(torch.nn.functional.relu6)
    sigmoid = staticmethod(torch.sigmoid)
    square = staticmethod(torch.square)
    rsqrt = staticmethod(torch.rsqrt)
    clip = staticmethod(torch.clamp)
    at_least = staticmethod(torch.clamp_min)
    at_most = staticmethod(torch.clamp_max)
    where = staticmethod(torch.where)
    nonzero = staticmethod(torch.nonzero)
    reshape = staticmethod(torch.reshape)
    transpose = staticmethod(torch.permute)
    matmul = staticmethod(torch.matmul)
    constant = staticmethod(torch.tensor)

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.run(self.network, x)

    def variable(self, values):
        return torch.nn.Parameter(torch.from_numpy(values))

    def dense(self, x, width):
        return torch.nn.functional.linear(x, self.weight(width, x.shape[-1]), self.weight(width))

    def conv(self, x, width):
        return torch.nn.functional.conv2d(x, self.weight(width, x.shape[1], 3, 3), self.weight(width), padding=1)

    def batch_norm(self, x):
        return torch.nn.functional.batch_norm(x, *(self.weight(x.shape[1]).requires_grad_(False) for _ in range(4)))

    def softmax(self, x):
        return x.softmax(-1)

    def sum(self, x):
        return x.sum(-1, keepdim=True)

    def mean(self, x):
        return x.mean(-1, keepdim=True)

    def max(self, x):
        return x.amax(-1, keepdim=True)

    def cast(self, x, dtype):
        return x.to(getattr(torch, dtype))

    def fill_where(self, x, condition, value):
        return x.masked_fill(condition, value)

    def cond(self, condition, if_true, if_false, x):
        return torch.cond(condition, if_true, if_false, (x,))


class TensorFlow(tf.Module, _Weighted):
    exp = staticmethod(tf.exp)
    erf = staticmethod(tf.math.erf)
    relu = staticmethod(tf.nn.relu)
    relu6 = staticmethod(tf.nn.relu6)
    sigmoid = staticmethod(tf.sigmoid)
    square = staticmethod(tf.square)
    rsqrt = staticmethod(tf.math.rsqrt)
    clip = staticmethod(tf.clip_by_value)
    at_least = staticmethod(tf.maximum)
    at_most = staticmethod(tf.minimum)
    where = staticmethod(tf.where)
    nonzero = staticmethod(tf.where)
    reshape = staticmethod(tf.reshape)
    transpose = staticmethod(tf.transpose)
    matmul = staticmethod(tf.matmul)
    constant = staticmethod(tf.constant)
    softmax = staticmethod(tf.nn.softmax)
    cast = staticmethod(tf.cast)
    variable = staticmethod(tf.Variable)

    def dense(self, x, width):
        return tf.nn.bias_add(x @ self.weight(x.shape[-1], width), self.weight(width))

    def conv(self, x, width):
        return tf.nn.bias_add(tf.nn.conv2d(x, self.weight(3, 3, x.shape[-1], width), 1, "SAME"), self.weight(width))

    def batch_norm(self, x):
        statistics = [self.weight(x.shape[-1]) for _ in range(4)]
        return tf.compat.v1.nn.fused_batch_norm(x, *statistics, is_training=False)[0]

    def sum(self, x):
        return tf.reduce_sum(x, -1, keepdims=True)

    def mean(self, x):
        return tf.reduce_mean(x, -1, keepdims=True)

    def max(self, x):
        return tf.reduce_max(x, -1, keepdims=True)

    def fill_where(self, x, condition, value):
        return tf.where(condition, value, x)

    def cond(self, condition, if_true, if_false, x):
        return tf.cond(condition, lambda: if_true(x), lambda: if_false(x))


class Keras:
    exp = staticmethod(keras.ops.exp)
    erf = staticmethod(keras.ops.erf)
    relu = staticmethod(keras.ops.relu)
    relu6 = staticmethod(keras.ops.relu6)
    sigmoid = staticmethod(keras.ops.sigmoid)
    square = staticmethod(keras.ops.square)
    rsqrt = staticmethod(keras.ops.rsqrt)
    clip = staticmethod(keras.ops.clip)
    at_least = staticmethod(keras.ops.maximum)
    at_most = staticmethod(keras.ops.minimum)
    where = staticmethod(keras.ops.where)
    reshape = staticmethod(keras.ops.reshape)
    transpose = staticmethod(keras.ops.transpose)
    matmul = staticmethod(keras.ops.matmul)
    softmax = staticmethod(keras.ops.softmax)
    cast = staticmethod(keras.ops.cast)
    constant = staticmethod(keras.ops.convert_to_tensor)

    def dense(self, x, width):
        return keras.layers.Dense(width, bias_initializer="ones")(x)

    def conv(self, x, width):
        return keras.layers.Conv2D(width, 3, padding="same")(x)

    def batch_norm(self, x):
        return keras.layers.BatchNormalization()(x)

    def sum(self, x):
        return keras.ops.sum(x, -1, keepdims=True)

    def mean(self, x):
        return keras.ops.mean(x, -1, keepdims=True)

    def max(self, x):
        return keras.ops.max(x, -1, keepdims=True)

    def fill_where(self, x, condition, value):
        return keras.ops.where(condition, value, x)


def _example(shape):
    """None in a shape is an open size."""
    return [8 if size is None else size for size in shape]


def _torch_module(network, shape):
    """The module, an input for it, and that input's open axes."""
    if len(shape) == 4:
        shape = (shape[0], shape[3], shape[1], shape[2])
    module = Torch(network).eval()
    x = torch.ones(_example(shape))
    module(x)
    return module, x, [axis for axis, size in enumerate(shape) if size is None]


def as_onnx(network, shape):
    module, x, open_axes = _torch_module(network, shape)
    names = {axis: ("batch", "channels", "height", "width")[axis] for axis in open_axes}
    torch.onnx.export(
        module, (x,), "a.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": names}, do_constant_folding=False
    )
    return load("a.onnx")


def as_pt2(network, shape):
    module, x, open_axes = _torch_module(network, shape)
    dynamic = dict.fromkeys(open_axes, torch.export.Dim.AUTO)
    torch.export.save(torch.export.export(module, (x,), dynamic_shapes=(dynamic,)), "a.pt2")
    return load("a.pt2")


def as_trace(network, shape):
    module, x, _ = _torch_module(network, shape)
    return load(module, example_inputs=x)


def _tensorflow_function(network, shape):
    module = TensorFlow()
    module.run(network, tf.ones(_example(shape)))
    function = tf.function(lambda x: module.run(network, x), autograph=False)
    return module, function.get_concrete_function(tf.TensorSpec(shape, name="x"))


def as_saved_model(network, shape):
    module, function = _tensorflow_function(network, shape)
    tf.saved_model.save(module, "saved", signatures=function)
    return load("saved")


def as_frozen(network, shape):
    _module, function = _tensorflow_function(network, shape)
    Path("a.pb").write_bytes(convert_variables_to_constants_v2(function).graph.as_graph_def().SerializeToString())
    return load("a.pb")


def as_tflite(network, shape):
    module, function = _tensorflow_function(network, shape)
    Path("a.tflite").write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function], module).convert())
    return load("a.tflite")


def _keras_model(network, shape):
    x = keras.Input(batch_shape=shape, name="x")
    return keras.Model(x, network(Keras(), x))


def as_keras(network, shape):
    _keras_model(network, shape).save("a.keras")
    return load("a.keras")


def as_keras_export(network, shape):
    _keras_model(network, shape).export("exported", verbose=False)
    return load("exported")


EXPORTS = {
    "onnx": as_onnx,
    "pt2": as_pt2,
    "trace": as_trace,
    "saved_model": as_saved_model,
    "frozen": as_frozen,
    "tflite": as_tflite,
    "keras": as_keras,
    "keras_export": as_keras_export,
}
