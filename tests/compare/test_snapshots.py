import json
from pathlib import Path

import pytest

from haoline_analysis import analyze
from haoline_analysis.jobs import snapshots
from tests.promises import RELEASED


def test_a_saved_report_gives_the_same_values_as_the_live_one(loaded):
    report = analyze(loaded("mobilenetv3"))
    Path("saved.json").write_text(json.dumps(report.to_dict()))
    live = snapshots.of_report(report)
    assert snapshots.of_file(Path("saved.json")) == live
    assert sum(node.macs for node in live.nodes) == live.figure("macs") == report.totals.macs


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("totals", "weight_bytes"), "many"),
        (("estimate", "latency_ms"), float("nan")),
        (("nodes", 0, "macs"), [1]),
        (("nodes", 0, "macs"), 10**400),
        (("nodes", 0, "op"), 7),
        (("blocks", 0, "children"), None),
        (("risks", 0, "severity"), "grave"),
        (("scenario", "hardware"), None),
        (("scenario", "resolution"), 64),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_value_of_the_wrong_type_is_refused_when_it_is_read(refused, keys, value):
    document = json.loads((RELEASED / "report.json").read_text())
    holder = document
    for key in keys[:-1]:
        holder = holder[key]
    holder[keys[-1]] = value
    Path("bad.json").write_text(json.dumps(document))
    assert "bad.json is a damaged" in refused("compare", RELEASED / "report.json", "bad.json")
