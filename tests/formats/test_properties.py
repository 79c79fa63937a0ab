import onnx

from haoline_analysis import analyze, load
from haoline_analysis.weights.constants import small_constant
from tests.nets import Net


def test_a_files_own_words_are_shown_short_and_redacted_when_asked(haoline):
    net = Net()
    net.Relu(net.input([4]))
    model = net.model()
    names = {number: f"class {number}" for number in range(80)}
    onnx.helper.set_model_props(model, {"license": "AGPL-3.0", "names": str(names), "notes": "a\x1b[2J" * 9999})
    onnx.save(model, "net.onnx")
    found = analyze(load("net.onnx")).to_dict()["model"]["properties"]
    assert found["classes"].startswith("80: class 0, class 1,")
    assert len(found["notes"]) == 200
    assert found["notes"].isprintable()
    assert "AGPL-3.0" in haoline("inspect", "net.onnx")[1]
    status, redacted, _ = haoline("inspect", "net.onnx", "--redact-names", "--json")
    assert status == 0
    assert "AGPL" not in redacted


def test_only_small_constants_have_values():
    net = Net()
    product = net.MatMul(net.input([2, 8]), net.weight(8, 8, name="large"))
    net.Reshape(net.Add(product, net.const([0.5] * 8, name="bias")), net.const([4, -1], name="shape"))
    graph = load(net.save()).graph
    values = {graph.tensors[tensor]: small_constant(weight) for tensor, weight in graph.weights.items()}
    assert values == {"large": None, "bias": f"[{', '.join(['0.5'] * 8)}]", "shape": "[4, -1]"}
