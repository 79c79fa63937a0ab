"""The published measurements of servers, each as the set-up that HaoLine makes of it."""

from __future__ import annotations

import csv
import functools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from haoline_analysis import Scenario, load
from haoline_analysis.hardware.catalog import built_in
from haoline_analysis.hardware.serving.choice import service_for
from haoline_analysis.hardware.serving.constants import backend_of
from haoline_analysis.hardware.serving.setups import Setup
from haoline_analysis.model import Model

FOLDER = Path(__file__).parents[2] / "benchmarks/measurements/serving"
FITTED = "fitted"
GIB = 2**30


class Timed(NamedTuple):
    model: str
    setup: Setup
    field: str  # of a Speed
    measured_ms: float
    use: str

    @property
    def hardware(self) -> str:
        return self.setup.device.id

    @property
    def backend(self) -> str:
        return backend_of(self.setup.server, self.setup.device)

    @property
    def is_prefill(self) -> bool:
        return self.field == "first_token_ms"


class Pooled(NamedTuple):
    model: str
    setup: Setup
    activation_bytes: float
    overhead_bytes: float
    tokens: int


@functools.cache
def model_named(name: str) -> Model:
    sizes = json.loads((FOLDER / "models.json").read_text(encoding="utf-8"))[name]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(sizes), encoding="utf-8")
        return load(folder)


def _table(name: str) -> list[dict[str, str]]:
    with (FOLDER / name).open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def _setup(row: dict[str, str]) -> Setup:
    scenario = Scenario(
        runtime=row["runtime"],
        gpus=int(row["gpus"]),
        quantization=row["quantization"] or None,
        kv_precision=row["kv_precision"] or None,
        batch_size=int(row.get("users", 1)),
        past=int(row.get("past", 0)),
        sequence=max(int(row.get("prompt", 1)), 1),
        output_tokens=max(int(row.get("output", 1)), 1),
        memory_utilization=float(row["utilization"]) if "utilization" in row else None,
    )
    model = model_named(row["model"]).under(scenario)
    service = service_for(model, model.dimensions.bind(scenario).sizes, built_in()[row["hardware"]], scenario)
    assert service is not None
    return service.setup


def timed_rows(use: str | None = None) -> Iterator[Timed]:
    for row in _table("speed.csv"):
        if use not in (None, row["use"]):
            continue
        setup = _setup(row)
        value = float(row["value"])
        field, measured_ms = {
            "prefill_tok_s": ("first_token_ms", 1000 * setup.prompt / value),
            "ttft_ms": ("first_token_ms", value),
            "decode_tok_s_per_request": ("step_ms", 1000 / value),
            "itl_ms": ("inter_token_ms", value),
            "total_output_tok_s": ("batch_ms", 1000 * setup.users * setup.output / value),
        }[row["metric"]]
        yield Timed(row["model"], setup, field, measured_ms, row["use"])


def pooled_rows() -> Iterator[Pooled]:
    for row in _table("memory.csv"):
        sizes = (float(row[key]) * GIB for key in ("activation_gib", "overhead_gib"))
        yield Pooled(row["model"], _setup(row), next(sizes), next(sizes), int(row["kv_tokens"]))
