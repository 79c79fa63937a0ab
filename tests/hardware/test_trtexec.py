"""The command to type."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from haoline_analysis import Scenario, analyze, load
from haoline_analysis.base import releases
from haoline_analysis.planning import trtexec
from haoline_analysis.planning.building import build_command
from haoline_analysis.scenario import PRECISIONS
from tests.engines import layer, port, write_engine, write_json, write_profile
from tests.nets import Net

ROOT = Path(__file__).parents[2]
# The first and last release that acts on each flag, read from samples/common/sampleOptions.cpp on every release
# branch of github.com/NVIDIA/TensorRT from 8.6 to 11.1.
ALWAYS = """onnx saveEngine loadEngine minShapes optShapes maxShapes noTF32 profilingVerbosity exportLayerInfo
    exportProfile exportTimes dumpProfile dumpLayerInfo hardwareCompatibilityLevel versionCompatible inputIOFormats
    outputIOFormats staticPlugins memPoolSize skipInference maxAuxStreams"""
FLAGS = dict.fromkeys(ALWAYS.split(), ((8, 6), (11, 1))) | {
    "fp16": ((8, 6), (10, 16)),
    "int8": ((8, 6), (10, 16)),
    "fp8": ((8, 6), (10, 16)),
    "precisionConstraints": ((8, 6), (10, 16)),
    "layerPrecisions": ((8, 6), (10, 16)),
    "layerOutputTypes": ((8, 6), (10, 16)),
    "calib": ((8, 6), (10, 16)),
    "separateProfileRun": ((8, 6), (10, 16)),
    "useCudaGraph": ((8, 6), (10, 16)),
    "bf16": ((9, 0), (10, 16)),
    "stronglyTyped": ((9, 0), (10, 16)),
    "int4": ((10, 1), (10, 16)),
}


def wrong_flags(words, release):
    used = re.findall(r"(?<![\w-])--(\w+)", words)
    return [flag for flag in used if flag not in FLAGS or not FLAGS[flag][0] <= release <= FLAGS[flag][1]]


def model(path="net.onnx", name="images", dtype=np.float32, quantized=False, batch="N"):
    net = Net(opset=17)
    x = net.input([batch, 3, 8, 8], name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    if quantized:
        scale = net.const(0.1)
        zero = net.const(0, np.int8)
        x = net.DequantizeLinear(net.QuantizeLinear(x, scale, zero), scale, zero)
    net.Conv(x, net.weight(4, 3, 3, 3, dtype=dtype))
    onnx.save(net.model(), path)
    return load(path)


def command(loaded, **scenario):
    return build_command(analyze(loaded, Scenario(**scenario)))


def flags(loaded, **scenario):
    return shlex.split(command(loaded, **scenario).line)[3:-2]


@pytest.mark.parametrize("release", releases.KNOWN, ids=releases.spelled)
def test_every_flag_is_one_that_the_release_obeys(release):
    version = releases.spelled(release)
    models = [model(), model(dtype=np.float16), model(quantized=True)]
    built = [command(each, tensorrt=version, precision=name) for each in models for name in (None, *PRECISIONS)]
    built.append(command(load(write_engine()), tensorrt=version))
    lines = [" ".join([each.line, *each.remarks]) for each in built]
    lines += [trtexec.export_command(Path("a.plan"), version), trtexec.detailed_build_command(None, version)]
    assert wrong_flags(" ".join(lines), release) == []


def test_every_trtexec_flag_in_the_code_and_the_docs_exists():
    """Ours are in lower case, so one with a capital is trtexec's."""
    folders = ("analysis", "haoline_tui", "llm", "docs", "prompts")
    files = [
        path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".md", ".toml")
    ]
    used = {flag for path in files for flag in re.findall(r"(?<![\w-])--([a-z]+[A-Z]\w+)", path.read_text("utf-8"))}
    assert "exportLayerInfo" in used
    assert used - set(FLAGS) == set()


