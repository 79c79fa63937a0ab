"""The Summary tab: a summary, and a conversation under it. Nothing is sent until the user presses w, W or i."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.message import Message
from textual.worker import Worker

from haoline_analysis import Finding, Report, Scenario
from haoline_analysis.blocks.tree import Item
from haoline_analysis.config.triage import State
from haoline_analysis.exports import outline
from haoline_llm import summary as summaries
from haoline_llm.digest import LONGEST_QUESTION
from haoline_llm.exchange import Exchange
from haoline_llm.providers import configured_endpoint
from haoline_llm.summary import Summary
from haoline_llm.tools.results import Suggestion
from haoline_llm.tools.subject import OpenedModels
from haoline_llm.topic import AUDIENCES, Topic
from haoline_tui import actions
from haoline_tui.state.background import Latest
from haoline_tui.views import look
from haoline_tui.views import summary as view
from haoline_tui.widgets.lines import Pager
from haoline_tui.widgets.prompt import Ask
from haoline_tui.widgets.tab import FixWanted, Notice, Tab

if TYPE_CHECKING:
    from haoline_tui.widgets.compare import Others

_NO_LLM = "For an LLM's version, start with --llm openai, --llm anthropic or --llm-base-url URL."


class SummaryTab(Tab):
    ACTIONS = actions.SUMMARY
    BINDINGS = ACTIONS.bindings

    @dataclass
    class Made(Message):
        result: Summary | Exception

    @dataclass
    class Jumped(Message):
        item: Item

    @dataclass
    class Proposed(Message):
        scenario: Scenario

    @dataclass
    class Decided(Message):
        finding: Finding
        state: State

    def __init__(self, report: Report, others: Others = ()) -> None:
        super().__init__(report)
        self.others = others
        self.endpoint = configured_endpoint(report.settings, by_key=True)
        self.topic = Topic()
        self.summary: Summary | None = None  # of the topic
        self.turns: list[Summary] = []  # the questions that were asked, with their answers
        self.draft: Summary | None = None  # what is being written
        self.shows_prompt = False
        self.writer: Worker[None] | None = None
        self.page = Pager(self._page)
        # The offline summary runs what-ifs, which would make a slider stutter.
        self._maker = Latest[Summary](lambda result: self.post_message(self.Made(result)))
        self._overview: Summary | None = None  # the LLM's last one of the whole model
        self._done: set[Suggestion] = set()
        self._targets: list[Item | Finding] = []  # of the page's links

    def compose(self) -> ComposeResult:
        yield self.page

    @property
    def busy(self) -> bool:
        return self.writer is not None or self._maker.busy

    @property
    def _latest(self) -> Summary | None:
        """The answer whose proposal and suggestions the keys carry out."""
        if self.writer:
            return None
        return self.turns[-1] if self.turns else self.summary

    def _begin(self, topic: Topic) -> Exchange:
        """A question follows all that is on the page. A summary stands alone, so that the cache can have it."""
        earlier = [*filter(None, [self.summary]), *self.turns] if topic.question else []
        return summaries.begin(OpenedModels(self.report, self.others), topic, earlier)

    def _title(self, topic: Topic) -> str:
        selected = topic.selected
        if topic.question:
            return topic.question
        if selected is None:
            return f"Summary for {'an' if topic.audience == 'engineer' else 'a'} {topic.audience}"
        name = selected.title if isinstance(selected, Finding) else outline.prose_name(self.report, selected)
        return f"About: {name}"

    def _page(self, width: int, height: int) -> look.Page:
        if self.shows_prompt:
            title = f"Exactly what is sent{f' to {self.endpoint}' if self.endpoint else ''}"
            return [look.heading(title, width), *view.prompt(self._exchange_on_show().prompt, width)]
        column = min(width, view.WIDEST)
        shown = [self.summary, *self.turns, self.draft]
        if self.draft and not self.draft.topic.question:
            shown = [self.draft, *self.turns]
        self._targets = []
        page: look.Page = []
        for summary in filter(None, shown):
            if page:
                page += [[], [("─" * column, look.DIM)]]
            page += self._turn(summary, column)
        return page

    def _exchange_on_show(self) -> Exchange:
        """The latest one, with its history and tool results, or else the one that w would start."""
        for summary in (self.draft, *reversed(self.turns)):
            if summary and summary.exchange:
                return summary.exchange
        if self.summary and self.summary.exchange and not self.summary.is_stale(self.report):
            return self.summary.exchange
        return self._begin(self.topic)

    def _turn(self, summary: Summary, width: int) -> look.Page:
        page = look.prose(self._title(summary.topic), width, look.BOLD)
        if summary.problem:
            page += look.prose(summary.problem, width, look.BAD)
        if summary.problem and summary.topic.question:
            return page + view.steps(summary.steps, width)
        page += self._status(summary, width)
        page += [*view.steps(summary.steps, width), [], *view.body(summary, width)]
        if summary is self.draft:
            return page
        ending: look.Page = []
        for target in summary.links:
            ending.append(look.Link(view.link(self.report, target, width), len(self._targets)))
            self._targets.append(target)
        if summary is self._latest:
            ending += view.offers(self._proposal_in_words(summary), summary.suggestions, self._done, width)
        return [*page, [], *ending] if ending else page

    def _status(self, summary: Summary, width: int) -> look.Page:
        if summary is self.draft:
            return look.prose(f"{self.endpoint} is writing… Esc cancels.", width, look.ACCENT)
        origin = summary.origin
        if summary.endpoint is None and self.endpoint:
            origin += f" Press w to send a digest to {self.endpoint}, or i to ask it a question."
        elif summary.endpoint is None:
            origin += f" {_NO_LLM}"
        page = look.prose(origin, width, look.DIM)
        if not summary.topic.question and summary.is_stale(self.report):
            stale = f"Stale: written for {summary.scenario}, with the risks as they were then. Press w to update it."
            page += look.prose(stale, width, look.SEVERITY["warning"])
        elif summary.topic.question and summary.scenario != outline.scenario_line(self.report):
            page += look.prose(f"Asked with the sliders at {summary.scenario}.", width, look.DIM)
        return page

    def _proposal_in_words(self, summary: Summary) -> str:
        if summary.exchange is None or summary.proposal in (None, self.report.scenario):
            return ""
        return next(result.about for result in summary.exchange.citable.values() if result.scenario == summary.proposal)

    def _best(self, report: Report, topic: Topic, previous: Summary | None) -> Summary:
        """Without sending anything: a cached answer, else an earlier one, else the offline summary."""
        earlier = previous if previous and previous.endpoint and previous.topic == topic else None
        if earlier and not earlier.is_stale(report):
            return earlier
        cached = None
        if self.endpoint:
            cached = summaries.from_cache(summaries.begin(OpenedModels(report, self.others), topic), self.endpoint)
        return cached or earlier or summaries.offline(report, topic)

    def refresh_report(self) -> None:
        if not (self.draft and not self.draft.topic.question):
            if isinstance(selected := self.topic.selected, Finding):
                current = next((finding for finding in self.report.risks if finding.key == selected.key), None)
                self.topic = replace(self.topic, selected=current)
            previous = self._overview if self.topic == Topic(self.topic.audience) else self.summary
            self._maker.submit(partial(self._best, self.report, self.topic, previous))
        self.page.redraw()

    def on_summary_tab_made(self, message: Made) -> None:
        if isinstance(message.result, Exception):
            raise message.result
        # The LLM may have answered meanwhile.
        is_outdone = self.summary and self.summary.topic == self.topic and self.summary.endpoint
        if message.result.topic == self.topic and (message.result.endpoint or not is_outdone):
            self.summary = message.result
            self.page.redraw()

    def _turn_to(self, topic: Topic) -> None:
        self._cancel()
        if topic != self.topic:
            self.summary = None
        self.topic = topic
        self.shows_prompt = False
        self.refresh_report()
        self.page.redraw(rewind=True)

    def _cancel(self) -> None:
        if self.writer:
            self.writer.cancel()
        self.writer = None
        self.draft = None

    def explain(self, selected: Item | Finding | None) -> None:
        """Turn to a block or a finding, and have the LLM explain it if there is one."""
        self._turn_to(Topic(self.topic.audience, selected))
        if self.endpoint:
            self._write(self.topic, refresh=False)

    def _write(self, topic: Topic, refresh: bool) -> None:
        endpoint = self.endpoint
        assert endpoint is not None
        self._cancel()
        exchange = self._begin(topic)

        def show(draft: Summary) -> None:
            self.draft = draft
            self._redraw(follows=bool(topic.question))

        async def write() -> None:
            summary = await summaries.summarize(exchange, endpoint, refresh, show)
            self.writer = None
            self.draft = None
            if topic.question:
                self.turns.append(summary)
            else:
                self.summary = summary
            if summary.endpoint and topic == Topic(topic.audience):
                self._overview = summary
            self._redraw(follows=bool(topic.question))

        self.shows_prompt = False
        self.writer = self.run_worker(write)
        show(Summary("", topic, outline.scenario_line(self.report), endpoint, exchange))
        self.page.scroll_lines(self.page.count() if topic.question else 0)

    def _redraw(self, follows: bool) -> None:
        """The page follows an answer as it grows, unless the user has scrolled away from its end."""
        was_at_end = self.page.top + self.page.height >= self.page.count()
        self.page.redraw()
        if follows and was_at_end and not self.shows_prompt:
            self.page.scroll_lines(self.page.count())

    def action_write(self, refresh: bool) -> None:
        if self.endpoint is None:
            self.post_message(Notice(_NO_LLM))
        elif refresh and self.turns:
            self._write(self.turns.pop().topic, refresh)
        else:
            self._write(self.topic, refresh)

    def action_audience(self) -> None:
        self._turn_to(Topic(AUDIENCES[(AUDIENCES.index(self.topic.audience) + 1) % len(AUDIENCES)]))

    def action_ask(self) -> None:
        def ask(question: str) -> None:
            if len(question) > LONGEST_QUESTION:
                self.post_message(Notice(f"The question is over {LONGEST_QUESTION:,} characters. Shorten it.", True))
            elif question:
                self._write(replace(self.topic, question=question), refresh=False)

        self.post_message(Ask("Ask: ", f"sent to {self.endpoint}", on_submit=ask) if self.endpoint else Notice(_NO_LLM))

    def action_new(self) -> None:
        self.turns = []
        self._turn_to(self.topic)

    def action_adopt(self) -> None:
        if self._latest and self._latest.proposal:
            self.post_message(self.Proposed(self._latest.proposal))
        else:
            self.post_message(Notice("The last answer proposes no scenario."))

    def action_accept(self) -> None:
        offered = self._latest.suggestions if self._latest else []
        if suggestion := next((each for each in offered if each not in self._done), None):
            self._done.add(suggestion)
            self.post_message(_carrying_out(suggestion))
            self.page.redraw()
        else:
            self.post_message(Notice("No suggestion is waiting."))

    def on_pager_followed(self, message: Pager.Followed) -> None:
        message.stop()
        target = self._targets[message.node]
        item = self.report.main_node(target) if isinstance(target, Finding) else target
        if item is None:
            self.post_message(Notice("This finding is about the whole model. Tab 2 has its details."))
        else:
            self.post_message(self.Jumped(item))

    def action_prompt(self) -> None:
        self.shows_prompt = not self.shows_prompt
        self.page.redraw(rewind=True)

    def model_card(self, report: Report) -> str:
        """Write the card, with the summary of the whole model and the conversation, whatever else is on show."""
        return summaries.model_card(report, self._best(report, Topic(self.topic.audience), self._overview), self.turns)

    def clipping(self) -> tuple[str, str]:
        if self.shows_prompt:
            return "the prompt", str(self._exchange_on_show().prompt)
        if self._latest is None:
            return super().clipping()
        return "this text", self._latest.text

    def back(self) -> bool:
        """Undo one step. Gives False once there is none left, so that Esc goes on to the tab that asked."""
        if self.writer:
            self._cancel()
            self.refresh_report()
            self.post_message(Notice("Cancelled."))
        elif self.shows_prompt:
            self.action_prompt()
        else:
            self._turn_to(Topic(self.topic.audience))
            return False
        return True


def _carrying_out(suggestion: Suggestion) -> Message:
    """The explorer does it, just as for the keys of the Risks tab."""
    from haoline_analysis.jobs.fix.order import Order
    from haoline_analysis.risks.recipes import Fix

    if suggestion.finding and suggestion.state:
        return SummaryTab.Decided(suggestion.finding, suggestion.state)
    return FixWanted(Order(recipes=[Fix(str(suggestion.fix))]))
