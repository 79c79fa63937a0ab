import csv
import json
import re
from pathlib import Path

import jsonschema
import pytest

from tests.engines import LAYERS, write_engine, write_profile
from tests.nets import Net

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/report.schema.json").read_text())
NAMES = ["<script>alert(1)<script>", "=cmd()", "a|b", "\x1b[31mred", "[bold]x"]


def hostile(path, width):
    net = Net()
    x = net.input([1, width])
    for name in NAMES:
        x = net.MatMul(x, net.weight(width, width), name=name)
    return net.save(path=path)


@pytest.mark.parametrize("command", [["inspect", "a.onnx"], ["compare", "a.onnx", "b.onnx"]])
def test_names_stay_text(haoline, command):
    hostile("a.onnx", 8), hostile("b.onnx", 9)
    status, out, _ = haoline(*command, "--out-html", "r.html", "--out-md", "r.md", "--layer-csv", "r.csv")
    html, markdown, table = (Path(f"r.{suffix}").read_text() for suffix in ("html", "md", "csv"))
    assert status == 0
    assert "\x1b" not in out + html + markdown + table
    assert "&lt;script&gt;" in html
    assert not re.search(r"<script|(src|href)=\"?(http|//)", html)
    assert not re.search(r"(?<!\\)<script|a\|b", markdown)
    assert "'=cmd()" in [row["name"] for row in csv.DictReader(table.splitlines())]


def test_the_card_links_its_charts(haoline, zoo):
    assert haoline("inspect", zoo("mobilenetv3"), "--out-md", "card.md", "--assets-dir", "assets")[0] == 0
    links = re.findall(r"!\[.*\]\((.*)\)", Path("card.md").read_text())
    assert len(links) >= 4
    assert all(Path(link).read_bytes().startswith(b"\x89PNG") for link in links)


def test_reports_follow_the_schema(haoline, zoo):
    unknown = Net()
    unknown.Relu(unknown.Mystery(unknown.input([1, 4]), domain="custom"))
    for arguments in (
        [zoo("mobilenetv3"), "--fail-on", "parameters>1M"],
        [write_engine(), "--profile", write_profile([(LAYERS[0][0], 0.02)])],
        [unknown.save()],
    ):
        document = json.loads(haoline("inspect", *arguments, "--json")[1])
        jsonschema.validate(document, SCHEMA)
        assert set(document) <= set(SCHEMA["properties"])
    document["totals"]["macs"] = "many"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, SCHEMA)
