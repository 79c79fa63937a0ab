"""Rules for CI. One that is unknown, or that cannot be judged, is an error and never a pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from haoline_analysis.base import text
from haoline_analysis.base.errors import HaolineError, nearest
from haoline_analysis.base.quantities import Comparison, parse_quantity, split_comparison

if TYPE_CHECKING:
    from haoline_analysis.report import Report

_LEVELS = ("info", "warning", "high")

Reading = tuple[float | None, bool]  # a figure, and whether it is more than a lower bound


def _total(name: str) -> Callable[[Report], Reading]:
    return lambda report: (getattr(report.totals, name), name not in report.totals.partial)


_METRICS: dict[str, tuple[str, Callable[[float | None], str], Callable[[Report], Reading]]] = {
    "parameters": ("count", text.parameters, _total("parameters")),
    "macs": ("count", text.count, _total("macs")),
    "flops": ("count", text.count, _total("flops")),
    "nodes": ("count", text.count, lambda report: (report.model.graph.top_level_nodes, True)),
    "weights": ("bytes", text.size, _total("weight_bytes")),
    "activations": ("bytes", text.size, _total("peak_activation_bytes")),
    "memory": ("bytes", text.size, lambda report: (report.estimate.memory_bytes, report.estimate.complete)),
    "latency": ("time", text.duration, lambda report: (report.estimate.latency_ms, report.estimate.complete)),
    "throughput": ("count", text.rate, lambda r: (r.estimate.throughput if r.estimate.complete else None, True)),
}
_ALIASES = {"params": "parameters", "weight_bytes": "weights", "risks": "risk"}
_ESTIMATED = ("memory", "latency", "throughput")


class Gate(NamedTuple):
    rule: str
    metric: str
    comparison: Comparison


@dataclass(frozen=True)
class Verdict:
    rule: str
    failed: bool | None  # None: it could not be judged
    reason: str


class _Ruled(Protocol):
    @property
    def rule(self) -> str: ...


AnyGate = TypeVar("AnyGate", bound=_Ruled)


def judge_all(gates: Iterable[AnyGate], judge_one: Callable[[AnyGate], Iterable[Verdict]]) -> list[Verdict]:
    """One gate that cannot be judged does not hide the others, or the report."""
    found: list[Verdict] = []
    for gate in gates:
        try:
            found += judge_one(gate)
        except HaolineError as error:
            found.append(Verdict(gate.rule, None, str(error)))
    return found


def parse_gates(rules: Iterable[str]) -> list[Gate]:
    gates = []
    for rule in rules:
        name, symbol, limit = split_comparison(rule)
        metric = _ALIASES.get(name.lower(), name.lower())
        if metric == "risk":
            if limit.lower() not in _LEVELS or symbol[0] != ">" or (symbol, limit.lower()) == (">", "high"):
                raise HaolineError(
                    f"The gate {rule!r} is not a level of risk. Write risk>=high, risk>=warning or risk>=info."
                )
            value = float(_LEVELS.index(limit.lower()))
        elif metric in _METRICS:
            value = parse_quantity(limit, _METRICS[metric][0])
        else:
            guess = nearest(metric, ["risk", *_METRICS])
            remedy = f"Did you mean {guess}?" if guess else f"Use risk, {', '.join(_METRICS)}."
            raise HaolineError(f"The gate {rule!r} names no known figure. {remedy}")
        gates.append(Gate(rule.strip(), metric, Comparison(symbol, value)))
    return gates


def judge(gate: Gate, report: Report) -> Verdict:
    if gate.metric == "risk":
        return _judge_risk(gate, report)
    _, shown, read = _METRICS[gate.metric]
    value, complete = read(report)
    # A lower bound settles only that a figure is too large.
    if value is None or not (complete or (gate.comparison.symbol[0] == ">" and gate.comparison.holds(value))):
        known = "is unknown" if value is None else f"is only known to be at least {shown(value)}"
        raise HaolineError(
            f"The gate {gate.rule} cannot be judged: {gate.metric} {known}. See the report's assumptions."
        )
    figure = text.at_least(shown(value), complete) + ", estimated" * (gate.metric in _ESTIMATED)
    return Verdict(gate.rule, gate.comparison.holds(value), f"{gate.metric}: {figure}")


def _judge_risk(gate: Gate, report: Report) -> Verdict:
    if report.triage.problem:
        raise HaolineError(f"The gate {gate.rule} cannot be judged: {report.triage.problem}")
    reached = [finding for finding in report.risks if gate.comparison.holds(_LEVELS.index(finding.severity))]
    failing = [finding.id for finding in reached if not report.decision(finding).state.settled]
    if not failing and report.model.graph.top_level_nodes is None:
        raise HaolineError(
            f"The gate {gate.rule} cannot be judged: the layers could not be read. See the report's assumptions."
        )
    settled = f"; {len(reached) - len(failing)} accepted or dismissed" if len(reached) > len(failing) else ""
    return Verdict(gate.rule, bool(failing), (text.listing(failing, 5) or "no such finding") + settled)
