"""Measure how closely two runs of one tensor agree."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from haoline_analysis.compare.agreement import Condition

Array = np.ndarray[Any, Any]

_MASKED = 1e30  # beyond this a value stands in for infinity
_VARIES = 0.01  # of its peak: a narrower spread may round to one value without harm
_TOP = 5


def as_array(value: Any) -> Array:
    """Make one array of a tensor, or of the sequence of tensors or of maps that some models give."""
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)])
    if isinstance(value, list):
        return np.concatenate([as_array(item).ravel() for item in value]) if value else np.zeros(0)
    return np.zeros(0) if value is None else np.asarray(value)


def _holds_labels(values: Array) -> bool:
    """Narrow integers are quantized amounts. Wide ones are classes or tokens, of which no two are near."""
    return values.dtype.kind not in "fiu" or (values.dtype.kind != "f" and values.dtype.itemsize > 2)


def _decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * (math.log10(signal) - math.log10(noise)) if signal else -math.inf


def _compare_labels(base: Array, other: Array) -> tuple[Condition, float | None]:
    differing = int((base != other).sum())
    if not differing and not base.astype(bool).any():
        return Condition.BLANK, None
    is_dead = (other == other.flat[0]).all() and (base != base.flat[0]).any()
    return Condition.DEAD if is_dead else Condition.COMPARED, _decibels(base.size, differing)


def compare_values(base: Array, other: Array) -> tuple[Condition, float | None]:
    """Give the condition of `other`, and its signal-to-noise ratio in dB. For labels, noise is those that differ."""
    if base.shape != other.shape:
        return Condition.RESHAPED, None
    if not base.size:
        return Condition.BLANK, None
    if _holds_labels(base) or other.dtype.kind not in "fiu":
        return _compare_labels(base, other)
    ours = base.astype(np.float64)
    usable = np.abs(ours) < _MASKED
    ours = ours[usable]
    theirs = other[usable].astype(np.float64)
    if not np.isfinite(theirs).all():
        return Condition.NOT_FINITE, -math.inf
    if not ours.any() and not theirs.any():
        return Condition.BLANK, None
    snr_db = _decibels(float(np.square(ours).sum()), float(np.square(ours - theirs).sum()))
    varies = np.ptp(ours) > _VARIES * np.abs(ours).max()
    is_dead = not theirs.any() or (varies and not np.ptp(theirs))
    return Condition.DEAD if is_dead else Condition.COMPARED, snr_db


def _centred_ranks(rows: Array) -> Array:
    """Tied values share the mean of their ranks."""
    ranks = np.empty(rows.shape)
    for number, (row, ordered) in enumerate(zip(rows, np.sort(rows), strict=True)):
        ranks[number] = (np.searchsorted(ordered, row, "left") + np.searchsorted(ordered, row, "right")) / 2
    return np.asarray(ranks - ranks.mean(1, keepdims=True))


def compare_rankings(base: Array, other: Array) -> tuple[float, float | None, float]:
    """Give the top-1 agreement, Spearman correlation and top-5 overlap of two tables with a row for each sample."""
    ours = _centred_ranks(base)
    theirs = _centred_ranks(other)
    scale = np.sqrt((ours * ours).sum(1) * (theirs * theirs).sum(1))
    spearman = float(((ours * theirs).sum(1)[scale > 0] / scale[scale > 0]).mean()) if scale.any() else None
    tops = zip(*(np.argsort(-rows, axis=1)[:, :_TOP].tolist() for rows in (ours, theirs)), strict=True)
    overlap = float(np.mean([len(set(a) & set(b)) / len(a) for a, b in tops]))
    return float((base.argmax(1) == other.argmax(1)).mean()), spearman, overlap
