"""What ONNX Runtime's optimizers really write, and its mixtures of experts."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from haoline_analysis import analyze, load
from tests.nets import CONTRIB, Net, output_shapes

onnxruntime.set_default_logger_severity(4)
Level = onnxruntime.GraphOptimizationLevel


def session_of(model, level=Level.ORT_DISABLE_ALL, saved=""):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = saved
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def checked(path, shape):
    """Analyse a file, and hold every tensor's shape against a real run."""
    model = onnx.load(path)
    del model.graph.value_info[:]  # so that nothing is taken on trust
    onnx.save(model, path)
    report = analyze(load(path))
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    real = session_of(model).run(names, {"x": np.ones(shape, np.float32)})
    ours = {name: report.type_of(tensor).shape for tensor, name in enumerate(report.model.graph.tensors)}
    assert [ours[name] for name in names] == [value.shape for value in real]
    assert report.totals.complete
    return report


def random(net, *shape):
    return net.const(np.random.default_rng(net.made).normal(size=shape))


def vision(net, x, width):
    def conv(x, inputs, outputs, groups=1):
        weight = random(net, outputs, inputs // groups, 3, 3)
        return net.Conv(x, weight, random(net, outputs), pads=[1] * 4, group=groups)

    x = net.Relu(conv(x, width, width))
    x = net.Relu(net.Add(conv(x, width, width, width), x))
    x = net.MaxPool(conv(x, width, 32), kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    x = net.Resize(net.AveragePool(x, kernel_shape=[2, 2]), "", net.const([1.0, 1.0, 2.0, 2.0]), mode="linear")
    x = net.Flatten(net.GlobalAveragePool(net.Sigmoid(conv(x, 32, 32))))
    return net.Relu(net.Gemm(x, random(net, 32, 5), random(net, 5)))


@pytest.mark.parametrize("level", [Level.ORT_ENABLE_EXTENDED, Level.ORT_ENABLE_ALL])
@pytest.mark.parametrize("width", [32, 20])
def test_an_optimized_vision_model(level, width):
    net = Net()
    vision(net, net.input([2, width, 12, 12], "x"), width)
    source = net.report().totals
    session_of(net.model(), level, "optimized.onnx")
    report = checked("optimized.onnx", (2, width, 12, 12))
    assert "FusedGemm" in {node.op for node in report.model.graph.nodes}
    is_padded = any("padding" in note for note in report.assumptions)
    if width == 20 and is_padded:
        assert report.totals.macs > source.macs
    else:
        assert (report.totals.macs, report.totals.parameters) == (source.macs, source.parameters)


def test_an_optimized_transformer():
    net = Net()
    x = net.input([2, 5, 32], "x")
    mixed = net.Add(net.Add(net.MatMul(net.attention(x, 32, 4), random(net, 32, 32)), random(net, 32)), x)
    normed = net.LayerNormalization(mixed, random(net, 32), random(net, 32))
    net.gelu(net.linear(normed, 32, 64))
    source = net.report().totals
    session_of(net.model(), Level.ORT_ENABLE_ALL, "optimized.onnx")
    report = checked("optimized.onnx", (2, 5, 32))
    assert {"FusedMatMul", "SkipLayerNormalization"} <= {node.op for node in report.model.graph.nodes}
    assert report.totals.macs == source.macs


def test_a_quantized_model_optimized_to_channels_last():
    net = Net()

    def rounded(x):
        scale = net.const(0.1), net.const(0, np.uint8)
        return net.DequantizeLinear(net.QuantizeLinear(x, *scale), *scale)

    weight = net.DequantizeLinear(net.weight(8, 4, 3, 3, dtype=np.uint8), net.const(0.1), net.const(0, np.uint8))
    x = rounded(net.Conv(rounded(net.input([1, 4, 10, 10], "x")), weight))
    rounded(net.GlobalAveragePool(rounded(net.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]))))
    session_of(net.model(), Level.ORT_ENABLE_ALL, "optimized.onnx")
    totals = checked("optimized.onnx", (1, 4, 10, 10)).totals
    assert (totals.macs, totals.parameters) == (8 * 8 * 288, 288)


EXPERTS, CHOSEN, HIDDEN, INNER, TOKENS = 4, 2, 32, 64, 6
SWIGLU = {"domain": CONTRIB, "k": CHOSEN, "activation_type": "swiglu", "swiglu_fusion": 1}


@pytest.mark.parametrize("bits", [None, 8, 4])
def test_a_mixture_of_experts(bits):
    net = Net()
    x = net.input([TOKENS, HIDDEN], "x")
    router = net.MatMul(x, net.weight(HIDDEN, EXPERTS))
    shapes = [(EXPERTS, 2 * INNER, HIDDEN), (EXPERTS, HIDDEN, INNER)]
    if bits:
        up, down = ([net.weight(e, n, k * bits // 8, dtype=np.uint8), net.weight(e, n)] for e, n, k in shapes)
        net.QMoE(x, router, *up, "", *down, expert_weight_bits=bits, **SWIGLU)
    else:
        net.MoE(x, router, net.weight(*shapes[0]), "", net.weight(*shapes[1]), **SWIGLU)
    totals = checked(net.save(), (TOKENS, HIDDEN)).totals
    expert = 3 * HIDDEN * INNER
    assert totals.parameters == HIDDEN * EXPERTS + EXPERTS * expert
    assert totals.active_parameters == HIDDEN * EXPERTS + CHOSEN * expert
    assert totals.macs == TOKENS * totals.active_parameters


def test_experts_that_are_not_stored_have_an_unknown_cost():
    net = Net()
    net.MoE(net.input([3, 8]), net.input([3, 4]), net.input([4, 16, 8]), "", net.input([4, 8, 16]), domain=CONTRIB)
    report = net.report()
    assert (report.totals.complete, output_shapes(report)) == (False, [(3, 8)])


def test_one_token_reads_only_its_experts():
    def latency(chosen):
        net = Net()
        x = net.input([1, 4096])
        matrices = net.absent(16, 4096, 4096), "", net.absent(16, 4096, 4096)
        net.MoE(x, net.input([1, 16]), *matrices, domain=CONTRIB, k=chosen)
        return net.report(hardware="t4").estimate.latency_ms

    assert latency(1) < latency(16) / 6
