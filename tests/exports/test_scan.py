import hashlib
import json
import os
from pathlib import Path

import pytest

from scripts.driver import explore
from tests.nets import Net


@pytest.fixture
def scan(haoline):
    Path("models/deep").mkdir(parents=True)
    Path("models/bad.onnx").write_text("not a model")
    for name, width in (("small", 8), ("deep/large", 64)):
        net = Net()
        net.linear(net.input([1, width]), width, width)
        net.save(path=f"models/{name}.onnx")
    return lambda *flags: {r["path"]: r for r in json.loads(haoline("scan", "models", "--json", *flags)[1])["models"]}


def test_a_bad_file_is_a_row_and_a_rerun_skips(scan):
    rows = scan("--sort", "parameters")
    assert [row.get("parameters") for row in rows.values()] == [64 * 65, 8 * 9, None]
    assert rows["bad.onnx"]["error"]
    assert Path(f"haoline-scan/{rows['small.onnx']['report']}.html").is_file()
    assert {path: row["skipped"] for path, row in scan("--where", "params>1k").items()} == {"deep/large.onnx": True}


def test_a_checksum_finds_a_change_that_kept_size_and_time(scan):
    path = Path("models/small.onnx")
    data, status = path.read_bytes(), path.stat()
    assert scan("--checksum")["small.onnx"]["sha256"] == hashlib.sha256(data).hexdigest()
    path.write_bytes(data.replace(b"\0\0\x80\x3f", b"\0\0\0\0", 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [name for name, row in scan("--checksum").items() if row["changed"]] == ["small.onnx"]


def test_a_damaged_index_is_left_alone(scan, haoline):
    Path("haoline-scan").mkdir()
    Path("haoline-scan/index.json").write_text("{")
    assert (haoline("scan", "models")[0], Path("haoline-scan/index.json").read_text()) == (2, "{")


def test_the_folder_is_refused_when_it_holds_no_models(haoline):
    Path("empty").mkdir()
    status, _, error = haoline("scan", "empty")
    assert (status, "holds no model files" in error) == (2, True)


async def test_the_explorer_browses_a_folder(scan):
    async with explore(Path("models"), (100, 24)) as driver:
        assert all(name in driver.text() for name in ("bad.onnx", "deep/large.onnx", "small.onnx"))
        await driver.press("s g enter")
        assert driver.text().split()[0] == "large.onnx"
        await driver.press("escape")
        assert "3 models" in driver.text()
