"""Small files written by Keras, TensorFlow and its converter, against counts made by hand from their layers."""

import struct
from pathlib import Path

import pytest
import tflite

from haoline_analysis import Scenario, analyze, load

FILES = Path(__file__).parent / "tensorflow_files"


@pytest.mark.parametrize(
    ("name", "macs", "parameters"),
    [
        ("tflite_open_batch_dense.tflite", 38_400, 808),
        ("tflite_open_batch_decoder.tflite", 191_232, None),
        ("keras_quantized.keras", 32 * 32 + 32 * 4, 33 * 32 + 33 * 4),
        ("keras_time_distributed.keras", 54_544, 242),
        ("keras_conv_lstm.keras", 725_760, 2912),
        ("keras_builtin.keras", 336, 56),
        ("keras_ops.keras", 10 * 48 + 24, 83),
        ("keras_preprocessing.keras", 21_600, 224),
    ],
)
@pytest.mark.parametrize("batch", [1, 3])
def test_the_work_follows_an_open_batch(name, macs, parameters, batch):
    totals = analyze(load(FILES / name), Scenario(batch_size=batch)).totals
    assert (totals.macs, totals.complete) == (batch * macs, True)
    assert parameters in (None, totals.parameters)


@pytest.mark.parametrize(
    ("name", "macs"),
    [
        ("tflite_rnn_while.tflite", 7 * 32 * (6 + 8) + 24),
        ("frozen_rnn.pb", 7 * 32 * (6 + 8) + 24),
        ("frozen_depth_to_space.pb", 165_888),
        ("tflite_streaming_state.tflite", 144),
    ],
)
def test_loops_shuffles_and_variables_are_costed(name, macs):
    report = analyze(load(FILES / name))
    assert (report.totals.macs, report.totals.complete) == (macs, True)
    assert "dead-nodes" not in [finding.id for finding in report.risks]


def test_the_zeros_that_a_loop_starts_from_are_no_parameters():
    assert analyze(load(FILES / "tflite_rnn_while.tflite")).totals.parameters == 32 * (6 + 8 + 1) + 27


def test_every_signature_has_weights_and_one_has_work():
    report = analyze(load(FILES / "tflite_two_signatures.tflite"))
    assert report.totals.parameters == 368
    assert 0 < report.totals.macs < 368
    assert "dead-nodes" not in [finding.id for finding in report.risks]


def test_an_open_height_and_width_follow_the_input():
    totals = analyze(load(FILES / "tflite_open_size.tflite"), Scenario(resolution=(32, 32))).totals
    assert (totals.macs, totals.parameters, totals.complete) == (442_368, 443, True)


@pytest.mark.parametrize(("code", "dtype"), [(19, "int2"), (20, "uint4"), (21, "fp8"), (22, "fp8"), (99, None)])
def test_weights_of_every_width_are_parameters(code, dtype):
    data = bytearray((FILES / "tflite_rnn_while.tflite").read_bytes())
    before = analyze(load(FILES / "tflite_rnn_while.tflite")).totals.parameters
    # A field at its default is not stored, so the type is changed on a tensor of shape constants.
    graph = tflite.Model.GetRootAs(data).Subgraphs(0)
    tensors = [graph.Tensors(n) for n in range(graph.TensorsLength())]
    typed = next(tensor for tensor in tensors if tensor.Type() and tensor.ShapeLength() == 1 and tensor.Shape(0) == 3)
    struct.pack_into("b", data, typed._tab.Pos + typed._tab.Offset(6), code)
    Path("typed.tflite").write_bytes(data)
    model = load("typed.tflite")
    assert dtype in [weight.dtype for weight in model.graph.weights.values()]
    assert analyze(model).totals.parameters == before + typed.Shape(0)


def test_a_loop_with_its_batch_baked_in_is_not_rebuilt_with_confidence():
    report = analyze(load(FILES / "tflite_rnn_while.tflite"), Scenario(batch_size=3, rebuild=True))
    assert not report.totals.complete
