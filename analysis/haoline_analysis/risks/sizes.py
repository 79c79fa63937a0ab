"""The risk that a model cannot take the sizes that it is asked to."""

from __future__ import annotations

from collections.abc import Iterator

from haoline_analysis.base import text
from haoline_analysis.report import Finding, Report, Severity


def unsuited_sizes(report: Report) -> Iterator[Finding]:
    """Report the first node that refuses its inputs. If every open size was our guess, the guess may be at fault."""
    conflicts = report.costs.conflicts
    if not conflicts:
        return
    scenario = report.scenario
    is_chosen = any((scenario.batch_size, scenario.sequence, scenario.past, scenario.resolution, scenario.shapes))
    is_guessed = bool(report.binding.notes) and not is_chosen
    first = min(conflicts)
    sizes = text.listing([f"{name} at {text.shape(shape)}" for name, shape in report.binding.shapes.items()])
    yield Finding(
        "unsuited-sizes",
        Severity.WARNING if is_guessed else Severity.HIGH,
        f"It cannot take {'the assumed' if is_guessed else 'these'} input sizes",
        f"With {sizes or 'its inputs'}, it would fail at {report.model.name_of(first)}: "
        f"{conflicts[first].rstrip('.')}. What follows that node is unknown.",
        "Give sizes that the model was made for, or export it again for these.",
        tuple(sorted(conflicts)),
    )


RULES = (unsuited_sizes,)
