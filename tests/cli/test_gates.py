import json
from pathlib import Path

import pytest

from tests.engines import write_engine, write_json, write_profile
from tests.nets import Net


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ("parameters>30M", 0),
        (" Params > 20 m ", 1),
        ("parameters>25530472", 0),
        ("parameters>=25,530,472", 1),
        ("flops>8G", 1),
        ("flops>10G", 0),
        ("weights>100MB", 1),
        ("weights>100MiB", 0),
        ("memory>8GB", 0),
        ("latency>500us", 1),
        ("latency>1s", 0),
        ("throughput<1M", 1),
        ("risk>=high", 0),
        ("risk>=warning", 1),
    ],
)
def test_gates(haoline, zoo, rule, status):
    got, out, err = haoline("inspect", zoo("resnet50"), "--fail-on", rule, "--fail-on", "nodes>999", "--json")
    assert (got, [gate["failed"] for gate in json.loads(out)["gates"]]) == (status, [bool(status), False])
    assert ("FAILED" in err) == bool(status)


@pytest.mark.parametrize(
    "rule",
    ["paramz>20M", "parameters", "latency>5", "memory>8Gbit", "risk>=bad", "risk>high", "risk<high", "flops>nan", ""],
)
def test_an_unknown_rule_is_an_error(refused, zoo, rule):
    assert refused("inspect", zoo("unet"), "--fail-on", rule)


@pytest.mark.parametrize(
    ("rule", "status"), [("macs>10", 1), ("macs>100", 2), ("macs<100", 2), ("latency>1s", 2), ("parameters>100", 0)]
)
def test_a_lower_bound_can_fail_a_gate_but_never_pass_one(haoline, rule, status):
    net = Net()
    net.Odd(net.MatMul(net.input([1, 4]), net.weight(4, 4)), domain="acme")
    assert haoline("inspect", net.save(), "--fail-on", rule)[0] == status


def test_an_unknown_figure_is_an_error(haoline):
    status, _, err = haoline("inspect", write_json({"Layers": ["a"]}), "--fail-on", "parameters>1T")
    assert (status, err.count("\n"), "parameters is unknown" in err) == (2, 1, True)


def secret_models():
    net = Net(prefix="secret")
    x = net.Secret(
        net.input(["secret_batch", "secret_len", 8], "secret_in"), domain="secret", name="/secret/a/N", secret="secret"
    )
    for n in range(2):
        net.MatMul(
            net.Relu("secret_in", name=f"/secret/secret.{n}/Relu"), net.absent(8, 8), name=f"/secret/secret.{n}/M"
        )
    net.initializers[0].external_data[0].value = "secret.bin"
    Path("secret").mkdir()
    Path("secret/secret.onnx.triage.json").write_text(
        '{"format_version": 1, "decisions": {"custom-op:secret.secret": {"state": "accepted", "note": "secret"}}}'
    )
    yield [net.save(x, path="secret/secret.onnx"), "--shape", "secret_in=2x3x8"]
    yield [
        write_engine("secret/secret.plan", parameters=False),
        "--profile",
        write_profile([("conv + relu", 1)], "secret/secret.json"),
    ]


def test_redaction_hides_names_everywhere_and_changes_no_figure(haoline):
    for model in secret_models():
        plain, hidden = (
            json.loads(haoline("inspect", *model, *flag, "--json")[1]) for flag in ([], ["--redact-names"])
        )
        assert all(plain[key] == hidden[key] for key in ("totals", "estimate"))
        assert [risk["state"] for risk in plain["risks"]] == [risk["state"] for risk in hidden["risks"]]
        for command in (
            ["inspect"],
            ["inspect", "--json"],
            ["summarize", "--show-prompt"],
            ["summarize", "--out-md", "card.md"],
        ):
            assert "secret" in haoline("inspect", *model)[1]
            assert "secret" not in haoline(*command, *model, "--redact-names")[1].lower()
        assert "secret" not in Path("card.md").read_text().lower()
