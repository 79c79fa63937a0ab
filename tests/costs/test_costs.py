"""Each expected figure is worked out by hand."""

import pytest

from haoline_analysis import Scenario, analyze
from tests.nets import Net


@pytest.mark.parametrize(
    ("shape", "build", "macs", "other_flops"),
    [
        ([1, 6, 8, 8], lambda n, x: n.Conv(x, n.weight(4, 3, 3, 3), n.weight(4), group=2), 4 * 36 * 27, 4 * 36),
        ([1, 7, 8, 8], lambda n, x: n.Conv(x, n.weight(7, 1, 3, 3), group=7), 7 * 36 * 9, 0),
        ([1, 6, 8, 8], lambda n, x: n.ConvTranspose(x, n.weight(6, 2, 3, 3), strides=[2, 2]), 6 * 64 * 18, 0),
        ([1, 2, 4, 4, 4], lambda n, x: n.Conv(x, n.weight(3, 2, 2, 2, 2)), 3 * 27 * 16, 0),
        ([2, 3, 4, 5], lambda n, x: n.MatMul(x, n.weight(5, 7)), 24 * 7 * 5, 0),
        ([5, 2], lambda n, x: n.Gemm(x, n.weight(7, 5), n.weight(7), transA=1, transB=1), 2 * 7 * 5, 14),
        (
            [9, 2, 5],
            lambda n, x: n.LSTM(x, n.weight(2, 12, 5), n.weight(2, 12, 3), hidden_size=3, direction="bidirectional"),
            18 * (120 + 72),
            3 * 18 * 24,
        ),
        ([2, 3, 4], lambda n, x: n.Einsum(x, x, equation="...qd,...kd->...qk"), 2 * 3 * 3 * 4, 0),
        ([2, 3], lambda n, x: n.Einsum(x, x, equation="ij,ij->ij"), 0, 6),
        ([2, 10], lambda n, x: n.Softmax(n.Relu(x)), 0, 20 + 100),
        ([1, 2, 4, 4], lambda n, x: n.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 0, 8 * 4),
        ([2, 4], lambda n, x: n.Add(x, n.MatMul(n.weight(2, 3), n.weight(3, 4))), 0, 8),
    ],
)
def test_counting(shape, build, macs, other_flops):
    net = Net()
    build(net, net.input(shape))
    totals = net.report().totals
    assert (totals.macs, totals.flops) == (macs, 2 * macs + other_flops)


def test_the_peak_names_its_node_and_live_tensors():
    net = Net()
    x = net.input([1, 10], "x")
    wide = net.MatMul(x, net.weight(10, 100))
    net.Add(x, net.MatMul(net.Relu(wide, name="widest"), net.weight(100, 10)))
    document = net.report().to_dict()
    assert document["totals"]["peak_activation_bytes"] == 4 * (10 + 100 + 100)
    assert document["peak_activation"]["node"] == "widest"
    assert [tensor["bytes"] for tensor in document["peak_activation"]["tensors"]] == [400, 400, 40]


@pytest.mark.parametrize(
    ("precision", "weights", "activations"), [("fp16", 2, 2), ("tf32", 4, 4), ("int8", 1, 1), ("int4", 0.5, 2)]
)
def test_bytes_follow_the_precision(loaded, precision, weights, activations):
    totals = analyze(loaded("resnet50"), Scenario(precision=precision)).totals
    assert totals.weight_bytes == pytest.approx(totals.parameters * weights, rel=0.005)
    assert totals.peak_activation_bytes == 3 * 256 * 56 * 56 * activations
