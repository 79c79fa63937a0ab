"""How far a variant's outputs agree with the baseline's, when both are run on the same inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class OutputAgreement:
    top1_agreement: float | None
    spearman: float | None
    top5_overlap: float | None
    snr_db: float | None  # None: the two cannot be compared


@dataclass(frozen=True)
class Divergence:
    layer: str
    snr_db: float


@dataclass(frozen=True)
class Agreement:
    outputs: Sequence[OutputAgreement]
    layers_compared: int
    first_divergence: Divergence | None
    inputs: str  # where they came from
