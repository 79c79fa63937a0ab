"""Sizes that depend on the data are taken at their limits, which real runs reach and never pass."""

import numpy as np
import onnx
import pytest
from onnx import helper

from haoline_analysis import Scenario, analyze, load
from tests.nets import FLOAT, INT64, Net


def suppression(net, limit):
    boxes, scores = net.input([2, 6, 4], "boxes"), net.input([2, 3, 6], "scores")
    return net.NonMaxSuppression(boxes, scores, net.const([limit]), net.const([0.5]))


APART = np.tile(np.arange(6, dtype=np.float32)[None, :, None] * 10 + [0, 0, 1, 1], (2, 1, 1)).astype(np.float32)
DETECTIONS = {"boxes": APART, "scores": np.ones((2, 3, 6), np.float32)}
DISTINCT = {"x": np.arange(1, 13, dtype=np.float32).reshape(3, 4)}
WORST_CASES = {
    "suppression to a limit": (lambda n: suppression(n, 4), DETECTIONS),
    "suppression without one": (lambda n: suppression(n, 2**62), DETECTIONS),
    "nonzero": (lambda n: n.NonZero(n.input([3, 4], "x")), DISTINCT),
    "gather what nonzero found": (lambda n: n.GatherND(x := n.input([3, 4], "x"), n.Transpose(n.NonZero(x))), DISTINCT),
    "unique": (lambda n: n.Unique(n.input([3, 4], "x")), DISTINCT),
    "compress": (
        lambda n: n.Compress(n.input([3, 4], "x"), n.input([3], "keep", onnx.TensorProto.BOOL), axis=0),
        DISTINCT | {"keep": np.ones(3, bool)},
    ),
    "top k": (
        lambda n: n.TopK(n.input([3, 4], "x"), n.Cast(n.ReduceMax(n.input([1], "k")), to=INT64), outputs=2)[0],
        DISTINCT | {"k": np.array([4], np.float32)},
    ),
}


@pytest.mark.parametrize("name", WORST_CASES)
def test_the_limit_is_what_the_worst_data_gives(name):
    onnxruntime = pytest.importorskip("onnxruntime")
    build, feed = WORST_CASES[name]
    net = Net()
    output = build(net)
    report = net.report(output)
    (real,) = onnxruntime.InferenceSession(net.model(output).SerializeToString()).run(None, feed)
    tensor = report.model.graph.outputs[0].tensor
    assert report.costs.at_most.types[tensor].shape == real.shape
    assert np.isnan(report.costs.elements[tensor])  # what is shown stays unknown
    assert (report.estimate.complete, report.estimate.fits) == (True, True)
    assert any("at their largest" in sentence for sentence in report.assumptions)


def test_a_detector_gets_a_gate_and_keeps_its_finding(haoline):
    net = Net()
    path = net.save(suppression(net, 4))
    assert [haoline("inspect", path, "--fail-on", gate)[0] for gate in ("memory>8GB", "latency>0.001ms")] == [0, 1]
    assert "data-dependent-shapes" in [finding.id for finding in analyze(load(path)).risks]


def test_a_limit_that_is_too_large_does_not_prove_that_it_cannot_fit():
    net = Net()
    found = net.Cast(net.NonZero(net.input([200_000])), to=FLOAT)
    estimate = net.report(net.ReduceSum(net.Sub(found, net.Transpose(found))), hardware="t4").estimate
    assert estimate.memory_bytes > 4 * 200_000**2
    assert (estimate.fits, estimate.tight) == (None, True)


def test_a_suppression_plugin_has_the_outputs_that_its_settings_say():
    net = Net()
    sides = net.input(["batch", 8400, 4]), net.input(["batch", 8400, 80])
    outputs = net.EfficientNMS_TRT(*sides, domain="TRT", max_output_boxes=100, outputs=4)
    report = net.report(*outputs, batch_size=2, runtime="tensorrt")
    shapes = [report.costs.at_most.types[port.tensor].shape for port in report.model.graph.outputs]
    assert shapes == [(2, 1), (2, 100, 4), (2, 100), (2, 100)]
    assert (report.estimate.complete, report.estimate.fits, report.totals.complete) == (True, True, False)


def test_another_plugins_declared_outputs_give_a_verdict_but_no_latency():
    net = Net()
    model = net.model(output := net.Mystery(net.Relu(net.input([1, 1000])), domain="acme"))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(output, FLOAT, [1, 10**6]))
    onnx.save(model, "declared.onnx")
    estimate = analyze(load("declared.onnx"), Scenario(hardware="t4")).estimate
    assert (estimate.fits, estimate.complete) == (True, False)
    assert estimate.memory.activations >= 4 * 10**6
    assert net.report().estimate.fits is None  # with nothing declared
