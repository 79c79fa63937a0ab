"""The values of small constants: shapes, axes, scales and bounds."""

from __future__ import annotations

import math

import numpy as np

from haoline_analysis.graph import SMALL_CONSTANT, Weight

_TYPES = {"fp64": "<f8", "fp32": "<f4", "fp16": "<f2", "int64": "<i8", "int32": "<i4", "int8": "i1", "uint8": "u1"}


def small_constant(weight: Weight) -> str | None:
    """Write out a stored tensor's values, if they are few and can be read."""
    values = _read(weight) if weight.values is None else weight.values
    if values is None:
        return None
    shown = [f"{value:.6g}" if isinstance(value, float) else str(value) for value in values]
    return shown[0] if weight.shape == () and shown else f"[{', '.join(shown)}]"


def _read(weight: Weight) -> tuple[float, ...] | None:
    location = weight.location
    count = math.prod(weight.shape)
    if location is None or count > SMALL_CONSTANT or weight.dtype not in _TYPES:
        return None
    try:
        if isinstance(location.source, bytes):
            array = np.frombuffer(location.source, _TYPES[weight.dtype], count, location.offset)
        else:
            array = np.fromfile(location.source, _TYPES[weight.dtype], count, offset=location.offset)
    except (OSError, ValueError):
        return None
    return tuple(array.tolist()) if array.size == count else None
