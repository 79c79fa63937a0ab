"""An Agreement in words."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

from haoline_analysis.base import text
from haoline_analysis.compare.agreement import DIVERGED_DB, Agreement, Fault, OutputAgreement, OutputPart, in_words

Item = tuple[str, Sequence[str]]  # a sentence, and lines under it
AnyPart = TypeVar("AnyPart", bound=OutputPart)

_MOST_SHOWN = 6


def _level(snr_db: float) -> str:
    if math.isinf(snr_db):
        return "exact" if snr_db > 0 else "no agreement"
    return f"{snr_db:.1f} dB"


def _blame(fault: Fault | None) -> str:
    if fault is None:
        return ""
    where = "at" if fault.is_exact else "at or before"
    fall = f"from {_level(fault.snr_before_db)} to {_level(fault.snr_after_db)}"
    return f" It loses the most {where} {fault.node} ({fault.op}), {fall}."


def _standing(part: OutputPart) -> float:
    slices = part.slices if isinstance(part, OutputAgreement) else ()
    return min(each.standing_db for each in (part, *slices))


def _worst(parts: Sequence[AnyPart]) -> list[AnyPart]:
    """All of a few in their own order, or else those that agree least."""
    return list(parts) if len(parts) <= _MOST_SHOWN else sorted(parts, key=_standing)[:_MOST_SHOWN]


def _rest(parts: Sequence[OutputPart], noun: str) -> list[str]:
    if len(parts) <= _MOST_SHOWN:
        return []
    return [f"{text.plural(len(parts) - _MOST_SHOWN, f'more {noun}')}, none of them worse. The JSON has them all."]


def _output(output: OutputAgreement) -> Item:
    clauses = [f"Output {in_words(output)}"]
    if output.top1_agreement is not None:
        clauses.append(f"top-1 agreement {output.top1_agreement:.1%}")
    if output.top5_overlap is not None:
        clauses.append(f"top-5 overlap {output.top5_overlap:.1%}")
    if output.spearman is not None:
        clauses.append(f"Spearman {output.spearman:.4f}")
    sentence = ", ".join(clauses)
    if _standing(output) < DIVERGED_DB <= output.standing_db:
        sentence += ", which hides a slice that does worse"
    slices = [f"{in_words(part)}.{_blame(part.fault)}" for part in _worst(output.slices)]
    return f"{sentence}.{_blame(output.fault)}", [*slices, *_rest(output.slices, "slice")]


def run_items(run: Agreement) -> Iterator[Item]:
    """Say how each output and slice fared, and where the models part."""
    yield f"Both were run on {run.inputs}. Agreement is not accuracy: evaluate on your own data.", ()
    yield from map(_output, _worst(run.outputs))
    yield from ((line, ()) for line in _rest(run.outputs, "output"))
    if first := run.first_divergence:
        yield f"They first diverge, below {DIVERGED_DB} dB, at {first.layer} ({_level(first.snr_db)}).", ()
    elif not run.layers_compared:
        yield "Their inner layers could not be compared.", ()
    elif not run.below(DIVERGED_DB):
        yield f"None of the {run.layers_compared} layers that both name falls below {DIVERGED_DB} dB.", ()
