"""Analyse one model, and judge it against gates."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from haoline_analysis.gates import Verdict, judge, judge_all, parse_gates
from haoline_analysis.jobs.request import Request

if TYPE_CHECKING:
    from haoline_analysis.report import Report


def inspect_file(path: Path, request: Request, fail_on: Sequence[str] = ()) -> tuple[Report, list[Verdict]]:
    """Give the report and each gate's verdict. A mistyped gate is refused before the model is read."""
    gates = parse_gates(fail_on)
    report = request.report(path)
    return report, judge_all(gates, lambda gate: [judge(gate, report)])
