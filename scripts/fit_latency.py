"""Fit the latency and memory constants to the stored measurements, and measure the error on what a fit never saw.

    python -m scripts.fit_latency [--write]

The measurements are in benchmarks/measurements.
"""

from __future__ import annotations

import argparse
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from haoline_analysis.base.files import write_atomic
from haoline_analysis.structure.flow import Floats
from scripts.latency import allocators
from scripts.latency.fitting import Table, Timer, fit_cpus, fit_gpus
from scripts.latency.rows import SINGLE_LAYERS, LatencyRow, read_rows

ROOT = Path(__file__).parents[1]
CONSTANTS = ROOT / "profiles/calibration/latency.json"
PAGE = ROOT / "docs/accuracy.md"
FOLDS = 8
COVERAGE = 80  # percent of measurements that a range should hold
_UNVALIDATED = 3.0  # a judgement: there is nothing to measure it on


def left_out(rows: Sequence[LatencyRow], fit: Callable[[Sequence[LatencyRow]], Table], by: str) -> Floats:
    """Give each row's error under a fit that never saw its family, or its device."""
    counts = Counter(getattr(row, by) for row in rows if row.group != SINGLE_LAYERS)
    fold_of = {value: rank % FOLDS for rank, (value, _) in enumerate(counts.most_common())}
    folds = np.array([fold_of[getattr(row, by)] for row in rows])
    timer = Timer(rows)
    errors = np.zeros(len(rows))
    for fold in np.unique(folds):
        table = fit([row for row, own in zip(rows, folds, strict=True) if own != fold])
        errors[folds == fold] = timer.log_errors(table)[folds == fold]
    return errors


def spread(errors: Floats) -> float:
    return round(float(np.exp(np.nanpercentile(np.abs(errors), COVERAGE))), 2)


def spreads(rows: Sequence[LatencyRow], errors: Floats) -> dict[str, float]:
    """`errors` has three lines: fitted, with the family left out, and with the device left out."""
    is_plain = np.array([row.is_plain_transformer for row in rows])
    counts = np.array([row.group != SINGLE_LAYERS and row.device.is_gpu for row in rows]) & ~is_plain
    runtimes = np.array([row.runtime for row in rows])
    found = {str(name): spread(errors[1, counts & (runtimes == name)]) for name in np.unique(runtimes[counts])}
    found["uncalibrated"] = max(spread(errors[2, counts]), round(1.1 * max(found.values()), 2))
    return found | {"unvalidated": _UNVALIDATED, "plain_build": spread(errors[0, is_plain])}


def cell(errors: Floats) -> str:
    if np.isnan(errors).all():
        return "–"
    return " / ".join(f"{value:.0f}" for value in np.percentile(100 * np.abs(np.expm1(errors)), [50, 90]))


def latency_table(rows: Sequence[LatencyRow], errors: Floats) -> Iterator[str]:
    yield "| Measurements | Rows | Families | Devices | Fitted | Family left out | Device left out |"
    yield "|---|---|---|---|---|---|---|"
    for group in sorted({row.group for row in rows}):
        members = [position for position, row in enumerate(rows) if row.group == group]
        counts = [len(members), *(len({getattr(rows[m], by) for m in members}) for by in ("family", "hardware"))]
        yield f"| {' | '.join([group, *map(str, counts), *map(cell, errors[:, members])])} |"


def memory_table(measured: dict[str, list[allocators.Ratio]]) -> Iterator[str]:
    yield "| Runtime | Models | Measured over alive | Factor | Estimate over measured, each model left out |"
    yield "|---|---|---|---|---|"
    for runtime, ratios in sorted(measured.items()):
        values = [ratio.value for ratio in ratios]
        unseen = [allocators.factors([r for r in ratios if r is not one])["usual"] / one.value for one in ratios]
        spans = [f"{min(each):.2f} to {max(each):.2f}" for each in (values, unseen)]
        yield f"| {runtime} | {len(ratios)} | {spans[0]} | {allocators.factors(ratios)['usual']} | {spans[1]} |"


def with_table(page: str, lines: list[str]) -> str:
    """Replace the table that has the same header."""
    return re.sub(rf"^{re.escape(lines[0])}\n(\|.*\n)+", lambda _: "\n".join(lines) + "\n", page, flags=re.MULTILINE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help=f"replace {CONSTANTS.name} and the tables in {PAGE.name}")
    arguments = parser.parse_args()
    everything = read_rows()
    gpus = [row for row in everything if row.device.is_gpu]
    cpus = [row for row in everything if not row.device.is_gpu]
    rows = [*gpus, *cpus]
    table = fit_gpus(gpus) | fit_cpus(cpus)
    by_family = [*left_out(gpus, fit_gpus, "family"), *left_out(cpus, fit_cpus, "family")]
    by_device = [*left_out(gpus, fit_gpus, "hardware"), *[np.nan] * len(cpus)]
    errors = np.array([Timer(rows).log_errors(table), by_family, by_device])
    measured = allocators.ratios()
    table["allocators"] = {runtime: allocators.factors(ratios) for runtime, ratios in sorted(measured.items())}
    table["spread"] = spreads(rows, errors)
    page = PAGE.read_text(encoding="utf-8")
    for lines in (list(latency_table(rows, errors)), list(memory_table(measured))):
        print(*lines, "", sep="\n")
        page = with_table(page, lines)
    if arguments.write:
        write_atomic(CONSTANTS, json.dumps({"format_version": 2, **table}, indent=2) + "\n")
        write_atomic(PAGE, page)


if __name__ == "__main__":
    main()