def test_the_whole_line():
    assert command(model(), tensorrt="10.3", precision="fp16", batch_size=8).line == (
        "trtexec --onnx=net.onnx --saveEngine=net.engine --fp16 --minShapes=images:1x3x8x8 "
        "--optShapes=images:8x3x8x8 --maxShapes=images:8x3x8x8 --profilingVerbosity=detailed "
        "--exportLayerInfo=net.layers.json"
    )


@pytest.mark.parametrize(
    ("made", "version", "precision", "expected", "remark"),
    [
        ({}, "10.3", None, [], None),
        ({}, "10.3", "fp32", ["--noTF32"], None),
        ({}, "10.3", "int8", ["--fp16", "--int8"], "only for timing"),
        ({}, "8.6", "bf16", [], "no flag for bf16"),
        ({}, "11.0", "fp16", [], "Convert it to fp16"),
        ({"dtype": np.float16}, "11.0", "fp16", [], None),
        ({"dtype": np.float16}, "10.3", None, ["--stronglyTyped"], None),
        ({"dtype": np.float16}, "8.6", None, ["--fp16"], None),
        ({"quantized": True}, "10.3", "fp16", ["--fp16", "--int8"], None),
    ],
)
def test_precision_flags_and_no_shapes_for_a_static_model(made, version, precision, expected, remark):
    loaded = model(batch=1, **made)
    assert flags(loaded, tensorrt=version, precision=precision) == expected
    remarks = command(loaded, tensorrt=version, precision=precision).remarks
    assert [remark in each for each in remarks] == ([True] if remark else [])


def test_names_stay_text_in_the_shell_and_the_line_is_not_wrapped(haoline):
    path = "my $(model); " + "x" * 150 + ".onnx"
    model(path, name="in put:0")
    (line,) = [line for line in haoline("plan", path)[1].splitlines() if line.lstrip().startswith("trtexec")]
    assert {f"--onnx={path}", "--optShapes=in put:0:1x3x8x8"} <= set(shlex.split(line))
    assert json.loads(haoline("plan", path, "--json")[1])["trtexec"]["command"] == line.strip()
    hidden = haoline("plan", path, "--redact-names")[1]
    assert "xxx" not in hidden
    assert "in put" not in hidden


def test_a_name_that_trtexec_would_split_is_left_out_and_reported():
    found = command(model(name="a,b"))
    assert "Shapes" not in found.line
    assert "a,b" in found.remarks[0]


def test_a_rebuild_keeps_the_profile_and_replaces_no_file():
    found = command(load(write_engine(batch=-3, profile=(2, 4, 6))), hardware="l4", tensorrt="10.3")
    assert shlex.split(found.line)[1:8] == [
        "--onnx=model.onnx",
        "--saveEngine=model-2.engine",
        "--fp16",
        "--inputIOFormats=fp16:chw",
        "--minShapes=images:2x3x8x8",
        "--optShapes=images:4x3x8x8",
        "--maxShapes=images:6x3x8x8",
    ]
    assert "GPU that will load" in " ".join(found.remarks)
    assert "TensorRT 10.3, not of 10.15" in " ".join(found.remarks)


@pytest.mark.parametrize(("ms", "version", "expected"), [(1, "10.3", True), (0.01, "10.3", False), (1, "11.0", False)])
def test_a_costly_input_conversion_is_built_away(ms, version, expected):
    layers = [
        layer("copy", [port("x", [1, 8], "Float")], [port("h", [1, 8])], LayerType="Reformat"),
        layer("relu", [port("h", [1, 8])], [port("y", [1, 8])], LayerType="Activation"),
    ]
    loaded = load(write_json({"Layers": layers, "Bindings": ["x", "y"]}))
    report = analyze(loaded, Scenario(tensorrt=version), profile=write_profile([("copy", ms), ("relu", 1)]))
    assert ("--inputIOFormats=fp16:chw" in build_command(report).line) == expected


def test_a_loaded_engine_is_not_asked_for_more_detail():
    assert "Verbosity" not in trtexec.export_command(Path("a.plan"), "10.3.0")
