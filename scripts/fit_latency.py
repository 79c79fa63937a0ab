"""Fit the latency model's constants to published measurements, and measure its error on unseen model families.

    python -m scripts.fit_latency FOLDER [--write]

FOLDER holds measured.csv (graph, hardware, runtime, precision, shape, latency_ms, source) and graphs/NAME.onnx.gz.
"""

from __future__ import annotations

import argparse
import copy
import csv
import gzip
import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from haoline_analysis import formats
from haoline_analysis.base.files import write_atomic
from haoline_analysis.hardware.calibration import constants_from, nearest_relative
from haoline_analysis.hardware.catalog import built_in
from haoline_analysis.hardware.latency import time_kernels
from haoline_analysis.hardware.workload import Workload, workload
from haoline_analysis.model import Model
from haoline_analysis.structure.flow import Floats

OUTPUT = Path(__file__).parents[1] / "profiles/calibration/latency.json"

# What the fit starts from, and is pulled towards where the data says little.
PRIOR: dict[str, Any] = {
    "shared": {"vector": 0.7, "fill": 4000, "stall": 0.2, "padding": 1.0},
    "families": {
        "matmul": {"compute": 0.9, "memory": 0.7},
        "conv": {"compute": 0.7, "memory": 0.6},
        "depthwise": {"compute": 0.3, "memory": 0.7},
        "attention": {"compute": 0.6, "memory": 0.7},
        "norm": {"memory": 0.6},
        "pointwise": {"memory": 0.8},
    },
    "runtimes": {
        "eager": {"layout": 0.7, "launch_us": 5, "host_us": 40},
        "compiled": {"launch_us": 5, "host_us": 20},
        "tensorrt": {"launch_us": 5},
    },
}
PULL = 0.4
# Variants of one architecture are left out together.
RELATIVES = {"deit": "vit", "resnext": "resnet", "efficientnet": "mobilenet", "mobilenetv": "mobilenet"}
COVERAGE = 80  # percent of measurements that a range should hold

Table = dict[str, Any]


@dataclass(frozen=True)
class Row:
    group: str
    family: str
    hardware: str
    runtime: str
    work: Workload
    latency_ms: float


def read_rows(folder: Path) -> list[Row]:
    models: dict[str, Model] = {}
    rows = []
    with (folder / "measured.csv").open() as stream, tempfile.TemporaryDirectory() as scratch:
        for line in csv.DictReader(stream):
            if line["graph"] not in models:
                path = Path(scratch, "model.onnx")
                path.write_bytes(gzip.decompress((folder / f"graphs/{line['graph']}.onnx.gz").read_bytes()))
                models[line["graph"]] = Model(formats.read(path))
            model, shape = models[line["graph"]], tuple(map(int, line["shape"].split("x")))
            costs = model.costs({port.name: shape for port in model.graph.inputs})
            work = workload(model, costs, line["runtime"], built_in()[line["hardware"]], line["precision"])
            stem = re.split(r"[^a-z]", line["graph"])[0]
            group = f"{line['source']}/{line['runtime']}"
            family = RELATIVES.get(stem, stem)
            rows.append(Row(group, family, line["hardware"], line["runtime"], work, float(line["latency_ms"])))
    return rows


def log_errors(table: Table, rows: Sequence[Row]) -> Floats:
    known = built_in()
    constants = {}
    for hardware, runtime in {(row.hardware, row.runtime) for row in rows}:
        fitted = [known[name] for name in table["devices"]]
        source = hardware if hardware in table["devices"] else nearest_relative(known[hardware], fitted).id
        constants[hardware, runtime] = constants_from(table, source, runtime)
    times = [time_kernels(r.work, known[r.hardware], constants[r.hardware, r.runtime]).total_ms for r in rows]
    return np.log(np.array(times) / [row.latency_ms for row in rows])


def fit(rows: Sequence[Row]) -> Table:
    table = copy.deepcopy(PRIOR)
    table["devices"] = {name: {"compute": 0.8, "memory": 0.9} for name in sorted({row.hardware for row in rows})}
    sections = [table["shared"], *(part for key in ("families", "runtimes", "devices") for part in table[key].values())]
    slots = [(section, key) for section in sections for key in section]
    start = np.log([section[key] for section, key in slots])

    def residuals(values: Floats) -> Floats:
        for (section, key), value in zip(slots, np.exp(values), strict=True):
            section[key] = float(value)
        return np.concatenate([log_errors(table, rows), PULL * (values - start)])

    # A share of a peak cannot pass 1.
    upper = [0.0 if key in ("compute", "memory", "layout", "vector", "stall") else np.inf for _, key in slots]
    best = least_squares(residuals, start, bounds=(-np.inf, upper), loss="soft_l1", f_scale=0.2, ftol=1e-3).x
    for (section, key), value in zip(slots, np.exp(best), strict=True):
        section[key] = float(f"{value:.3g}")
    return table


def left_out(rows: Sequence[Row], by: str) -> Floats:
    """Each row's error under a fit that never saw its family, or its device."""
    errors = np.zeros(len(rows))
    for value in sorted({getattr(row, by) for row in rows}):
        held = np.array([getattr(row, by) == value for row in rows])
        table = fit([row for row, out in zip(rows, held, strict=True) if not out])
        errors[held] = log_errors(table, [row for row, out in zip(rows, held, strict=True) if out])
    return errors


def spread(errors: Floats) -> float:
    return round(float(np.exp(np.percentile(np.abs(errors), COVERAGE))), 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--write", action="store_true", help=f"replace {OUTPUT.name}")
    arguments = parser.parse_args()
    rows = read_rows(arguments.folder)
    table = fit(rows)
    columns = [log_errors(table, rows), left_out(rows, "family"), left_out(rows, "hardware")]
    groups = defaultdict(list)
    for position, row in enumerate(rows):
        groups[row.group].append(position)
    print("| Source and runtime | Rows | Families | Fitted | Family left out | Device left out |")
    print("|---|---|---|---|---|---|")
    for group, members in sorted(groups.items()):
        cells = [np.percentile(100 * np.abs(np.expm1(errors[members])), [50, 90]) for errors in columns]
        families = len({rows[member].family for member in members})
        print(f"| {group} | {len(members)} | {families} | " + " | ".join(f"{a:.1f} / {b:.0f}" for a, b in cells) + " |")
    for name, device in table["devices"].items():
        device["measured"] = sorted({row.runtime for row in rows if row.hardware == name})
    runtimes = np.array([row.runtime for row in rows])
    spreads = {runtime: spread(columns[1][runtimes == runtime]) for runtime in table["runtimes"]}
    spreads["uncalibrated"] = max(spread(columns[2]), round(1.1 * max(spreads.values()), 2))
    spreads["unvalidated"] = 3.0  # a judgement: there is nothing to measure it on
    print(json.dumps(spreads))
    if arguments.write:
        write_atomic(OUTPUT, json.dumps({"format_version": 1, **table, "spread": spreads}, indent=2) + "\n")


if __name__ == "__main__":
    main()
