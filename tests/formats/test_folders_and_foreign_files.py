"""Folders of several networks open as their parts, and other tools' files are named for what they are."""

import gzip
import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import onnxruntime
import pytest

from haoline_analysis.formats.discovery import find_models
from haoline_analysis.jobs.browse import is_collection
from tests.nets import Net

CHECKPOINT = Path(__file__).parents[1] / "samples/checkpoint.pt"


def put(name, content=b"\x01\x02\x03\x04" * 20):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return name


def network(name, outputs=3):
    net = Net()
    net.MatMul(net.input([1, 4]), net.weight(4, outputs))
    return put(name, net.model().SerializeToString())


def safetensors(name, elements):
    header = json.dumps({"a.weight": {"dtype": "F16", "shape": [elements], "data_offsets": [0, 2 * elements]}})
    put(name, len(header).to_bytes(8, "little") + header.encode() + bytes(2 * elements))


def tarred(member):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(member))
    return stream.getvalue()


def zipped(*members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for member in members:
            archive.writestr(member, "{}")
    return stream.getvalue()


@pytest.mark.parametrize("place", ["m", "m/onnx"])
def test_an_optimum_folder_opens_as_its_network_whatever_variants_lie_beside_it(haoline, place):
    put("m/config.json", {"model_type": "bert"})
    network(f"{place}/model.onnx")
    network(f"{place}/model_quantized.onnx", 5)
    report = json.loads(haoline("inspect", "m", "--json")[1])
    assert (report["model"]["format"], report["totals"]["parameters"]) == ("onnx", 12)
    assert not is_collection(Path("m"))


def test_an_encoder_and_a_decoder_open_as_parts(haoline, refused):
    put("m/config.json", {"model_type": "t5"})
    network("m/encoder_model.onnx", 3)
    network("m/decoder_model.onnx", 5)
    status, out, err = haoline("inspect", "m", "--json", "--fail-on", "parameters>15", "--out-html", "m.html")
    counts = {part["name"]: part["totals"]["parameters"] for part in json.loads(out)["parts"]}
    assert counts == {"decoder_model.onnx": 20, "encoder_model.onnx": 12}
    assert status == 1
    assert ["decoder" in line for line in err.splitlines() if "FAILED" in line] == [True]
    assert "encoder_model.onnx" in Path("m.html").read_text()
    assert "encoder_model.onnx" in haoline("tui", "m")[1]
    assert "encoder" not in haoline("inspect", "m", "--redact-names")[1]
    assert is_collection(Path("m"))
    assert "2 parts" in refused("plan", "m")
    assert "one part" in refused("inspect", "m", "--layer-csv", "a.csv")


@pytest.mark.parametrize("named", ["p", "p/model_index.json"])
def test_a_diffusers_pipeline_opens_as_parts(haoline, named):
    put("p/model_index.json", {"_class_name": "StableDiffusionPipeline"})
    put("p/scheduler/scheduler_config.json", {"_class_name": "PNDMScheduler"})
    for part in ("unet", "vae"):
        put(f"p/{part}/config.json", {"_class_name": part})
    safetensors("p/unet/diffusion_pytorch_model.safetensors", 70)
    safetensors("p/unet/diffusion_pytorch_model.fp16.safetensors", 70)
    shutil.copy(CHECKPOINT, "p/vae/diffusion_pytorch_model.bin")
    network("p/vae_decoder/model.onnx")
    vae = json.loads(haoline("inspect", CHECKPOINT, "--json")[1])["totals"]["parameters"]
    parts = json.loads(haoline("inspect", named, "--json")[1])["parts"]
    counts = {part["name"]: part["totals"]["parameters"] for part in parts}
    assert counts == {"unet": 70, "vae": vae, "vae_decoder/model.onnx": 12}
    assert [path.relative_to("p").as_posix() for path in find_models(Path("p"))] == list(counts)
    assert "All parts" in haoline("inspect", named)[1]


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("a.xml", b'<?xml version="1.0"?>\n<net name="a" version="11"></net>', "OpenVINO"),
        ("a.xml", b'<?xml version="1.0"?>\n<annotation></annotation>', "XML document"),
        ("a.mlmodel", b"\x08\x01\x12\x05\x0a\x03abc", "Core ML"),
        ("renamed", b"\x08\x04\x12\x05\x0a\x03abc", "Core ML"),
        ("renamed", tarred("./model_config.yaml"), "NeMo"),
        ("a.nemo", gzip.compress(tarred("model_config.yaml"), mtime=0), "NeMo"),
        ("a.tar", tarred("a.txt"), "tar -xf"),
        ("renamed", zipped("MAR-INF/MANIFEST.json", "config.json"), "TorchServe"),
        ("renamed", b"\x1c\0\0\0ET12" + bytes(40), "ExecuTorch"),
        ("a.ckpt.index", b"\0\0\x06\x08\x01" + bytes(40), "TensorFlow checkpoint"),
        ("a.ckpt.data-00000-of-00001", b"\x08\x77" * 40, "TensorFlow checkpoint"),
        ("checkpoint", b'model_checkpoint_path: "a"', "TensorFlow checkpoint"),
        ("a.ort", b"version https://git-lfs.github.com/spec/v1", "git lfs"),
        ("a.json", {"_class_name": "UNet2DConditionModel"}, "diffusers"),
        ("a.json", {"class_name": "Sequential", "config": {}}, "Keras"),
        ("a.json", {"version": "1.0", "added_tokens": []}, "tokenizer"),
        ("a.json", {"traceEvents": []}, "haoline diagnose"),
        ("a.json", [{"name": "cat"}], "not a model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_tools_file_is_named(refused, name, content, says):
    line = refused("inspect", put(name, content))
    assert says in line
    assert "trtexec" not in line


def test_what_onnx_runtime_saves_in_its_own_format(refused):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "a.ort"
    onnxruntime.InferenceSession(network("a.onnx"), options, ["CPUExecutionProvider"])
    assert "ORT format" in refused("inspect", Path("a.ort").rename("renamed.onnx"))


def test_other_tools_folders_and_companions(refused):
    put("ov/config.json", {"model_type": "gpt2"})
    put("ov/openvino_model.xml", b"<net ></net>")
    assert "OpenVINO" in refused("inspect", "ov")
    put("a.xml", b"<net ></net>")
    assert "OpenVINO" in refused("inspect", put("a.bin"))
    put("a.mlpackage/Manifest.json", {})
    assert "Core ML" in refused("inspect", "a.mlpackage")
    put("run/model.ckpt.index")
    assert "TensorFlow checkpoint" in refused("inspect", "run")
    assert "TensorFlow checkpoint" in refused("inspect", "run/model.ckpt")
