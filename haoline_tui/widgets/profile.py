"""The Profile tab: a benchmark or a trace, its timeline, its top kernels and its diagnosis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message

from haoline_analysis import HaolineError, Report
from haoline_tui import actions
from haoline_tui.state.background import Latest, SupersededError
from haoline_tui.views import look
from haoline_tui.widgets.lines import Pager
from haoline_tui.widgets.tab import Notice, Tab

if TYPE_CHECKING:
    from haoline_analysis.bench.plan import Plan


class ProfileTab(Tab):
    ACTIONS = actions.PROFILE
    BINDINGS = ACTIONS.bindings

    @dataclass
    class Advanced(Message):
        stage: str
        share: float | None

    @dataclass
    class Finished(Message):
        result: Report | Exception

    def __init__(self, report: Report, plan: Plan) -> None:
        super().__init__(report)
        self.plan = plan
        self.problem = ""
        self.stage: tuple[str, float | None] | None = None  # while a benchmark runs
        self.worker = Latest[Report](lambda result: self.post_message(self.Finished(result)))
        self.main = Pager(self._main_page)
        self.side = Pager(self._side_page)

    def compose(self) -> ComposeResult:
        yield self.main
        with Vertical(classes="side"):
            yield self.side

    @property
    def busy(self) -> bool:
        return self.worker.busy

    def _main_page(self, width: int, height: int) -> look.Page:
        from haoline_tui.views import profile

        if self.stage:
            return profile.running(*self.stage, width)
        problem = [*look.prose(self.problem, width, look.BAD), []] if self.problem else []
        return [*problem, *profile.measurements(self.report, width)]

    def _side_page(self, width: int, height: int) -> look.Page:
        from haoline_tui.views import profile

        return profile.explanation(self.report, width)

    def refresh_report(self) -> None:
        self.main.redraw()
        self.side.redraw()

    def action_benchmark(self) -> None:
        if self.worker.busy:
            return
        if self.report.profiled and self.report.profiled.is_the_model:
            self.post_message(Notice("A log cannot be run. Open its engine to benchmark it.", is_error=True))
            return
        report = self.report
        self.stage = ("Starting", None)
        self.problem = ""
        self.worker.submit(lambda: self._benchmark(report))
        self.main.redraw(rewind=True)

    def _benchmark(self, report: Report) -> Report:
        from haoline_analysis.jobs.bench.run import benchmark

        def progress(stage: str, share: float | None) -> None:
            if self.stage is None:
                raise SupersededError
            self.post_message(self.Advanced(stage, share))

        return benchmark(report, self.plan, progress)

    def on_profile_tab_advanced(self, message: Advanced) -> None:
        if self.stage and self.stage != (message.stage, message.share):
            self.stage = message.stage, message.share
            self.main.redraw()

    def on_profile_tab_finished(self, message: Finished) -> None:
        """A result bubbles on to the screen, which adopts it."""
        self.stage = None
        if isinstance(message.result, HaolineError):
            self.problem = str(message.result)
            self.post_message(Notice("The benchmark failed; tab 6 says why.", is_error=True))
        elif isinstance(message.result, Exception):
            raise message.result
        self.main.redraw()

    def back(self) -> bool:
        if self.stage is None:
            return super().back()
        self.stage = None
        self.main.redraw()
        self.post_message(Notice("Stopped the benchmark."))
        return True
