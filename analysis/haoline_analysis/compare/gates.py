"""Gates on the change from the baseline. Like those of a single report, they fail closed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from haoline_analysis.base import text
from haoline_analysis.base.errors import HaolineError, nearest
from haoline_analysis.base.quantities import parse_quantity
from haoline_analysis.compare.comparison import Comparison
from haoline_analysis.gates import Verdict

_FIGURES = {"memory_increase": "memory_bytes", "weight_increase": "weight_bytes", "param_increase": "parameters"}
_NEW_RISKS = "new_risk_signals"
_NAMES = ("latency_increase", *_FIGURES, "accuracy_drop", _NEW_RISKS)


@dataclass(frozen=True)
class ChangeGate:
    rule: str
    name: str
    limit: float


def parse_gates(rules: Iterable[str]) -> list[ChangeGate]:
    """Parse rules such as `weight_increase=10%`."""
    gates = []
    for rule in rules:
        name, _, limit = (part.strip().lower() for part in rule.partition("="))
        if name not in _NAMES:
            raise HaolineError(
                f"The gate {rule!r} is unknown. Did you mean {nearest(name, _NAMES) or text.listing(_NAMES, 9)}?"
            )
        if name == _NEW_RISKS and limit:
            raise HaolineError(f"The gate {_NEW_RISKS} takes no figure. Drop it.")
        gates.append(ChangeGate(rule.strip(), name, 0 if name == _NEW_RISKS else parse_quantity(limit, "share")))
    return gates


def _change(gate: ChangeGate, comparison: Comparison, position: int) -> float | None:
    if gate.name == "accuracy_drop":
        return comparison.drops[position]
    values = comparison.latencies
    if gate.name in _FIGURES:
        values = [variant.snapshot.figure(_FIGURES[gate.name]) for variant in comparison.variants]
    before = values[0]
    after = values[position]
    if before is None or after is None:
        return None
    if before:
        return after / before - 1
    return math.inf if after else 0


def judge(gate: ChangeGate, comparison: Comparison) -> Iterator[Verdict]:
    """Give a verdict for each variant but the baseline. Raises HaolineError at one that cannot be judged."""
    rests_on_scenario = gate.name == "memory_increase" or (
        gate.name == "latency_increase" and comparison.latency_source == "estimated"
    )
    if rests_on_scenario and not comparison.same_scenario:
        raise HaolineError(
            f"The gate {gate.rule} cannot be judged: the devices or input sizes differ. Give the same flags to all."
        )
    for position, variant in enumerate(comparison.variants[1:], 1):
        if gate.name == _NEW_RISKS:
            if not variant.snapshot.has_all_risks:
                raise HaolineError(
                    f"The gate {gate.rule} cannot be judged: inspect {variant.name} to see what is unreadable."
                )
            new = [risk.id for risk in comparison.new_risks(position)]
            yield Verdict(gate.rule, bool(new), f"{variant.name}: {text.listing(new, 5) or 'none'}")
        elif (change := _change(gate, comparison, position)) is None:
            remedy = (
                "Give it with --eval-metrics."
                if gate.name in ("accuracy_drop", "latency_increase")
                else "See its assumptions."
            )
            raise HaolineError(
                f"The gate {gate.rule} cannot be judged: the figure is unknown for {variant.name} or the "
                f"baseline. {remedy}"
            )
        else:
            yield Verdict(gate.rule, change > gate.limit + 1e-12, f"{variant.name}: {change:+.2%}")
