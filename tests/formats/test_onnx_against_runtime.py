"""Resolved shapes against the shapes that ONNX Runtime really produces."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto

from tests.nets import CONTRIB, FLOAT, INT64, Net, output_shapes

onnxruntime.set_default_logger_severity(4)


def really(net, outputs, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(net.model(*outputs).SerializeToString(), options, ["CPUExecutionProvider"])
    return [value.shape for value in session.run(None, feeds)]


def size_of(net, x, axis):
    return net.Unsqueeze(net.Gather(net.Shape(x), net.const(axis)), net.const([0]))


def convolve(net, x, shape, draw):
    kernel, out = draw(st.integers(1, 3)), draw(st.integers(1, 4))
    settings = {"strides": [draw(st.integers(1, 2))] * 2}
    if draw(st.booleans()):
        return net.ConvTranspose(x, net.weight(shape[1], out, kernel, kernel), **settings)
    settings |= draw(st.sampled_from([{"auto_pad": "SAME_UPPER"}, {"pads": [kernel] * 4, "dilations": [2, 2]}]))
    return net.Conv(x, net.weight(out, shape[1], kernel, kernel), **settings)


def pool(net, x, shape, draw):
    return net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=draw(st.integers(0, 1)))


def merge_axes(net, x, shape, draw):
    merged = net.Mul(size_of(net, x, 2), size_of(net, x, 3))
    return net.Reshape(x, net.Concat(size_of(net, x, 0), net.const([-1]), merged, net.const([1]), axis=0))


def take_half(net, x, shape, draw):
    axis = draw(st.integers(0, 3))
    end = net.Div(net.Add(size_of(net, x, axis), net.const([1])), net.const([2]))
    return net.Slice(x, net.const([0]), end, net.const([axis]), net.const([draw(st.integers(1, 2))]))


def pad_to_multiple(net, x, shape, draw):
    extra = net.Mod(net.Neg(size_of(net, x, 3)), net.const([draw(st.integers(2, 5))]))
    return net.Pad(x, net.Concat(net.const([0] * 7), extra, axis=0))


def resize(net, x, shape, draw):
    if draw(st.booleans()):
        return net.Resize(x, "", net.const([1.0, 1.0, 1.5, 2.0]))
    grown = net.Cast(net.Floor(net.Mul(net.Cast(net.Shape(x, start=2), to=FLOAT), net.const(1.3))), to=INT64)
    return net.Resize(x, "", "", net.Concat(net.Shape(x, end=2), grown, axis=0))


def add_positions(net, x, shape, draw):
    positions = net.Range(net.const(0), net.Gather(net.Shape(x), net.const(-1)), net.const(1))
    return net.Add(x, net.Expand(net.Cast(positions, to=FLOAT), net.Shape(x)))


def through_a_sequence(net, x, shape, draw):
    parts = net.SplitToSequence(x, net.const(2), axis=draw(st.integers(-4, 3)))
    return net.SequenceAt(parts, net.const(draw(st.sampled_from([0, -1]))))


STEPS = [
    convolve,
    pool,
    merge_axes,
    take_half,
    pad_to_multiple,
    resize,
    add_positions,
    through_a_sequence,
    lambda net, x, shape, draw: net.Transpose(x, perm=draw(st.permutations(range(4)))),
    lambda net, x, shape, draw: net.Concat(x, x, axis=draw(st.integers(-4, 3))),
    lambda net, x, shape, draw: net.ReduceMean(x, net.const([draw(st.integers(0, 3))])),
    lambda net, x, shape, draw: net.MatMul(x, net.weight(shape[-1], draw(st.integers(1, 5)))),
    lambda net, x, shape, draw: net.Einsum(x, x, equation="bhqd,bhkd->bhqk"),
    lambda net, x, shape, draw: net.Tile(x, net.Min(net.Shape(x), net.const([2, 1, 1, 2]))),
]


@settings(max_examples=150)
@given(st.data())
def test_generated_graphs(data):
    shape = first = data.draw(st.tuples(*[st.integers(1, 6)] * 4))
    net, outputs, feeds = Net(opset=22), [], {"x": np.ones(shape, np.float32)}
    x = net.input(["a", "b", "c", "d"], "x")
    for step in data.draw(st.lists(st.sampled_from(STEPS), min_size=2, max_size=6)):
        outputs.append(x := step(net, x, shape, data.draw))
        shape = really(net, [x], feeds)[0]
    report = net.report(*outputs, shapes={"x": first})
    assert output_shapes(report) == really(net, outputs, feeds)
    assert report.totals.complete


def test_ceil_mode_drops_a_window_in_the_padding_at_old_opsets_too():
    net = Net(opset=13)
    y = net.MaxPool(net.input([1, 1, 5, 5], "x"), kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    assert output_shapes(net.report()) == really(net, [y], {"x": np.ones((1, 1, 5, 5), np.float32)})


def contrib_cases():
    """Each builds a node on a 2×5×32 input, and gives its outputs and its MACs."""
    rows, both_products = 2 * 5, 2 * 2 * 5 * 32

    def u8(net, x):
        return net.QuantizeLinear(x, net.const(0.1), net.const(0, np.uint8)), net.const(0.1), net.const(0, np.uint8)

    def attention(net, x):
        operands = (x, net.weight(32, 96), net.weight(96), "", net.weight(2, 2, 4, 3, 8))
        return net.Attention(*operands, domain=CONTRIB, num_heads=4, outputs=2), rows * 32 * 96 + both_products * 8

    def cross_attention(net, x):
        memory = net.Concat(x, x, axis=1)
        return [net.MultiHeadAttention(x, memory, memory, domain=CONTRIB, num_heads=4)], both_products * 10

    def cached_attention(net, x):
        past = net.weight(2, 4, 3, 8)
        return net.MultiHeadAttention(
            x, x, x, "", "", "", past, past, domain=CONTRIB, num_heads=4, outputs=3
        ), both_products * 8

    def grouped(net, x):
        packed = net.Concat(x, x, axis=2)
        lengths = net.const([4, 4], np.int32), net.const(5, np.int32)
        settings = {"domain": CONTRIB, "num_heads": 4, "kv_num_heads": 2, "outputs": 3}
        past = net.weight(2, 2, 0, 8)
        return net.GroupQueryAttention(packed, "", "", past, past, *lengths, **settings), both_products * 5

    def four_bits(net, x):
        operands = (x, net.weight(24, 1, 16, dtype=np.uint8), net.weight(24))
        return [net.MatMulNBits(*operands, domain=CONTRIB, K=32, N=24, bits=4, block_size=32)], rows * 32 * 24

    def rotary(net, x):
        operands = (x, net.const([0]), net.weight(16, 4), net.weight(16, 4))
        return [net.RotaryEmbedding(*operands, domain=CONTRIB)], 0

    def skip_norm(net, x):
        outputs = net.SkipLayerNormalization(x, x, net.weight(32), domain=CONTRIB, outputs=4)
        return [outputs[0], outputs[3]], 0

    def quantized_gemm(net, x):
        weights = net.weight(7, 160, dtype=np.uint8), net.const(0.1), net.const(0, np.uint8)
        return [net.QGemm(*u8(net, net.Flatten(x)), *weights, domain=CONTRIB, transB=1)], 2 * 160 * 7

    def quantized_pool(net, x):
        operands = u8(net, x)
        return [net.QLinearGlobalAveragePool(*operands, *operands[1:], domain=CONTRIB, channels_last=1)], 0

    def quantized_concat(net, x):
        operands = u8(net, x)
        return [net.QLinearConcat(*operands[1:], *operands, *operands, domain=CONTRIB, axis=1)], 0

    def fused_matmul(net, x):
        return [net.FusedMatMul(x, x, domain=CONTRIB, transA=1)], 2 * 32 * 32 * 5

    def gelus(net, x):
        biased = net.BiasGelu(net.FastGelu(x, domain=CONTRIB), net.weight(32), domain=CONTRIB)
        return [net.SimplifiedLayerNormalization(net.QuickGelu(biased, domain=CONTRIB), net.weight(32))], 0

    return [value for name, value in locals().items() if callable(value) and name != "u8"]


@pytest.mark.parametrize("build", contrib_cases(), ids=lambda build: build.__name__)
def test_contrib_ops(build):
    net = Net()
    outputs, macs = build(net, net.input([2, 5, 32], "x", TensorProto.FLOAT))
    report = net.report(*outputs)
    assert output_shapes(report) == really(net, outputs, {"x": np.ones((2, 5, 32), np.float32)})
    assert (report.totals.macs, report.totals.complete) == (macs, True)


def test_a_strided_window_that_does_not_fit_is_a_conflict():
    net = Net()
    y = net.Conv(net.input([1, 1, 192], "x"), net.weight(2, 1, 256), strides=[128])
    with pytest.raises(Exception, match="Invalid input shape"):
        really(net, [y], {"x": np.ones((1, 1, 192), np.float32)})
    report = net.report()
    assert report.costs.conflicts
    assert not report.totals.complete
