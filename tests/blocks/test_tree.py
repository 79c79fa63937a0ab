import pytest

from haoline_analysis import analyze
from haoline_analysis.exports import outline
from tests.nets import Net, blocks_of


def kinds(blocks):
    return [block["kind"] for block in blocks if block["kind"] != "plumbing"]


@pytest.mark.parametrize(
    ("name", "stack", "repeats", "attention"),
    [
        ("bert_base", "encoder.layer", 12, (12, 64, 12, False)),
        ("vit_base", "blocks", 12, (12, 64, 12, False)),
        ("gpt2", "h", 12, (12, 64, 12, True)),
        ("llama_7b", "layers", 32, (32, 128, 32, True)),
    ],
)
def test_transformers_fold_and_know_their_heads(loaded, name, stack, repeats, attention):
    (found,) = [block for block in blocks_of(analyze(loaded(name))) if block["repeats"] > 1]
    assert (found["name"], found["repeats"], kinds(found["children"])) == (
        stack,
        repeats,
        ["transformer layer"] * repeats,
    )
    assert tuple(found["attention"][key] for key in ("heads", "head_size", "kv_heads", "causal")) == attention


@pytest.mark.parametrize("name", ["bert_base", "gpt2", "resnet50", "mobilenetv3", "unet"])
def test_children_sum_to_their_parent(loaded, name):
    report = analyze(loaded(name))
    document = report.to_dict()
    for block in (*blocks_of(report), document["totals"] | {"children": document["blocks"]}):
        for figure in ("parameters", "macs", "flops", "weight_bytes") if block["children"] else ():
            assert sum(child[figure] for child in block["children"]) == block[figure]
    assert sorted(report.model.tree.order.tolist()) == list(range(len(document["nodes"])))
    assert len({node["key"] for node in document["nodes"]}) == len(document["nodes"])


def test_only_identical_siblings_fold(loaded):
    stacks = [
        (block["name"], block["repeats"]) for block in blocks_of(analyze(loaded("resnet50"))) if block["repeats"] > 1
    ]
    assert stacks == [("layer1.1–2", 2), ("layer2.1–3", 3), ("layer3.1–5", 5), ("layer4.1–2", 2)]


@pytest.mark.parametrize("pre_norm", [True, False])
def test_a_nameless_transformer_is_found_by_structure(pre_norm):
    net = Net()
    x = net.input([1, 5, 16])
    for _ in range(3):
        x = net.transformer_layer(x, 16, 4, pre_norm)
    (stack,) = net.report().to_dict()["blocks"]
    assert (stack["name"], stack["repeats"], stack["attention"]["heads"]) == ("transformer layer", 3, 4)
    half = ["layernorm", "{}", "elementwise"] if pre_norm else ["{}", "elementwise", "layernorm"]
    assert kinds(stack["children"][0]["children"]) == [
        k.format(part) for part in ("attention", "feed-forward") for k in half
    ]


def test_dynamic_quantization_does_not_hide_the_structure():
    class Quantized(Net):
        def linear(self, x, inputs, outputs):
            values, scale, zero = self.DynamicQuantizeLinear(x, outputs=3)
            product = self.MatMulInteger(values, self.weight(inputs, outputs, dtype="int8"), zero)
            scaled = self.Mul(self.Cast(product, to=1), self.Mul(scale, self.weight(outputs)))
            return self.Add(scaled, self.weight(outputs))

    reports = []
    for net in (Net(), Quantized()):
        net.transformer_layer(net.transformer_layer(net.input([1, 5, 16]), 16, 4), 16, 4)
        reports.append(net.report())
    plain, quantized = (report.to_dict()["blocks"][0] for report in reports)
    assert all(plain[key] == quantized[key] for key in ("name", "repeats", "parameters", "macs", "attention"))


def test_a_nameless_resnet_is_found_by_structure():
    net = Net()
    x = net.Relu(net.conv_bn(net.input([1, 3, 8, 8]), 3, 8))
    for _ in range(2):
        x = net.Relu(net.Add(x, net.conv_bn(net.Relu(net.conv_bn(x, 8, 4)), 4, 8)))
    stem, stack = net.report().to_dict()["blocks"]
    assert (stem["kind"], stack["name"], stack["repeats"]) == ("conv-bn-relu", "residual", 2)
    assert kinds(stack["children"][0]["children"]) == ["conv-bn-relu", "conv-bn", "elementwise", "activation"]


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        (lambda n, x: n.layer_norm(x, 8), "layernorm"),
        (lambda n, x: n.layer_norm(x, 8, centred=False), "rmsnorm"),
        (lambda n, x: n.gelu(x), "gelu"),
        (lambda n, x: n.Mul(n.Mul(x, n.const(0.5)), n.Add(n.Erf(n.Div(x, n.const(1.4))), n.const(1.0))), "gelu"),
        (lambda n, x: n.Mul(x, n.Sigmoid(x)), "silu"),
        (lambda n, x: n.Mul(x, n.Tanh(n.Softplus(x))), "mish"),
        (lambda n, x: n.Mul(x, n.Sigmoid(n.MatMul(x, n.weight(8, 8)))), "matmul"),  # a gate, not an activation
    ],
)
def test_spelled_out_ops(build, kind):
    net = Net()
    build(net, net.input([2, 8]))
    assert kinds(net.report().to_dict()["blocks"])[0] == kind


def test_shape_arithmetic_is_tucked_away(loaded):
    nodes = analyze(loaded("bert_base")).to_dict()["nodes"]
    tucked = {node["op"] for node in nodes if node["block"].endswith("plumbing")}
    shown = {node["op"] for node in nodes if not node["block"].endswith("plumbing")}
    assert {"Shape", "Constant", "Unsqueeze", "Reshape"} <= tucked - shown
    assert "MatMul" in shown - tucked


@pytest.mark.parametrize("has_open_batch", [True, False])
def test_attention_on_learned_queries_counts(has_open_batch):
    n = Net()
    memory = n.input(["batch" if has_open_batch else 1, 20, 32])
    queries = n.weight(1, 10, 32)
    if has_open_batch:
        batch = n.Slice(n.Shape(memory), n.const([0]), n.const([1]))
        queries = n.attention(n.Expand(queries, n.Concat(batch, n.const([10, 32]), axis=0)), 32, 4)

    def heads(x, order):
        return n.Transpose(n.Reshape(n.linear(x, 32, 32), n.const([0, 0, 4, -1])), perm=order)

    scores = n.MatMul(heads(queries, [0, 2, 1, 3]), heads(memory, [0, 2, 3, 1]))
    n.MatMul(n.Softmax(scores), heads(memory, [0, 2, 1, 3]))
    found = n.report().model.motifs.attentions
    assert [(each.heads, each.head_size) for each in found] == [(4, 8)] * (2 if has_open_batch else 1)


def test_main_blocks_are_the_costliest():
    n = Net()
    x = n.input([256, 16])
    for number in range(60):
        inner = 8192 if number % 20 == 7 else 16 + number
        x = n.MatMul(x, n.absent(16, inner), name=f"/stage{'abc'[number // 20]}{number}x/up/MatMul")
        x = n.MatMul(x, n.absent(inner, 16), name=f"/stage{'abc'[number // 20]}{number}x/down/MatMul")
    report = n.report()
    listed = [report.share("time_ms", line.item) for line in outline.main_blocks(report, 12) if not line.depth]
    every = sorted((report.share("time_ms", child) for child in report.model.tree.root.children), reverse=True)
    assert len(listed) >= 3
    assert sorted(listed, reverse=True) == every[: len(listed)]
