"""Least squares on the logarithm of time, with each constant held loosely to a prior."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import least_squares

from haoline_analysis.hardware.serving.constants import CUDA, METAL, PAGED, Doubt, Shares
from haoline_analysis.hardware.serving.room import budget_bytes, room_of
from haoline_analysis.hardware.serving.speed import Stage, speed_of
from haoline_analysis.structure.flow import Floats
from scripts.serving.rows import Pooled, Timed

# The starting values, and those of them that are fitted. The servers' shares are from published kernel times.
PRIORS = {
    PAGED: (
        Shares(bandwidth=0.83, cache=0.82, compute=0.78, attention=0.55, layer_us=60, user_us=20),
        ("layer_us", "user_us"),
    ),
    CUDA: (
        Shares(0.85, cache=0.82, compute=0.6, attention=0.3, layer_us=60, unpacking=0.2, traffic=150, expert_rows=32),
        ("bandwidth", "layer_us", "compute", "unpacking", "expert_rows"),
    ),
    METAL: (
        Shares(
            0.85,
            cache=0.6,
            compute=0.7,
            attention=0.3,
            layer_us=120,
            user_us=200,
            unpacking=0.1,
            traffic=150,
            expert_rows=32,
        ),
        ("bandwidth", "user_us", "layer_us", "compute", "unpacking", "expert_rows"),
    ),
}
_PRIOR_WEIGHT = 0.1
_OUTLIER = 0.2  # errors beyond this count in proportion, not squared
_NO_DOUBT = Doubt(1, 1)


def log_errors(rows: Sequence[Timed], shares: Shares) -> Floats:
    found = []
    for row in rows:
        stages = [Stage(row.setup.stack.whole, row.setup.device, shares)]
        found.append(math.log(getattr(speed_of(row.setup, stages, stages, _NO_DOUBT), row.field) / row.measured_ms))
    return np.array(found)


def fit_shares(backend: str, rows: Sequence[Timed]) -> Shares:
    prior, free = PRIORS[backend]

    def shares(steps: Floats) -> Shares:
        return prior._replace(**{name: getattr(prior, name) * math.exp(s) for name, s in zip(free, steps, strict=True)})

    def residuals(steps: Floats) -> Floats:
        return np.concatenate([log_errors(rows, shares(steps)), _PRIOR_WEIGHT * steps])

    found = least_squares(residuals, np.zeros(len(free)), loss="soft_l1", f_scale=_OUTLIER, ftol=1e-4)
    return Shares(*(float(f"{value:.3g}") for value in shares(found.x)))


def fit_memory(rows: Sequence[Pooled]) -> dict[str, float]:
    """Activations are so many bytes for each logit of a full batch, and for each hidden value of a full step."""
    sizes = [[r.setup.stack.vocabulary * r.setup.step_users, r.setup.stack.hidden * r.setup.step_tokens] for r in rows]
    factors = np.linalg.lstsq(np.array(sizes, dtype=float), np.array([row.activation_bytes for row in rows]))[0]
    return {
        "vocabulary_bytes": round(float(factors[0]), 2),
        "hidden_bytes": round(float(factors[1]), 2),
        "overhead_bytes": round(np.median([row.overhead_bytes for row in rows if row.setup.layout.gpus == 1])),
        "parallel_overhead_bytes": round(np.median([row.overhead_bytes for row in rows if row.setup.layout.gpus > 1])),
    }


def pool_error(row: Pooled, memory: dict[str, float]) -> float:
    tokens = room_of(row.setup, budget_bytes(row.setup) or 0, {"memory": memory}).tokens
    return math.log((tokens or 1) / row.tokens)
