import json
import os
import pickle
import zipfile
from pathlib import Path

import pytest

from haoline_analysis import HaolineError, Scenario, analyze, load
from haoline_analysis.formats.pytorch.symbols import formula


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_is_never_run_and_its_call_is_named(protocol, zipped):
    data = pickle.dumps({"x": [MakesFolder(), {1, 2}]}, protocol)
    Path("code.pt").write_bytes(data)
    if zipped:
        with zipfile.ZipFile("code.pt", "w") as archive:
            archive.writestr("archive/data.pkl", data)
    finding = analyze(load("code.pt")).risks[0]
    assert (finding.severity, "mkdir" in finding.description, Path("ran").exists()) == ("high", True, False)


def test_a_broken_pickle_still_names_what_it_would_have_called():
    Path("code.pt").write_bytes(pickle.dumps(MakesFolder(), 2)[:-1] + b"\xff")
    with pytest.raises(HaolineError, match=r"would call \w+\.mkdir"):
        load("code.pt")


@pytest.mark.parametrize(
    ("expression", "size"),
    [
        ("Add(Integer(1), FloorDiv(Add(Symbol('s1', integer=True), Integer(-3)), Integer(2)))", 4),
        ("Mul(Integer(2), Symbol('u0'))", None),
        ("__import__('os').mkdir('ran')", None),
        ("Pow(Integer(9), Pow(Integer(9), Integer(8)))", None),
        ("Mul('x', Integer(99999999999))", None),
    ],
)
def test_symbolic_sizes_are_evaluated_from_an_allow_list(expression, size):
    assert (formula(expression)({"s1": 10}), Path("ran").exists()) == (size, False)


def test_third_party_files(corpus):
    for case in json.loads((corpus / "cases.json").read_text())["formats"]:
        if "file" in case:
            totals = analyze(load(corpus / case["file"])).to_dict()["totals"]
            for key, want in case["expect"].items():
                assert totals[key.removeprefix("totals.")] == (pytest.approx(want[0], rel=want[1]) if want else want), (
                    case
                )


def test_the_edge_tpu_prediction_is_what_the_compiler_did(corpus):
    def on_cpu(path):
        report = analyze(load(path), Scenario(hardware="coral-edgetpu"))
        (finding,) = [finding for finding in report.risks if finding.id == "edgetpu-partition"]
        return sorted(report.model.graph.nodes[index].op for index in finding.nodes)

    compiled = sorted(corpus.glob("traces/edgetpu/*_edgetpu.tflite"))
    assert len(compiled) == 4
    for path in compiled:
        assert on_cpu(path.with_name(path.name.replace("_edgetpu", ""))) == on_cpu(path)
    assert len(on_cpu(corpus / "models/tflite/mlperf_resnet8_float.tflite")) == 16


def test_a_compiler_log(corpus, haoline, refused):
    Path("a.log").write_text(  # synthetic
        "Operator     Count   Status\r\n\r\nCONV_2D   36   Mapped to Edge TPU\r\n"
        "CONV_2D   2   More than one subgraph is not supported\r\nARG_MAX   1   Operation not supported\r\n"
        "Off-chip memory used for streaming uncached model parameters: 66.00KiB\r\n"
    )
    model = corpus / "traces/edgetpu/dense_256.tflite"
    finding = json.loads(haoline("inspect", model, "--compiler-log", "a.log", "--json")[1])["risks"][0]
    assert finding["title"] == "The compiler mapped 36 of 39 ops"
    assert "1 × ARG_MAX (Operation not supported). 66.00 KiB of weights are streamed." in finding["description"]
    Path("a.log").write_text("Edge TPU Compiler version 16.0")
    assert "no table of operators" in refused("inspect", model, "--compiler-log", "a.log")
