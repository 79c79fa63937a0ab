"""A fix as it runs, and its result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from haoline_analysis.base import text
from haoline_tui.views import look
from haoline_tui.views.look import Line, Page

if TYPE_CHECKING:
    from haoline_analysis.risks.repair import Repair

_BAR = 12


def running(steps: Sequence[str], stage: str, share: float | None, width: int) -> Line:
    """Give the bottom line while a fix runs."""
    meter: Line = []
    if share is not None:
        meter = [(look.bar(share, _BAR).replace(" ", "░"), look.ACCENT), (f" {text.percent(share)}  ", look.DIM)]
    right = [*meter, *look.keys([("esc", "stop")])]
    doing = look.clip(f"{', '.join(steps)}: {stage}…", max(width - look.width_of(right) - 1, 1))
    return look.spread([(doing, look.BOLD)], right, width)


def _items(items: Iterable[tuple[str, Sequence[str]]], width: int) -> Page:
    page = Page()
    for sentence, under in items:
        page += look.prose(sentence, width, bullet=("· ", look.DIM))
        for line in under:
            page += look.prose(line, width, look.DIM, bullet=("  ", look.DIM))
    return page


def result(repair: Repair, width: int) -> Page:
    """Show the verdict first, then what was gained, and then what was done."""
    from haoline_analysis.exports import fixes, outline
    from haoline_analysis.risks.repair import Ruling

    (verdict, _), *checks = fixes.check_items(repair)
    page = look.prose(verdict, width, look.GOOD if repair.verification.result is Ruling.PASSED else look.BAD)
    if repair.is_calibrated_on_noise:
        page += look.prose(checks.pop(0)[0], width, look.BAD)
    rows = []
    for title, before, after, ratio in fixes.change_rows(repair.changes):
        change = f"{before}, as before" if before == after else f"{before} → {after}  {ratio}"
        rows.append((title.removesuffix(", estimated"), change))
    return [
        *page,
        [],
        look.heading("Change", width),
        *look.prose(f"Times and memory are estimates: {outline.scenario_line(repair.before)}", width, look.DIM),
        *look.facts(rows, width),
        [],
        look.heading("Findings", width),
        *_items(((line, ()) for line in fixes.finding_lines(repair)), width),
        [],
        look.heading("Done", width),
        *_items(map(fixes.step_item, repair.steps), width),
        *([[], look.heading("Check", width), *_items(checks, width)] if checks else []),
    ]
