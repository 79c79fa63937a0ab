"""Fit the latency constants to measurements, by least squares on the logarithm of each time."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from haoline_analysis.hardware.calibration import constants_from, lender
from haoline_analysis.hardware.kernels import Kernels
from haoline_analysis.hardware.latency import time_kernels
from haoline_analysis.hardware.runtimes import RUNTIME_NAMED
from haoline_analysis.hardware.workload import Workload
from haoline_analysis.structure.flow import Floats
from scripts.latency.rows import COLUMNS, SINGLE_LAYERS, LatencyRow

Table = dict[str, Any]

# What the fit starts from, and is pulled towards where the data says little.
GPU_PRIOR: Table = {
    "shared": {"vector": 0.7, "fill": 4000, "stall": 0.2, "padding": 1.0},
    "launch": {"graph_us": 2.0, "jetson_factor": 2.5},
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
        "tensorrt": {"launch_us": 5, "host_us": 8},
    },
}
CPU_PRIOR: Table = {
    "cpu": {"vector": 0.2, "fill": 1000, "stall": 0.5, "launch_us": 2.0},
    "cpu_families": {
        "matmul": {"compute": 0.7, "memory": 1.0},
        "conv": {"compute": 0.7, "memory": 1.0},
        "depthwise": {"compute": 0.2, "memory": 1.0},
        "attention": {"compute": 0.5, "memory": 1.0},
        "norm": {"memory": 1.0},
        "pointwise": {"memory": 1.0},
    },
}
_DEVICE_PRIOR = {"compute": 0.8, "memory": 0.9}
_FEWEST_ROWS = 2  # for a device to get constants of its own
_PULL = 0.25
_DEVICE_PULL = 0.6  # most devices have one source, whose method would otherwise pass for the device's nature
_NUDGE = 1e-5
_SHARES = ("compute", "memory", "layout", "vector", "stall")


class Timer:
    """Times many rows at once. Those that share their constants form one workload, with like kernels merged."""

    def __init__(self, rows: Sequence[LatencyRow]) -> None:
        self.rows = rows
        self.measured = np.log([row.latency_ms for row in rows])
        members = defaultdict(list)
        for position, row in enumerate(rows):
            members[row.hardware, row.runtime, row.cuda_graphs].append(position)
        self.batches = [self._batch(positions) for positions in members.values()]

    def _batch(self, positions: list[int]) -> tuple[list[int], Workload, Floats]:
        tables = [self.rows[position].kernels for position in positions]
        unique, inverse = np.unique(np.concatenate(tables), axis=0, return_inverse=True)
        counts = np.zeros((len(tables), len(unique)))
        np.add.at(counts, (np.repeat(np.arange(len(tables)), list(map(len, tables))), inverse.ravel()), 1)
        columns = dict(zip(COLUMNS, np.ascontiguousarray(unique.T), strict=True))
        # Timing needs no data flow.
        kernels = Kernels(*[np.zeros(0, np.intp)] * len(Kernels._fields))
        kernels = kernels._replace(family=columns.pop("family").astype(np.intp))
        lane = columns.pop("lane").astype(np.intp)
        return positions, Workload(kernels=kernels, lane=lane, tensor_bytes=np.zeros(0), **columns), counts

    def log_errors(self, table: Table) -> Floats:
        times = np.zeros(len(self.rows))
        for positions, work, counts in self.batches:
            row = self.rows[positions[0]]
            constants = constants_from(table, row.device, RUNTIME_NAMED[row.runtime], row.cuda_graphs)
            device_ms = counts @ time_kernels(work, row.device, constants).device
            times[positions] = np.maximum(device_ms, counts @ work.launches * constants.host_us / 1e3)
        errors: Floats = np.log(times) - self.measured
        return errors


def _slots(section: Table) -> list[tuple[Table, str]]:
    found = []
    for key, value in section.items():
        if isinstance(value, dict):
            found += _slots(value)
        elif key not in ("rows", "measured"):
            found.append((section, key))
    return found


class _Problem:
    """The constants of a table as one vector of logarithms."""

    def __init__(self, table: Table, rows: Sequence[LatencyRow]) -> None:
        self.table = table
        self.slots = _slots(table)
        self.start = np.log([section[key] for section, key in self.slots])
        self.timer = Timer(rows)
        self.weights = np.sqrt([row.weight for row in rows])
        devices = table.get("devices", {})
        owners = {id(section): name for name, section in devices.items()}
        self.owner = np.array([owners.get(id(section), "") for section, _ in self.slots])
        self.pull = np.where(self.owner == "", _PULL, _DEVICE_PULL)
        self.lenders = np.array([lender(table, row.device) if devices else "" for row in rows])
        # A row depends on one device's constants only, so every device's can be nudged in the same trial.
        self.trials = defaultdict(list)
        for position, (_, key) in enumerate(self.slots):
            self.trials[key if self.owner[position] else str(position)].append(position)

    def errors(self, values: Floats) -> Floats:
        for (section, key), value in zip(self.slots, np.exp(values).tolist(), strict=True):
            section[key] = value
        errors: Floats = self.weights * self.timer.log_errors(self.table)
        return errors

    def residuals(self, values: Floats) -> Floats:
        return np.concatenate([self.errors(values), self.pull * (values - self.start)])

    def jacobian(self, values: Floats) -> Floats:
        base = self.errors(values)
        slopes = np.zeros((len(base), len(values)))
        for positions in self.trials.values():
            nudged = values.copy()
            nudged[positions] -= _NUDGE
            slope = (base - self.errors(nudged)) / _NUDGE
            for position in positions:
                owner = self.owner[position]
                slopes[:, position] = slope * (self.lenders == owner) if owner else slope
        return np.vstack([slopes, np.diag(self.pull)])


def _fit(table: Table, rows: Sequence[LatencyRow], shares: Sequence[str]) -> Table:
    problem = _Problem(table, rows)
    upper = [0.0 if key in shares else np.inf for _, key in problem.slots]  # a share of a peak cannot pass 1
    best = least_squares(
        problem.residuals, problem.start, problem.jacobian, (-np.inf, upper), loss="soft_l1", f_scale=0.15, ftol=1e-3
    ).x
    for (section, key), value in zip(problem.slots, np.exp(best), strict=True):
        section[key] = float(f"{value:.3g}")
    return table


def fit_gpus(rows: Sequence[LatencyRow]) -> Table:
    """Transformers built without plugins are left out: the constants are for fused attention."""
    rows = [row for row in rows if not row.is_plain_transformer]
    table = copy.deepcopy(GPU_PRIOR)
    table["devices"] = {}
    for name, count in sorted(Counter(row.hardware for row in rows if row.group != SINGLE_LAYERS).items()):
        if count >= _FEWEST_ROWS:
            runtimes = sorted({row.runtime for row in rows if row.hardware == name})
            table["devices"][name] = {**_DEVICE_PRIOR, "rows": count, "measured": runtimes}
    return _fit(table, rows, _SHARES)


def fit_cpus(rows: Sequence[LatencyRow]) -> Table:
    """Caches let a CPU's kernels move more than its memory's bandwidth, so those shares may pass 1."""
    return _fit(copy.deepcopy(CPU_PRIOR), rows, ("compute", "vector", "stall"))
