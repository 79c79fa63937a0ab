"""The kernels that we expect of ONNX Runtime, against the graphs that it really optimizes."""

import platform
from collections import Counter

import onnx
import pytest

from haoline_analysis import Scenario, analyze, load
from haoline_analysis.graph import Kind
from haoline_analysis.hardware.kernels import Family
from scripts.latency.graphs import model_named, with_weights
from tests.nets import Net

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="its fusions differ by processor")

CPU = "i9-10940x"
LEVELS = onnxruntime.GraphOptimizationLevel
# Changes of layout, which it adds where it likes, and ops that only rename memory.
NO_WORK = {"ReorderInput", "ReorderOutput", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"}


def optimized(proto, level=LEVELS.ORT_ENABLE_ALL, without=()):
    """Count the ops that touch the data in the graph that ONNX Runtime would run."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.optimized_model_filepath = "optimized.onnx"
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(proto.SerializeToString(), options, disabled_optimizers=list(without))
    graph = onnx.load("optimized.onnx").graph
    data = {port.name for port in graph.input}
    ops = Counter()
    for node in graph.node:
        if node.op_type != "Shape" and data.intersection(node.input):
            data.update(node.output)
            ops[node.op_type] += node.op_type not in NO_WORK
    return +ops


def kernels(model, hardware):
    """Count ours. Adding a bias is a second launch inside one of its nodes."""
    leads = set(analyze(model, Scenario(hardware=hardware)).estimate.work.kernels.lead.tolist())
    return len(leads.intersection(model.walker.data))


def conv(net, x):
    return net.Conv(x, net.weight(16, 16, 3, 3), pads=[1] * 4)


def silu(net, x):
    return net.Mul(x, net.Sigmoid(x))


def hardswish(net, x):
    return net.Mul(x, net.HardSigmoid(x, alpha=1 / 6, beta=0.5))


def gelu(net, x):
    gate = net.Add(net.Erf(net.Div(x, net.const(2**0.5))), net.const(1.0))
    return net.Mul(net.Mul(x, gate), net.const(0.5))


def read_twice(net, x):
    y = conv(net, x)
    return net.Sub(net.Relu(y), y)


IMAGE = ["batch", 16, 8, 8]
TOKENS = ["batch", 5, 16]
PATTERNS = {
    "batch norm": (IMAGE, lambda n, x: n.conv_bn(x, 16, 16)),
    "batch norm, relu": (IMAGE, lambda n, x: n.Relu(n.conv_bn(x, 16, 16))),
    "scale and shift": (IMAGE, lambda n, x: n.Add(n.Mul(conv(n, x), n.weight(16, 1, 1)), n.weight(16, 1, 1))),
    "residual": (IMAGE, lambda n, x: n.Relu(n.Add(conv(n, y := conv(n, x)), y))),
    "sum after relu": (IMAGE, lambda n, x: n.Add(n.Relu(conv(n, y := conv(n, x))), y)),
    "two activations": (IMAGE, lambda n, x: n.Tanh(n.Relu(conv(n, x)))),
    "read twice": (IMAGE, read_twice),
    "silu": (IMAGE, lambda n, x: silu(n, conv(n, x))),
    "hardswish": (IMAGE, lambda n, x: hardswish(n, conv(n, x))),
    "prelu": (IMAGE, lambda n, x: n.PRelu(conv(n, x), n.weight(16, 1, 1))),
    "pointwise chain": (IMAGE, lambda n, x: n.Exp(n.Neg(n.Abs(x)))),
    "copies": (IMAGE, lambda n, x: n.Concat(*n.Split(n.Transpose(x), axis=1, num_outputs=2, outputs=2), axis=2)),
    "gemm": (["batch", 16], lambda n, x: n.Relu(n.linear(x, 16, 16))),
    "linear on tokens": (TOKENS, lambda n, x: n.linear(x, 16, 32)),
    "linear at fixed sizes": ([1, 5, 16], lambda n, x: n.linear(x, 16, 32)),
    "bias and gelu": (TOKENS, lambda n, x: gelu(n, n.linear(x, 16, 32))),
    "layer norm": (TOKENS, lambda n, x: n.Add(n.layer_norm(x, 16), n.weight(16))),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_has_as_many_kernels_as_the_optimized_graph_has_nodes(name):
    shape, build = PATTERNS[name]
    net = Net()
    net.Neg(build(net, net.input(shape)))  # some of its passes leave a graph's last node alone
    model = load(net.save())
    assert kernels(model, CPU) == optimized(net.model()).total()
    # With the passes left out that its source applies to the CPU provider and not to CUDA's.
    on_cuda = optimized(net.model(), LEVELS.ORT_ENABLE_EXTENDED, ["ConvActivationFusion", "GemmActivationFusion"])
    assert kernels(model, "t4") == on_cuda.total()


@pytest.mark.parametrize(
    "name",
    ["resnet18", "mobilenetv2_100", "mobilenetv3_small_100", "efficientnet_b0", "yolov8n", "vit_tiny_patch16_224"],
)
def test_a_real_model_has_nearly_the_kernels_of_its_optimized_graph(name):
    # It also moves transposes about, which adds twelve to the ViT.
    assert kernels(model_named(name), CPU) == pytest.approx(optimized(with_weights(name)).total(), rel=0.05)


def test_attention_is_not_fused(loaded):
    report = analyze(loaded("bert_base"))
    found = report.estimate.work.kernels
    assert Family.ATTENTION not in found.family
    assert [report.model.graph.nodes[lead].kind for lead in found.lead].count(Kind.SOFTMAX) == 12
