"""The live path runs against a stand-in for TensorRT; tests/frameworks holds it to the real API's names."""

import json
from pathlib import Path

import pytest

from haoline_analysis import HaolineError, analyze, load
from haoline_analysis.hardware import tensorrt as installed
from scripts.driver import explore
from tests.engines import CONV, LAYERS, layer, port, write_engine, write_json, write_profile
from tests.nets import Net, blocks_of

DETAILED = {
    "Layers": [layer("conv + relu", [port("images", [1, 3, 8, 8])], [port("scores", [1, 16, 8, 8])], **CONV)],
    "Bindings": ["images", "scores"],
}
STAND_IN = """
import enum, json, os, pathlib, types
class ILogger:
    Severity = enum.Enum("Severity", "INTERNAL_ERROR ERROR")
TensorIOMode = types.SimpleNamespace(INPUT=1)
LayerInformationFormat = types.SimpleNamespace(JSON=1)
def init_libnvinfer_plugins(logger, namespace): pass
class Engine:
    num_io_tensors = 1
    get_tensor_name = get_tensor_mode = lambda self, _: 1
    is_shape_inference_io = set_input_shape = lambda self, *_: False
    get_tensor_profile_shape = lambda self, name, profile: [None] * 3
    create_engine_inspector = create_execution_context = lambda self: self
    get_engine_information = lambda self, format: pathlib.Path("inspector.json").read_text()
class Runtime:
    def __init__(self, logger): self.logger = logger
    def deserialize_cuda_engine(self, data):
        assert bytes(data[:4]) == b"ftrt"
        pathlib.Path("host_code").write_text(str(self.engine_host_code_allowed))
        if os.environ["BEHAVIOUR"] == "crash": os.kill(os.getpid(), 9)
        if os.environ["BEHAVIOUR"] == "refuse": return self.logger.log(ILogger.Severity.ERROR, "incompatible device")
        return Engine()
"""


@pytest.fixture
def inspect(haoline):
    def run(*arguments):
        status, out, err = haoline("inspect", *arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


@pytest.fixture
def tensorrt(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/tensorrt.py").write_text(STAND_IN)
    write_json(DETAILED, "inspector.json")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    def behave(behaviour, version="10.15.1.29"):
        monkeypatch.setenv("BEHAVIOUR", behaviour)
        monkeypatch.setattr(installed, "installed_version", lambda: version)

    return behave


@pytest.mark.parametrize("flags", [[], ["--allow-host-code"]])
def test_the_live_inspector_supplies_what_the_bytes_lack(tensorrt, inspect, flags):
    tensorrt("work")
    assert inspect(write_engine(parameters=False), "--live", *flags)["totals"]["macs"] == 64 * 432
    assert Path("host_code").read_text() == str(bool(flags))


@pytest.mark.parametrize(
    ("behaviour", "version", "words"),
    [
        ("crash", "10.15.1", "crashed with signal 9"),
        ("refuse", "10.15.1", "incompatible device"),
        ("work", "8.6.1", "cannot load an engine of 10.15"),
    ],
)
def test_a_live_failure_is_explained_and_the_bytes_stand(tensorrt, inspect, behaviour, version, words):
    tensorrt(behaviour, version)
    document = inspect(write_engine(), "--live")
    assert (document["model"]["nodes"], words in document["assumptions"][-1]) == (2, True)


def test_tensorrt_is_left_alone_without_a_gpu_or_a_request(tensorrt, inspect):
    tensorrt("work")
    assert inspect(write_engine(parameters=False))["totals"]["macs"] is None
    assert not Path("host_code").exists()


def test_json_beside_an_engine_is_picked_up_only_if_it_is_that_engines(inspect):
    write_json(DETAILED, "model.engine.layers.json")
    write_profile([("conv + relu", 0.5)])
    document = inspect(write_engine(parameters=False))
    assert (document["totals"]["macs"], document["measured"]["layer_sum_ms"]) == (64 * 432, 0.5)
    write_profile([(LAYERS[1][0], 0.5), ("of another engine", 1)])
    document = inspect(write_engine(parameters=False, batch=4))
    assert (document["totals"]["macs"], "measured" in document) == (None, False)


def source():
    net = Net()
    x = net.Conv(net.input(["batch", 3, 8, 8], "x"), net.weight(16, 3, 3, 3), pads=[1] * 4, name="/stem/Conv")
    for n in range(2):
        x = net.MatMul(x, net.weight(8, 8, name=f"blocks.{n}.weight"), name=f"/blocks.{n}/MatMul")
        x = net.Softmax(net.Relu(x, name=f"/blocks.{n}/Relu"), name=f"/blocks.{n}/Softmax")
    return net.save()


def test_the_source_gives_myelin_regions_their_cost_and_time_its_tree():
    a, b, c = (port(name, [2, 16, 8, 8]) for name in "abc")
    named = "\x1e".join(f"[ONNX Layer: /blocks.1/{op}]" for op in ("MatMul", "Relu", "Softmax"))
    layers = [
        layer("/stem/Conv", [port("x", [2, 3, 8, 8])], [a], **CONV),
        layer(
            "{ForeignNode[blocks.0.weight + (Unnamed Layer* 3) [Shuffle].../blocks.0/Softmax]}",
            [a],
            [b],
            LayerType="Myelin",
        ),
        layer("{ForeignNode[other]}", [b], [c], LayerType="Myelin", Metadata=named),
    ]
    path = write_json({"Layers": layers, "Bindings": ["x", "c"]})
    profile = write_profile([(entry["Name"], ms) for entry, ms in zip(layers, (1, 2, 4), strict=True)])
    assert not analyze(load(path)).totals.complete
    report = analyze(load(path, source_model=source()), profile=profile)
    assert (report.totals.macs, report.totals.parameters, report.totals.complete) == (
        128 * 432 + 2 * 2048 * 8,
        448 + 128,
        True,
    )
    assert {block["name"]: block["measured_ms"] for block in blocks_of(report)} == {
        "stem": 1,
        "blocks.0": 2,
        "blocks.1": 4,
    }
    with pytest.raises(HaolineError, match="built from"):
        load(write_engine(), source_model="net.onnx")


async def test_profiles_are_shown_and_a_slider_past_them_rebuilds():
    async with explore(write_engine(batch=-3, profile=(2, 4, 6))) as driver:
        assert "2×3×8×8 / 4×3×8×8 /" in driver.text()
        for keys, batch, is_rebuilt in (("b", 6, False), ("b", 8, True), ("B B B", 2, False), ("B", 1, True)):
            await driver.press(keys)
            assert driver.explorer.report.estimate.batch == batch
            assert ("As if built again" in driver.text()) == is_rebuilt
