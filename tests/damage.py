"""A small sound file of every format, ways to damage one, and what the product must then get through."""

import contextlib
import gzip
import io
import json
import re
import shutil
import zipfile
from pathlib import Path

import onnx
from onnx import helper

from haoline_analysis import HaolineError, Scenario, analyze, load
from haoline_analysis.exports import diagnoses, outline
from haoline_analysis.exports.json_text import dumps
from haoline_analysis.jobs.diagnose import Reading, study
from haoline_analysis.weights.survey import survey
from haoline_tui.views.details import details
from tests import engines, hub_files, profiles, trtexec_logs
from tests.formats.test_triton import CONFIG as TRITON_CONFIG
from tests.formats.test_triton import add_version
from tests.nets import BOOL, CONTRIB, FLOAT, INT64, Net

SAMPLES = Path(__file__).with_name("samples")
CONFIG = hub_files.LLAMA_70B | {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "vocab_size": 12}
CONFIG |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 4, "sliding_window": 4}
HOSTILE = [
    None,
    -1,
    0,
    1,
    2**31,
    2**63,
    10**400,
    1e308,
    0.5,
    True,
    "",
    "x",
    "\x1b[2J\ud800",
    [],
    [-1],
    [2**62] * 9,
    {},
    [[]],
]


def _layers():
    net = Net()
    x = net.MaxPool(net.Relu(net.conv_bn(net.input(["batch", 3, 8, 8]), 3, 4)), kernel_shape=[2, 2], strides=[2, 2])
    size = net.Concat(net.Slice(net.Shape(x), net.const([0]), net.const([2])), net.const([-1]), axis=0)
    x = net.transformer_layer(net.Transpose(net.Reshape(x, size), perm=[0, 2, 1]), 4, 2)
    x = net.Attention(x, net.weight(4, 12), net.weight(12), num_heads=2, domain=CONTRIB)
    x = net.LSTM(x, net.weight(1, 8, 4), net.weight(1, 8, 2), hidden_size=2)
    scale = net.const(0.5)
    net.Einsum(net.DequantizeLinear(net.QuantizeLinear(x, scale), scale), net.absent(2, 2), equation="abcd,de->abce")
    return net.save(path="layers.onnx")


def _control_flow():
    net, branch, body = Net(), Net(prefix="b"), Net(prefix="l")
    x = net.input(["batch", 4])
    branch.MatMul(x, branch.weight(4, 4))
    chosen = net.If(net.input([], code=BOOL), then_branch=branch.graph(), else_branch=branch.graph())
    _, going, state = body.input([], code=INT64), body.input([], code=BOOL), body.input(None, code=FLOAT)
    looped = net.Loop(net.const(3), "", chosen, body=body.graph(body.Identity(going), body.Relu(state)))
    steps = [helper.make_node("Add", ["a", "a"], ["b"])]
    net.functions.append(helper.make_function("own", "Twice", ["a"], ["b"], steps, [onnx.helper.make_opsetid("", 18)]))
    net.SequenceAt(net.SplitToSequence(net.Twice(looped, domain="own"), axis=1), net.const(0))
    return net.save(path="control.onnx")


def _triton():
    add_version()
    return profiles.written(TRITON_CONFIG, "det/config.pbtxt")


def _dynamic_engine():
    Path("dynamic.engine").write_bytes(engines.dynamic_engine_bytes(blocks=[512]))
    return Path("dynamic.engine")


def _layer_file():
    ports = [engines.port(name, shape) for name, shape in (("x", (1, 3, 8, 8)), ("y", (1, 16, 8, 8)))]
    layers = [engines.layer("conv", ports[:1], ports[1:], **engines.CONV)]
    return engines.write_json({"Layers": layers, "Bindings": ["x", "y"]}, "net.layers.json")


def _hub_folder():
    return hub_files.write_folder("hub", CONFIG, hub_files.llama_tensors(CONFIG)) / "model.safetensors"


