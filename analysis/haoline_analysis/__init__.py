"""Analyse a neural network's structure, cost and deployment risks, without loading its weights.

from haoline_analysis import Scenario, analyze, load

report = analyze(load("bert.onnx"), Scenario(hardware="t4", precision="fp16", batch_size=8))
report.to_dict()
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.base.version import __version__
from haoline_analysis.scenario import Scenario

if TYPE_CHECKING:
    from haoline_analysis.api import analyze, load
    from haoline_analysis.formats.runtimes import Runner, Session
    from haoline_analysis.gates.metrics import Metric
    from haoline_analysis.model import Model
    from haoline_analysis.report import Finding, Report, Severity

__all__ = [
    "Finding",
    "HaolineError",
    "Metric",
    "Model",
    "Report",
    "Runner",
    "Scenario",
    "Session",
    "Severity",
    "__version__",
    "analyze",
    "load",
]

# Imported on first use, so that the explorer can paint before numpy has loaded.
_LAZY = {
    "analyze": "api",
    "load": "api",
    "Model": "model",
    "Report": "report",
    "Finding": "report",
    "Severity": "report",
    "Metric": "gates.metrics",
    "Runner": "formats.runtimes",
    "Session": "formats.runtimes",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
