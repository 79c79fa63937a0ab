import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest

from haoline_analysis import HaolineError, load
from haoline_analysis.base import files, ledger
from haoline_analysis.weights.survey import survey
from scripts.driver import explore
from tests import damage, hub_files
from tests.nets import Net

SIZES = {"hidden_size": 8, "intermediate_size": 16, "vocab_size": 10, "num_hidden_layers": 2}
CONFIG = {"model_type": "llama", "num_attention_heads": 2, "num_key_value_heads": 2, **SIZES}
HAOLINE = [sys.executable, "-m", "haoline_tui"]


def dense(width=64, **saving):
    net = Net()
    net.MatMul(net.input(["batch", 64], "x"), net.weight(64, width))
    onnx.save(net.model(), "net.onnx", **saving)
    return Path("net.onnx")


def external():
    return dense(save_as_external_data=True, location="net.data")


def sharded():
    hub_files.write_folder("llm", CONFIG, hub_files.llama_tensors(CONFIG), shards=2)
    return Path("llm")


@pytest.mark.parametrize("flag", ["--out-json", "--out-md", "--out-html", "--layer-csv"])
@pytest.mark.parametrize("make", [external, sharded])
def test_no_output_replaces_a_file_that_was_found(make, flag, refused):
    model = make()
    Path("haoline.toml").write_text('hardware = "t4"')
    for target in [path for path in Path().rglob("*") if path.is_file()]:
        before = target.read_bytes()
        assert "input" in refused("inspect", model, flag, target)
        assert target.read_bytes() == before


@pytest.mark.parametrize("command", [["plan"], ["weights"], ["compare", "net.onnx"], ["summarize"]])
def test_nor_under_another_name_or_command(command, haoline):
    model = external()
    Path("link.json").symlink_to("net.data")
    status, _, error = haoline(*command, model, "--out-json", "link.json")
    assert status == 2
    assert "is an input" in error
    assert Path("net.data").stat().st_size == 64 * 64 * 4


def test_an_earlier_output_may_be_replaced(haoline):
    model = external()
    for batch in (1, 2):
        haoline("inspect", model, "--batch-size", batch, "--out-json", "net.json")
        assert f'"batch_size": {batch}' in Path("net.json").read_text()


@pytest.mark.parametrize("name", damage.MODELS)
def test_a_model_lists_every_file_that_its_reader_opens(name):
    path = damage.MODELS[name]()
    ledger.watch_opens()
    with ledger.kept() as opened:
        model = load(path.parent if path.parent.name in ("llm", "det") else path)
    ours = {each.resolve() for each in opened if each.is_file() and each.resolve().is_relative_to(Path.cwd())}
    assert path.resolve() in ours
    assert ours <= {each.resolve() for each in model.graph.files}


@pytest.mark.parametrize("target", ["/dev/stdout", "/dev/fd/1", "log.md"])
def test_standard_output_is_added_to(target):
    Path("log.md").write_text("earlier\n")
    with Path("log.md").open("a") as log:
        subprocess.run([*HAOLINE, "inspect", dense(), "--out-md", target], stdout=log, check=True)
    assert Path("log.md").read_text().startswith("earlier\n# ")


KILLED = """
import os, signal
from pathlib import Path
from haoline_analysis.base import files, scratch
os.fsync = lambda _: os.killpg(0, signal.SIGKILL)
{}
"""


@pytest.mark.parametrize("has_unnamed_files", [True, False])
@pytest.mark.parametrize(
    "work",
    [
        "files.write_atomic(Path('out/kept.md'), 'new')",
        "files.write_atomic(Path('out/new.md'), 'new')",
        "files.write_new(Path('out/kept.md'), 'new')",
        "with scratch.folder(Path('out')) as folder: files.write_atomic(folder / 'draft', 'new')",
    ],
)
def test_a_kill_leaves_nothing_behind(work, has_unnamed_files):
    Path("out").mkdir()
    Path("out/kept.md").write_text("old")
    script = KILLED.format(work if has_unnamed_files else f"vars(os).pop('O_TMPFILE', 0)\n{work}")
    assert subprocess.run([sys.executable, "-c", script], start_new_session=True).returncode == -signal.SIGKILL
    for _ in range(3000):
        if os.listdir("out") == ["kept.md"]:  # noqa: PTH208
            break
        time.sleep(0.01)
    assert [path.read_text() for path in Path("out").iterdir()] == ["old"]


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_writing_keeps_modes_and_other_files(has_unnamed_files, monkeypatch):
    if not has_unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    Path("out").mkdir()
    first = files.write_new(Path("out/card.md"), "one")
    first.chmod(0o640)
    assert files.write_new(first, "two") == Path("out/card-2.md")
    files.write_atomic(first, "three")
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"card.md": "three", "card-2.md": "two"}
    assert first.stat().st_mode & 0o777 == 0o640


def test_values_are_not_read_from_a_changed_file():
    model = load(external())
    shutil.copy("net.onnx", "net.data")
    with pytest.raises(HaolineError, match="changed on disk"):
        survey(model)


async def test_a_changed_model_is_said_to_have_changed_and_reloads():
    async with explore(dense()) as driver:
        await driver.press("b 2")
        Path("net.onnx").write_bytes(b"half a downl")
        driver.explorer.look_at_disk()
        await driver.press("ctrl+r")
        assert "changed on disk" in driver.text()
        assert "Not reloaded" in driver.text()
        dense(width=128)
        await driver.press("ctrl+r")
        assert "changed on disk" not in driver.text()
        assert driver.explorer.report.totals.parameters == 64 * 128
        assert driver.explorer.report.scenario.batch_size == 2
        assert driver.explorer.active == 1
