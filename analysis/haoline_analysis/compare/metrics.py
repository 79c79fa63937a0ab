"""Accuracy and speed figures that the user measured."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

LATENCY = "latency_ms"


@dataclass(frozen=True)
class Record:
    model_id: str = ""
    precision: str = ""
    values: Mapping[str, float] = field(default_factory=dict)


def plain_name(name: str) -> str:
    return re.sub(r"[^a-z0-9µ]+", "_", name.lower()).strip("_")