def _tensorrt_llm():
    config = CONFIG | {"architecture": "LlamaForCausalLM", "mapping": {"world_size": 1}, "dtype": "float16"}
    folder = hub_files.write_folder("llm", {"pretrained_config": config, "build_config": {"max_batch_size": 4}}, {})
    engines.write_engine(folder / "rank0.engine")
    return folder / "config.json"


def _detailed_log():
    parts = (trtexec_logs.BUILD, trtexec_logs.DUMPED_LAYERS, trtexec_logs.BINDINGS, trtexec_logs.PROFILE)
    return trtexec_logs.write_log(trtexec_logs.run(*parts))


def _log_of_several_runs():
    failed = trtexec_logs.run(trtexec_logs.PARSER_ERROR, verdict="FAILED")
    old = trtexec_logs.run(trtexec_logs.OLD_BUILT_LAYERS, trtexec_logs.OLD_SUMMARY, trtexec_logs.OLD_PROFILE)
    return trtexec_logs.write_log(trtexec_logs.whole_run(), failed, old)


def _copy_of(path):
    return lambda: Path(shutil.copy(path, "."))


MODELS = {
    "dynamic int8 engine": _dynamic_engine,
    "triton": _triton,
    "onnx": _layers,
    "onnx-control-flow": _control_flow,
    "engine": engines.write_engine,
    "engine-layers": _layer_file,
    "trtexec-verbose": trtexec_logs.write_log,
    "trtexec-detailed": _detailed_log,
    "tensorrt-llm": _tensorrt_llm,
    "safetensors": _hub_folder,
    "config": lambda: engines.write_json(CONFIG, "config.json"),
    **{path.name: _copy_of(path) for path in sorted(SAMPLES.iterdir())},
}
TRACES = {
    "pytorch": lambda: profiles.kineto(steps=2, kernels=2, copy_us=5),
    "gzip": lambda: profiles.written(gzip.compress(profiles.kineto(steps=2, kernels=2).read_bytes(), mtime=0), "t.gz"),
    "onnxruntime": lambda: profiles.onnxruntime([("a", "Conv", "CUDA", 5, "k"), ("b", "Relu", "CPU", 3, None)]),
    "nsys": profiles.nsys,
    "rocprof": profiles.rocprof_json,
    "trtexec": lambda: engines.write_profile([("conv", 0.5), ("relu", 0.1)]),
    "trtexec-log": _log_of_several_runs,
    "trtexec-times": lambda: trtexec_logs.write_times(range(1, 6)),
    **{
        name.lower(): lambda name=name: profiles.written(getattr(profiles, name))
        for name in ("NSYS_CSV", "NSYS_SUMMARY", "ROCPROF_V1", "ROCPROF_V3", "SMI", "DMON", "AMD_SMI")
    },
}


def use_model(path):
    """Every way in which a report is shown. Gives its parameters, or what it measured."""
    model = load(path.parent if path.parent.name in ("llm", "det") else path)
    report = analyze(model, profile=path if path.suffix == ".log" else None)
    dumps(report.to_dict())
    report.to_markdown().encode()
    outline.estimate_facts(report)
    for item in (*report.model.tree.blocks[:20], *range(min(len(report.model.graph.nodes), 20))):
        details(report, item, 60)
    with contextlib.suppress(HaolineError):
        survey(report.model)
    with contextlib.suppress(HaolineError):
        dumps(analyze(report.model, Scenario(precision="int8", runtime="tensorrt")).to_dict())
    return report.totals.parameters or report.measured or len(report.model.graph.nodes)


def use_trace(path):
    """Gives the sections of its diagnosis."""
    found = study(path, None, Reading())
    dumps(diagnoses.to_document(found))
    return diagnoses.everything(found)


