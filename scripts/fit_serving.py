"""Fit the serving constants to the stored measurements, and measure the error on what a fit never saw.

    python -m scripts.fit_serving [--write]

The measurements are in benchmarks/measurements/serving.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from haoline_analysis.base.files import write_atomic
from haoline_analysis.hardware.serving.constants import CUDA, METAL, PAGED, Shares
from haoline_analysis.hardware.serving.room import budget_bytes, memory_of
from haoline_analysis.structure.flow import Floats
from scripts.fit_latency import PAGE, ROOT, cell, spread, with_table
from scripts.serving.fitting import PRIORS, fit_memory, fit_shares, log_errors, pool_error
from scripts.serving.rows import FITTED, Pooled, Timed, pooled_rows, timed_rows

CONSTANTS = ROOT / "profiles/calibration/serving.json"
_LEAST_SPREAD = 1.2  # a few sources, each with one method, agree better than a user's own run will
_SERVERS_PREFILL_SPREAD = 2.0  # a judgement: there are two measurements
_TITLES = {PAGED: "vLLM, SGLang, TensorRT-LLM", CUDA: "llama.cpp, CUDA and ROCm", METAL: "llama.cpp, Metal"}
_UNFITTED = {
    "further": "Other points of the same runs",
    "2024": "Software of 2024",
    "mi300x": "vLLM of 2024 on the MI300X",
}


def left_out(backend: str, rows: Sequence[Timed], by: str) -> Floats:
    """Give each row's error under a fit that never saw its model, or its device."""
    values = np.array([getattr(row, by) for row in rows])
    errors = np.zeros(len(rows))
    for value in np.unique(values):
        shares = fit_shares(backend, [row for row in rows if getattr(row, by) != value])
        errors[values == value] = log_errors([row for row in rows if getattr(row, by) == value], shares)
    return errors


def _line(title: str, rows: Sequence[Timed | Pooled], errors: Floats) -> str:
    counts = [len(rows), len({row.model for row in rows}), len({row.setup.device.id for row in rows})]
    return f"| {' | '.join([title, *map(str, counts), *map(cell, errors)])} |"


def fit_backend(backend: str, rows: Sequence[Timed]) -> tuple[dict[str, Any], list[str]]:
    """Give one backend's constants, and its lines of the table."""
    shares = fit_shares(backend, rows)
    errors = np.array([log_errors(rows, shares), left_out(backend, rows, "model"), left_out(backend, rows, "hardware")])
    lines = []
    spreads = {}
    for phase, title in (("decode", "decode"), ("prefill", "first token")):
        members = [n for n, row in enumerate(rows) if row.is_prefill == (phase == "prefill")]
        lines.append(_line(f"{_TITLES[backend]}: {title}", [rows[n] for n in members], errors[:, members]))
        spreads[phase] = max(spread(errors[2, members]), _LEAST_SPREAD)
    if backend == PAGED:
        spreads["prefill"] = _SERVERS_PREFILL_SPREAD
    return {"shares": shares._asdict(), "spread": spreads, "devices": sorted({row.hardware for row in rows})}, lines


def pool_line(rows: Sequence[Pooled]) -> str:
    fitted = [pool_error(row, fit_memory(rows)) for row in rows]
    unseen = [pool_error(row, fit_memory([other for other in rows if other.model != row.model])) for row in rows]
    return _line("vLLM: tokens in the KV pool", rows, np.array([fitted, unseen, [np.nan] * len(rows)]))


def _fits(row: Timed, constants: dict[str, Any]) -> bool:
    return memory_of(row.setup, row.setup.stack.whole, constants).total <= (budget_bytes(row.setup) or 0)


def unfitted_table(rows: Sequence[Timed], constants: dict[str, Any]) -> Iterator[str]:
    """Leave out the runs whose users do not all fit, for which no speed is given."""
    yield "| Never fitted | Rows | Error | Measured over estimate, median |"
    yield "|---|---|---|---|"
    for use, title in _UNFITTED.items():
        for backend, fit in constants["backends"].items():
            members = [row for row in rows if (row.use, row.backend) == (use, backend) and _fits(row, constants)]
            if members:
                errors = log_errors(members, Shares(**fit["shares"]))
                name = title if use == "mi300x" else f"{title}: {_TITLES[backend]}"
                yield f"| {name} | {len(members)} | {cell(errors)} | {np.exp(-np.median(errors)):.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help=f"replace {CONSTANTS.name} and the tables in {PAGE.name}")
    arguments = parser.parse_args()
    rows = list(timed_rows())
    pools = list(pooled_rows())
    lines = ["| Serving | Rows | Models | Devices | Fitted | Model left out | Device left out |", "|---" * 7 + "|"]
    backends = {}
    for backend in PRIORS:
        backends[backend], own = fit_backend(backend, [r for r in rows if (r.backend, r.use) == (backend, FITTED)])
        lines += own
    constants = {"format_version": 1, "backends": backends, "memory": fit_memory(pools)}
    page = PAGE.read_text(encoding="utf-8")
    for table in ([*lines, pool_line(pools)], list(unfitted_table(rows, constants))):
        print(*table, "", sep="\n")
        page = with_table(page, table)
    if arguments.write:
        write_atomic(CONSTANTS, json.dumps(constants, indent=2) + "\n")
        write_atomic(PAGE, page)


if __name__ == "__main__":
    main()
