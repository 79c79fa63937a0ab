"""What a conversion did, and how its result fared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from haoline_analysis.formats.convert.routes import Target
from haoline_analysis.report import Finding, Report
from haoline_analysis.risks.recipes import FigureChange
from haoline_analysis.risks.repair import Verification


@dataclass(frozen=True, eq=False, kw_only=True)
class Conversion:
    target: Target
    name: str  # of the new file
    before: Report
    after: Report | None  # None: the new file could not be analysed, and a remark says why
    written: Sequence[Path]  # the model, then its data or layer file if it has one; none if the check failed
    converters: Sequence[str]  # each with its version
    runtimes: Sequence[str]  # that ran the original and the new file
    layouts: Mapping[str, Mapping[str, Sequence[int]]]  # the inputs and the outputs whose axes have a new order
    remarks: Sequence[str]
    verification: Verification
    changes: Sequence[FigureChange]
    gone: Sequence[Finding]
    new: Sequence[Finding]
    is_calibrated_on_noise: bool