def _in_json(document, chance):
    places, pending = [], [document]
    for holder in pending:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            pending += [holder[key]] if isinstance(holder[key], dict | list) else []
    holder, key = chance.choice(places)
    if chance.random() < 0.15:
        del holder[key]
    else:
        holder[key] = chance.choice(HOSTILE)
    return json.dumps(document).encode()


def _in_onnx(data, chance):
    model = onnx.load_from_string(data)
    node, tensor = chance.choice(model.graph.node), chance.choice(model.graph.initializer)
    number, other = chance.choice([-2, -1, 0, 1, 3, 2**31, 2**62]), chance.choice(model.graph.node)
    edits = [
        lambda: node.input.pop(),
        lambda: node.ClearField(chance.choice(["input", "output", "attribute"])),
        lambda: node.input.insert(0, chance.choice(["", tensor.name, other.output[0]])),
        lambda: node.output.insert(0, chance.choice(["", tensor.name, other.output[0]])),
        lambda: setattr(node, "op_type", chance.choice(onnx.defs.get_all_schemas()).name),
        lambda: tensor.dims.insert(0, number),
        lambda: setattr(tensor, "data_type", chance.randrange(30)),
        lambda: setattr(model.graph.input[0].type.tensor_type.shape.dim[-1], "dim_value", number),
    ]
    for attribute in node.attribute:
        value = chance.choice([number, [number] * 2, "x", 0.5, [0.5]])
        edits += [lambda a=attribute, value=value: a.CopyFrom(helper.make_attribute(a.name, value))] * 3
    chance.choice(edits)()
    return model.SerializeToString()


def _in_archive(data, chance):
    """Under a right checksum, or the damage would never reach a parser."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(packed, "w") as target:
        members = {name: source.read(name) for name in source.namelist()}
        (victim,) = chance.choices(list(members), [len(member) for member in members.values()])
        for name, member in members.items():
            target.writestr(name, damaged(member, chance) if name == victim else member)
    return packed.getvalue()


def _in_log(data, chance):
    """A line is lost, repeated or moved, or one of its figures changes."""
    lines = data.split(b"\n")
    at = chance.randrange(len(lines))
    figures = list(re.finditer(rb"\d[\d.]*", lines[at]))
    if figures and chance.random() < 0.6:
        figure = chance.choice(figures[-6:])
        hostile = chance.choice([b"0", b"0.00", b"-1", b"nan", b"inf", b"1e308", b"9" * 18, b"9" * 5000, b""])
        lines[at] = lines[at][: figure.start()] + hostile + lines[at][figure.end() :]
    else:
        line = lines.pop(at)
        for _ in range(chance.randrange(3)):
            lines.insert(chance.randrange(len(lines) + 1), line)
    return b"\n".join(lines)


def _in_bytes(data, chance):
    at, size = chance.randrange(len(data)), chance.choice([1, 1, 2, 4, 8, 64])
    if chance.random() < 0.15:
        return data[:at]
    for _ in range(chance.choice([1, 1, 2, 6])):
        patch = chance.choice([chance.randbytes(size), b"\xff" * size, bytes(size), b"9" * size, b"-", b"1e999", b""])
        data = data[:at] + patch + data[at + chance.choice([len(patch)] * 4 + [size]) :]
        at = chance.randrange(len(data) + 1)
    return data


def damaged(data, chance):
    """Half of the damage keeps the container whole, so that it reaches the code behind the parser."""
    if chance.random() < 0.5:
        if data.startswith(b"PK"):
            return _in_archive(data, chance)
        if data.startswith(b"&&&&"):
            return _in_log(data, chance)
        if data[:1] in b"{[":
            return _in_json(json.loads(data), chance)
        if data[4:9] == b"\0\0\0\0{":
            end = 8 + int.from_bytes(data[:8], "little")
            header = _in_json(json.loads(data[8:end]), chance)
            return len(header).to_bytes(8, "little") + header + data[end:]
        if data.startswith(b"\x08\x0a"):
            return _in_onnx(data, chance)
    return _in_bytes(data, chance)
