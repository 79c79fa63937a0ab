"""The Summary tab. Nothing is sent until the user presses w, W or i."""

from __future__ import annotations

from dataclasses import replace

from textual.app import ComposeResult
from textual.worker import Worker

from haoline_analysis import Finding, Report
from haoline_analysis.blocks.tree import Item
from haoline_analysis.exports import outline
from haoline_llm import summary as summaries
from haoline_llm.providers import configured_endpoint
from haoline_llm.summary import Summary
from haoline_llm.topic import AUDIENCES, Topic
from haoline_tui import actions
from haoline_tui.views import look
from haoline_tui.views import summary as view
from haoline_tui.widgets.lines import Pager
from haoline_tui.widgets.prompt import Ask
from haoline_tui.widgets.tab import Notice, Tab

_NO_LLM = "For an LLM's version, start with --llm openai, --llm anthropic or --llm-base-url URL."


class SummaryTab(Tab):
    ACTIONS = actions.SUMMARY
    BINDINGS = ACTIONS.bindings

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.endpoint = configured_endpoint(report.settings, by_key=True)
        self.topic = Topic()
        self.summary: Summary | None = None
        self.shows_prompt = False
        self.writer: Worker[None] | None = None
        self.page = Pager(self._page)
        self._overview: Summary | None = None  # the LLM's last one of the whole model

    def compose(self) -> ComposeResult:
        yield self.page

    @property
    def busy(self) -> bool:
        return self.writer is not None

    def _title(self) -> str:
        selected = self.topic.selected
        if self.topic.question or selected is None:
            return (
                self.topic.question
                or f"Summary for {'an' if self.topic.audience == 'engineer' else 'a'} {self.topic.audience}"
            )
        return (
            f"About: {selected.title if isinstance(selected, Finding) else outline.prose_name(self.report, selected)}"
        )

    def _page(self, width: int, height: int) -> look.Page:
        summary = self.summary
        column = min(width, view.WIDEST)
        if summary is None:
            return []
        if self.shows_prompt:
            title = f"Exactly what would be sent{f' to {self.endpoint}' if self.endpoint else ''}"
            return [look.heading(title, width), *view.prompt(summaries.offline(self.report, self.topic), width)]
        page = look.prose(self._title(), column, look.BOLD)
        if self.writer:
            page += look.prose(f"{self.endpoint} is writing… Esc cancels.", column, look.ACCENT)
        else:
            origin = summary.origin
            if summary.endpoint is None:
                origin += f" Press w to send a digest to {self.endpoint}." if self.endpoint else f" {_NO_LLM}"
            page += look.prose(origin, column, look.DIM)
        if summary.problem:
            page += look.prose(summary.problem, column, look.BAD)
        if summary.endpoint and summary.is_stale(self.report):
            stale = f"Stale: written for {summary.scenario}, with the risks as they were then. Press w to update it."
            page += look.prose(stale, column, look.SEVERITY["warning"])
        return [*page, [], *view.body(summary, column)]

    def _best(self, topic: Topic, previous: Summary | None) -> Summary:
        """Without sending anything: a cached answer, else an earlier one, else the offline summary."""
        cached = summaries.from_cache(self.report, topic, self.endpoint) if self.endpoint else None
        earlier = previous if previous and previous.endpoint and previous.topic == topic else None
        if earlier and not earlier.is_stale(self.report):
            return earlier
        return cached or earlier or summaries.offline(self.report, topic)

    def refresh_report(self) -> None:
        if isinstance(selected := self.topic.selected, Finding) and not self.writer:
            current = next((finding for finding in self.report.risks if finding.key == selected.key), None)
            self.topic = replace(self.topic, selected=current)
        if not self.writer:
            self.summary = self._best(
                self.topic, self._overview if self.topic == Topic(self.topic.audience) else self.summary
            )
        self.page.redraw()

    def _turn_to(self, topic: Topic) -> None:
        self._cancel()
        self.topic = topic
        self.shows_prompt = False
        self.refresh_report()
        self.page.redraw(rewind=True)

    def _cancel(self) -> None:
        if self.writer:
            self.writer.cancel()
            self.writer = self.summary = None

    def explain(self, selected: Item | Finding | None) -> None:
        self._turn_to(Topic(self.topic.audience, selected))
        if self.endpoint:
            self.action_write(False)

    def action_write(self, refresh: bool) -> None:
        if (endpoint := self.endpoint) is None:
            self.post_message(Notice(_NO_LLM))
            return
        self._cancel()
        report = self.report
        topic = self.topic

        def show(summary: Summary) -> None:
            self.summary = summary
            self.page.redraw()

        async def write() -> None:
            summary = await summaries.summarize(report, topic, endpoint, refresh, show)
            self.writer = None
            if summary.endpoint and topic == Topic(topic.audience):
                self._overview = summary
            show(summary)

        self.shows_prompt = False
        self.writer = self.run_worker(write)
        show(replace(summaries.offline(report, topic), text="", problem=None))

    def action_audience(self) -> None:
        self._turn_to(Topic(AUDIENCES[(AUDIENCES.index(self.topic.audience) + 1) % len(AUDIENCES)]))

    def action_ask(self) -> None:
        def ask(question: str) -> None:
            if question:
                self._turn_to(Topic(self.topic.audience, self.topic.selected, question))
                self.action_write(False)

        self.post_message(Ask("Ask: ", f"sent to {self.endpoint}", on_submit=ask) if self.endpoint else Notice(_NO_LLM))

    def action_prompt(self) -> None:
        self.shows_prompt = not self.shows_prompt
        self.page.redraw(rewind=True)

    def model_card(self, report: Report) -> str:
        """Write the card, with the summary of the whole model, whatever else is on show."""
        self.report = report
        return summaries.model_card(report, self._best(Topic(self.topic.audience), self._overview))

    def clipping(self) -> tuple[str, str]:
        if self.summary is None:
            return super().clipping()
        return ("the prompt", str(self.summary.prompt)) if self.shows_prompt else ("this text", self.summary.text)

    def back(self) -> bool:
        """Undo one step. Gives False once there is none left, so that Esc goes on to the tab that asked."""
        if self.writer:
            self._turn_to(self.topic)
            self.post_message(Notice("Cancelled."))
        elif self.shows_prompt:
            self.action_prompt()
        else:
            self._turn_to(Topic(self.topic.audience))
            return False
        return True
