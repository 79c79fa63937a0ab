import json
from pathlib import Path

import pytest

from haoline_analysis import HaolineError, analyze, load
from haoline_analysis.base import plugins
from haoline_analysis.risks.custom import read_rules
from tests.nets import Net

RULES = """\
format_version: 1
rules:
  - id: wide-conv
    severity: high
    title: Convolutions over budget
    fix: Use groups.
    match:
      op: [Conv]
      name: layer4
      dtype: fp32
      parameters: "> 2.2M"
"""


@pytest.mark.parametrize(
    "content",
    [
        RULES.encode(),
        RULES.replace("\n", "  \r\n").encode("utf-8-sig"),
        RULES.upper()
        .replace("[CONV]", "conv, Gemm")
        .replace("FP32", "Float32")
        .replace('"> 2.2M"', "' >2,200,000'")
        .encode("utf-16"),
    ],
)
def test_a_rule_matches_however_it_was_saved(loaded, content):
    Path("rules.yaml").write_bytes(content)
    finding = analyze(loaded("resnet50"), rules=["rules.yaml"]).to_dict()["risks"][0]
    assert (finding["id"], finding["severity"]) == ("wide-conv", "high")
    assert finding["nodes"] == [f"/layer4/layer4.{n}/conv2/Conv" for n in range(3)]


def test_rules_come_from_settings_and_count_in_gates(haoline, zoo):
    Path("team.yaml").write_text(RULES)
    Path("haoline.toml").write_text('rules = "team.yaml"')
    assert [haoline("inspect", zoo(name), "--fail-on", "risk>=high")[0] for name in ("resnet50", "unet")] == [1, 0]


@pytest.mark.parametrize(
    ("old", "new", "word"),
    [
        ("parameters", "paramters", "Did you mean parameters?"),
        ('"> 2.2M"', "> 2.2M", "Put quotes"),
        ("> 2.2M", "> __import__('os').mkdir('ran')", "not a figure"),
        ('"> 2.2M"', "!!python/object/apply:os.mkdir [ran]", "not plain text"),
        ("layer4", '"layer("', "not a regular expression"),
        ("high", "hihg", "Did you mean high?"),
        ("format_version: 1", "format_version: 2", "Upgrade"),
        (RULES, "", "expected the keys"),
    ],
)
def test_bad_rules_are_refused_and_never_run(refused, zoo, old, new, word):
    Path("rules.yaml").write_text(RULES.replace(old, new))
    assert word in refused("inspect", zoo("unet"), "--rules", "rules.yaml")
    assert not Path("ran").exists()


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    def install(module, body):
        (tmp_path / f"{module}.py").write_text(f"from haoline_analysis import Finding\ndef rule(report):\n    {body}\n")
        (tmp_path / "team-1.dist-info").mkdir()
        (tmp_path / "team-1.dist-info/METADATA").write_text("Name: team\nVersion: 1\n")
        (tmp_path / "team-1.dist-info/entry_points.txt").write_text(f"[haoline.rules]\nteam = {module}:rule\n")
        monkeypatch.syspath_prepend(tmp_path)
        plugins.installed.cache_clear()

    yield install
    plugins.installed.cache_clear()


def test_an_entry_point_adds_a_rule(plugin, haoline, zoo):
    plugin(
        "good_rule", "yield Finding('team', 'high', f'{len(report.to_dict()[\"nodes\"])} nodes', 'Why.', 'Fix.', (0,))"
    )
    assert json.loads(haoline("inspect", zoo("unet"), "--json")[1])["risks"][0]["title"] == "69 nodes"


def test_a_broken_plugin_fails_closed(plugin, refused, zoo):
    plugin("bad_rule", "return 1 / 0")
    assert "The installed rule team failed: ZeroDivisionError" in refused("inspect", zoo("unet"))


def test_a_rule_on_an_unknown_figure_does_not_pass_by_default():
    net = Net()
    net.Warp(net.Relu(net.input([1, 8])), domain="acme")
    Path("r.yaml").write_text('- {id: heavy, severity: high, match: {flops: "> 1M"}}')
    found = [finding for finding in analyze(load(net.save()), rules=["r.yaml"]).risks if finding.id == "heavy"]
    assert [(finding.key, finding.severity, finding.nodes) for finding in found] == [("heavy:unknown", "high", (1,))]


@pytest.mark.parametrize("second", ["parameters", "Parameters"])
def test_a_repeated_key_is_refused_with_its_line(second, tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text(f'rules:\n- id: big\n  match:\n    parameters: "> 1"\n    {second}: "< 9"\n')
    with pytest.raises(HaolineError, match="parameters is repeated on line 5"):
        read_rules(path)
