"""A fix that runs in the background, and can be stopped."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from haoline_tui.state.background import Latest, SupersededError

if TYPE_CHECKING:
    from haoline_analysis import Report
    from haoline_analysis.jobs.fix.order import Order
    from haoline_analysis.risks.repair import Repair


class Fixing:
    """`advanced` and `finished` are called from the worker's thread."""

    def __init__(self, advanced: Callable[[], object], finished: Callable[[Repair | Exception], object]) -> None:
        self._advanced = advanced
        self.worker: Latest[Repair] = Latest(finished)
        self.order: Order | None = None  # while it runs
        self.stage: tuple[str, float | None] = ("", None)

    def start(self, report: Report, order: Order) -> None:
        self.order = order
        self.stage = ("Starting", None)
        self.worker.submit(lambda: self._apply(report, order))

    def stop(self) -> bool:
        """Abandon the fix. False if none was running."""
        was_running = self.order is not None
        self.order = None
        return was_running

    def _apply(self, report: Report, order: Order) -> Repair:
        from haoline_analysis.jobs.fix.run import apply_fixes

        def progress(stage: str, share: float | None) -> None:
            if self.order is not order:
                raise SupersededError
            if self.stage != (stage, share):
                self.stage = (stage, share)
                self._advanced()

        return apply_fixes(report, order, progress)
