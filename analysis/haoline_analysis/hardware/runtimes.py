"""Which runtime a scenario means."""

from __future__ import annotations

from haoline_analysis.base.errors import HaolineError
from haoline_analysis.graph import Graph
from haoline_analysis.scenario import Scenario


def choose_runtime(graph: Graph, scenario: Scenario) -> str:
    """Give the runtime that was asked for, or the one in which this kind of file is run."""
    if graph.engine is None:
        return scenario.runtime or "eager"
    if scenario.runtime not in (None, "tensorrt"):
        raise HaolineError(
            "An engine's runtime is fixed when it is built. Drop --runtime, or open the ONNX model it came from."
        )
    return "tensorrt"
