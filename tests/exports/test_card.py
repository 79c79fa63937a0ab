import hashlib
import re
import shlex
from pathlib import Path

import pytest

from haoline_analysis.exports import provenance
from tests.nets import Net

RULES = "rules:\n- id: mine\n  match:\n    op: MatMul\n"


@pytest.fixture
def model():
    net = Net()
    net.MatMul(net.input(["batch", 8], "x"), net.weight(8, 8))
    return net.save(path="my net.onnx")


def card(haoline, *arguments):
    haoline("inspect", *arguments, "--out-md", "card.md")
    return Path("card.md").read_text()


def test_it_leads_with_the_verdict_and_ends_with_what_reproduces_it(model, haoline):
    Path("team.yaml").write_text(RULES)
    flags = ["--shape", "x=4x8", "--cuda-graphs", "--precision", "fp16", "--rules", "team.yaml", "--triage", "t.json"]
    written = card(haoline, model, *flags, "--hardware", "l4", "--fail-on", "parameters>1")
    titles = re.findall("^## (.*)", written, re.MULTILINE)
    assert titles[:3] + titles[-1:] == ["Gates", "Risks", "Model", "To reproduce"]
    assert re.search("^It fits the .*L4", written.partition("##")[0], re.MULTILINE)
    assert hashlib.sha256(model.read_bytes()).hexdigest() in written
    command = shlex.split(re.search("```sh\n(haoline inspect.*)", written)[1])
    assert "t.json" in command
    assert card(haoline, *command[2:]) == written


def test_a_large_model_is_hashed_in_part_and_says_so(model, haoline, monkeypatch):
    monkeypatch.setattr(provenance, "_WHOLE_BYTES", 100)
    monkeypatch.setattr(provenance, "_HEAD_BYTES", 10)
    assert f"of its first 10 B {hashlib.sha256(model.read_bytes()[:10]).hexdigest()}" in card(haoline, model)


def test_redaction_hides_the_file_in_the_command(model, haoline):
    written = card(haoline, model, "--redact-names")
    assert "my net" not in written
    assert "--redact-names" in written
