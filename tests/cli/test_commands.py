import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import haoline_analysis
from haoline_analysis import Scenario, analyze
from haoline_analysis.base import files
from tests.nets import Net


def test_json_is_what_the_api_gives(haoline, zoo, loaded):
    flags = ["--hardware", "L4", "--precision", "FP16", "--runtime", "compiled", "--shape", "images=2x3x64x96"]
    status, out, err = haoline("inspect", zoo("resnet50"), *flags, "--json", "--out-json", "r.json", "--out-md", "r.md")
    report = analyze(
        loaded("resnet50"),
        Scenario(hardware="l4", precision="fp16", runtime="compiled", shapes={"images": (2, 3, 64, 96)}),
    )
    assert (status, err) == (0, "Wrote r.json\nWrote r.md\n")
    assert json.loads(out) == json.loads(Path("r.json").read_text()) == report.to_dict()
    assert Path("r.md").read_text() == report.to_markdown()


def test_the_summary(haoline, zoo, snapshot):
    assert haoline("inspect", zoo("gpt2"), "--batch-size", 4)[1] == snapshot


def test_without_a_terminal_the_explorer_prints_the_summary(haoline, zoo):
    assert haoline(zoo("unet")) == haoline("tui", zoo("unet")) == haoline("inspect", zoo("unet"))
    assert haoline("tui", "--example", "--ascii")[1].isascii()


def test_version_and_hardware_list(haoline):
    assert haoline("--version")[:2] == (0, f"haoline {haoline_analysis.__version__}\n")
    devices = json.loads(haoline("list-hardware", "--json")[1])["devices"]
    assert all(device["sources"] or device["unconfirmed"] for device in devices)
    assert all(f"  {device['id']} " in haoline("list-hardware")[1] for device in devices[::6])


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\xef\xbb\xbf\n<!doctype HTML><p>Sign in", "HTML page"),
        (b"\x1f\x8b\x08\x00", "gunzip"),
        (b"just words", "not a model"),
        (b'{"Layers": [{"Name": "a', "truncated"),
        (b'{"name": 1}', "is JSON, but not a model"),
        (b"PK\x03\x04 half a zip", "truncated"),
        (b"GGUF\x03\x00\x00\x00\x05", "truncated"),
        (b"\x89HDF\r\n", "truncated"),
        (b"\xff\x00\x00\x00TFL3", "truncated"),
        (b'\xff\x00\x00\x00\x00\x00\x00\x00{"a', "truncated"),
        (b"vtrt" + bytes(64), "TensorRT-RTX"),
    ],
)
def test_bad_files(refused, content, word):
    Path("model.onnx").write_bytes(content)
    assert word in refused("inspect", "model.onnx")


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--hardware", "t44"], "Did you mean t4?"),
        (["--precision", "fp17"], "fp16"),
        (["--batch-size", "0"], "batch size"),
        (["--batch-size", "many"], "--batch-size"),
        (["--resolution", "wide"], "480x640"),
        (["--shape", "1x3x8x8"], "images=1x3x224x224"),
        (["--sequence", "8"], "No input has a sequence"),
        (["--out-md", "no/such/folder.md"], "Cannot write"),
        (["--live"], "does not apply"),
        (["--jsno"], "--json"),
    ],
)
def test_bad_flags(refused, zoo, flags, word):
    assert word in refused("inspect", zoo("unet"), *flags)


def test_mistyped_commands_and_missing_files(refused):
    assert "Did you mean inspect?" in refused("inspcet", "x.onnx")
    assert "absent.onnx: no such file" in refused("absent.onnx")
    assert "No model was named" in refused()


def test_an_output_never_replaces_the_model(refused):
    net = Net()
    net.Relu(net.input([1]))
    before = net.save().read_bytes()
    assert "already an input" in refused("inspect", "net.onnx", "--out-json", "./net.onnx")
    assert Path("net.onnx").read_bytes() == before


def test_a_failed_write_leaves_the_old_file(monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    Path("r.md").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    for write in (files.write_atomic, files.write_new):
        with pytest.raises(haoline_analysis.HaolineError, match="No space"):
            write(Path("r.md"), "new")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("r.md", "old")]


def test_names_stay_text_in_markdown():
    net = Net()
    net.Odd(net.input([1], "a|b<img src=x>[l](u)"), name="*x*`y`", domain="acme")
    page = net.report().to_markdown()
    assert r"a\|b\<img src=x\>\[l\](u)" in page
    assert r"\*x\*\`y\`" in page


def test_the_public_api():
    assert haoline_analysis.__all__ == [
        "Finding",
        "HaolineError",
        "Metric",
        "Model",
        "Report",
        "Runner",
        "Scenario",
        "Session",
        "Severity",
        "__version__",
        "analyze",
        "load",
    ]
    assert all(getattr(haoline_analysis, name) for name in haoline_analysis.__all__)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import haoline_tui.cli, haoline_tui.app", {"numpy", "onnx"}),  # what runs before the first frame
        ("from haoline_tui.cli import run; run(['inspect', {model!r}, '--json'])", {"textual", "onnxruntime", "torch"}),
        ("from haoline_tui.cli import run; run(['--help'])", {"numpy", "rich", "haoline_analysis.graph"}),
        ("import haoline_analysis as h; h.analyze(h.load({model!r})).to_dict()", {"textual", "rich", "click"}),
    ],
)
def test_each_entry_point_imports_only_what_it_needs(zoo, code, absent):
    script = code.format(model=str(zoo("unet"))) + "; import sys; print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert absent.isdisjoint(done.stderr.split())


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ins", "plain,inspect"),
        ("inspect m.onnx --hardware h200", "plain,h200"),
        ("m.onnx --prec", "plain,--precision"),
        ("inspect m.onnx --runtime onn", "plain,onnxruntime"),
        ("./mo", "file,./mo"),
    ],
)
def test_shell_completion(typed, offered):
    asked = {
        "_HAOLINE_COMPLETE": "bash_complete",
        "COMP_WORDS": f"haoline {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    done = subprocess.run([sys.executable, "-m", "haoline_tui"], env=os.environ | asked, capture_output=True, text=True)
    assert done.stdout.split() == [offered]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_has_a_completion_script(haoline, shell):
    assert f"_HAOLINE_COMPLETE={shell}_complete" in haoline("completion", shell)[1]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_is_one_line(zoo):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "haoline_tui", "inspect", zoo("unet")]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n"), "No space left" in done.stderr) == (2, 1, True)
