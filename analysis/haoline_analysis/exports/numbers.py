"""Numbers as the JSON documents hold them."""

from __future__ import annotations

import math
from typing import Any

Json = dict[str, Any]


def rounded(value: float | None) -> float | None:
    return None if value is None or not math.isfinite(value) else float(f"{value:.6g}")
