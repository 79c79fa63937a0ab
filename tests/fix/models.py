"""Small models with seeded weights, and ONNX Runtime as the judge of what they compute."""

import numpy as np
import onnx
import onnxruntime

from tests.nets import Net


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def run(path, **feeds):
    return onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"]).run(None, feeds)


def snr(want, got):
    assert want.shape == got.shape
    return 10 * np.log10(np.square(want, dtype=float).sum() / max(np.square(want - got, dtype=float).sum(), 1e-30))


def ops(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def classifier(batch=1, baked=None, opset=18, path="net.onnx"):
    """Two convolutions with BatchNorm, a Reshape to a constant, and a dense layer."""
    net = Net(opset)
    x = net.input([batch, 3, 8, 8], "x")
    for n, inputs in enumerate((3, 16)):
        x = net.Conv(x, net.const(noise(16, inputs, 3, 3, seed=n) / 5), pads=[1] * 4, name=f"/stage{n}/conv/Conv")
        statistics = [net.const(np.abs(noise(16, seed=seed)) + 0.5) for seed in range(4)]
        x = net.Relu(net.BatchNormalization(x, *statistics, name=f"/stage{n}/bn/Norm"), name=f"/stage{n}/act/Relu")
    flat = net.Reshape(x, net.const([baked or (-1 if batch == "n" else batch), 1024]))
    return net.save(net.MatMul(flat, net.const(noise(1024, 10, seed=5) / 30), name="/head/MatMul"), path=path)
