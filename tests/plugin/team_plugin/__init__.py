import os

import numpy as np

from haoline_analysis import Metric, Runner, Session


def count_convolutions(report):
    if "TEAM_METRIC_FAILS" in os.environ:
        fail()
    return sum(node["op"] == "Conv" for node in report.to_dict()["nodes"])


CONVOLUTIONS = Metric(count_convolutions, title="Convolutions")
REFERENCE = Runner("onnx", "team_plugin:Reference", runs_code=False)
BROKEN = Runner("onnx", "team_plugin:fail", runs_code=False)


class Reference(Session):
    runtime = "ONNX's reference"
    provider = "CPU"

    def __init__(self, path, provider, threads):
        from onnx.reference import ReferenceEvaluator

        self.evaluator = ReferenceEvaluator(str(path))

    def compute(self):
        self.outputs = self.evaluator.run(None, self.inputs)

    def download(self):
        return self.outputs


def numbers(path, shape, dtype):
    return np.loadtxt(path).reshape(shape)


def total(outputs):
    return [f"sums to {row.sum():g}" for row in outputs[0]]


def fail(*arguments):
    raise RuntimeError("on purpose")
