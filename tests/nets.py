"""Build small ONNX models."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from haoline_analysis import Scenario, analyze, load

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
CONTRIB = "com.microsoft"


class Net:
    """`net.Relu(x)` adds a nameless node and returns its output."""

    def __init__(self, opset=18, prefix="t"):
        self.opset, self.prefix, self.made = opset, prefix, 0
        self.nodes, self.inputs, self.initializers, self.functions = [], [], [], []

    def fresh(self):
        self.made += 1
        return f"{self.prefix}{self.made}"

    def input(self, shape, name=None, code=FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name or self.fresh(), code, shape))
        return self.inputs[-1].name

    def const(self, value, dtype=None, name=None):
        array = np.asarray(value, dtype or (np.float32 if np.asarray(value).dtype.kind == "f" else None))
        self.initializers.append(numpy_helper.from_array(array, name or self.fresh()))
        return self.initializers[-1].name

    def weight(self, *shape, dtype=np.float32, name=None):
        return self.const(np.ones(shape), dtype, name)

    def absent(self, *shape, code=FLOAT):
        """A weight in a side file that does not exist."""
        tensor = TensorProto(name=self.fresh(), data_type=code, dims=shape, data_location=TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value="absent.bin")
        self.initializers.append(tensor)
        return tensor.name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, name=None, domain=None, **attributes):
            names = [self.fresh() for _ in range(outputs)]
            self.nodes.append(helper.make_node(op, inputs, names, name, domain=domain, **attributes))
            return names[0] if outputs == 1 else names

        if not op[0].isupper():
            raise AttributeError(op)
        return add

    def graph(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs or self.nodes[-1].output[:1]]
        return helper.make_graph(self.nodes, self.prefix, self.inputs, results, self.initializers)

    def model(self, *outputs):
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in sorted(domains))]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, functions=self.functions, ir_version=10)

    def save(self, *outputs, path="net.onnx"):
        onnx.save(self.model(*outputs), path)
        return Path(path)

    def report(self, *outputs, **scenario):
        return analyze(load(self.save(*outputs)), Scenario(**scenario))

    def linear(self, x, inputs, outputs):
        return self.Add(self.MatMul(x, self.weight(inputs, outputs)), self.weight(outputs))

    def conv_bn(self, x, inputs, outputs):
        y = self.Conv(x, self.weight(outputs, inputs, 3, 3), pads=[1] * 4)
        return self.BatchNormalization(y, *(self.weight(outputs) for _ in range(4)))

    def layer_norm(self, x, width, centred=True):
        last = self.const([-1])
        x = self.Sub(x, self.ReduceMean(x, last)) if centred else x
        root = self.Sqrt(self.Add(self.ReduceMean(self.Pow(x, self.const(2.0)), last), self.const(1e-5)))
        return self.Mul(self.Div(x, root), self.weight(width))

    def gelu(self, x):
        gate = self.Add(self.Erf(self.Div(x, self.const(1.414))), self.const(1.0))
        return self.Mul(self.Mul(x, gate), self.const(0.5))

    def attention(self, x, width, heads):
        def split(order):
            parts = self.Reshape(self.linear(x, width, width), self.const([0, 0, heads, -1]))
            return self.Transpose(parts, perm=order)

        scores = self.Div(self.MatMul(split([0, 2, 1, 3]), split([0, 2, 3, 1])), self.const(8.0))
        mixed = self.Transpose(self.MatMul(self.Softmax(scores), split([0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return self.linear(self.Reshape(mixed, self.const([0, 0, -1])), width, width)

    def transformer_layer(self, x, width, heads, pre_norm=True):
        def feed(y):
            return self.linear(self.gelu(self.linear(y, width, 4 * width)), 4 * width, width)

        for branch in (lambda y: self.attention(y, width, heads), feed):
            x = (
                self.Add(x, branch(self.layer_norm(x, width)))
                if pre_norm
                else self.layer_norm(self.Add(x, branch(x)), width)
            )
        return x


def blocks_of(report):
    """Every block of the JSON tree."""
    pending = list(report.to_dict()["blocks"])
    for block in pending:
        pending += block["children"]
    return pending


def output_shapes(report):
    return [report.type_of(port.tensor).shape for port in report.model.graph.outputs]
