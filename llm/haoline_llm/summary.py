"""A summary, with where it came from."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from haoline_analysis import Report
from haoline_analysis.base import text
from haoline_analysis.exports import markdown, outline, reports
from haoline_llm import cache
from haoline_llm.digest import LlmPrompt, build_prompt
from haoline_llm.figures import MARK, mark_unverified
from haoline_llm.offline import offline_summary
from haoline_llm.providers import Endpoint, LlmError, ask
from haoline_llm.topic import Topic

_NO_ANSWER = "A question needs an LLM. Name one with --llm or --llm-base-url."


@dataclass(frozen=True)
class Summary:
    text: str
    topic: Topic
    prompt: LlmPrompt
    scenario: str
    endpoint: Endpoint | None = None  # None: made from the report, with no LLM
    cached: bool = False
    unverified: int = 0
    problem: str | None = None  # why this is not the LLM's answer that was asked for

    @property
    def origin(self) -> str:
        if self.endpoint is None:
            return "Made from the report, with no LLM."
        marked = f"{text.plural(self.unverified, 'figure')} marked as not in the report"
        check = marked if self.unverified else "every figure is in the report"
        cached = " (cached)" if self.cached else ""
        return f"Written by {self.endpoint}{cached}; {check}. Its claims are not checked."

    def is_stale(self, report: Report) -> bool:
        return build_prompt(report, self.topic) != self.prompt


def offline(report: Report, topic: Topic, problem: str | None = None) -> Summary:
    problem = problem or (_NO_ANSWER if topic.question else None)
    written = offline_summary(report, replace(topic, question=""))
    return Summary(written, topic, build_prompt(report, topic), outline.scenario_line(report), problem=problem)


def _checked(report: Report, topic: Topic, prompt: LlmPrompt, endpoint: Endpoint, answer: str) -> Summary:
    totals = report.totals
    estimate = report.estimate
    exact = [
        *(("count", value) for value in (totals.parameters, totals.macs, totals.flops)),
        *(("bytes", value) for value in (totals.weight_bytes, totals.peak_activation_bytes, estimate.memory_bytes)),
        ("bytes", estimate.device.memory_bytes),
    ]
    plain = "\n".join(map(text.clean, answer.strip().replace(MARK, "").splitlines()))
    marked, count = mark_unverified(plain, prompt.digest, [(kind, value) for kind, value in exact if value])
    return Summary(marked, topic, prompt, outline.scenario_line(report), endpoint, unverified=count)


def _key(endpoint: Endpoint, prompt: LlmPrompt) -> str:
    return cache.key_of(endpoint.provider, endpoint.url, endpoint.model, prompt.system, prompt.user)


def from_cache(report: Report, topic: Topic, endpoint: Endpoint) -> Summary | None:
    prompt = build_prompt(report, topic)
    answer = cache.fetch(_key(endpoint, prompt))
    return None if answer is None else replace(_checked(report, topic, prompt, endpoint, answer), cached=True)


async def summarize(
    report: Report, topic: Topic, endpoint: Endpoint, refresh: bool = False, on_text: Callable[[Summary], object] = id
) -> Summary:
    """Get a summary from the cache or the LLM. If that fails, give the offline summary with the reason."""
    if not refresh and (found := from_cache(report, topic, endpoint)):
        return found
    prompt = build_prompt(report, topic)

    def show(partial: str) -> None:
        # The last words may be half a figure.
        on_text(
            _checked(report, topic, prompt, endpoint, partial[:-40] + re.sub(r"\d[\d.,–-]*\s?\S*\Z", "", partial[-40:]))
        )

    try:
        answer = await ask(endpoint, prompt, show)
    except LlmError as error:
        return offline(report, topic, str(error))
    cache.store(_key(endpoint, prompt), answer)
    return _checked(report, topic, prompt, endpoint, answer)


def _safe_markdown(summary: Summary) -> str:
    """Bullets, headings and emphasis stay. Nothing can become a link, an image, HTML or a mention."""
    lines = []
    for line in summary.text.splitlines():
        found = re.fullmatch(r"(#+ |\s*[-*] |\s*\d+\. )?(.*)", line)
        assert found is not None
        lead = found[1] or ""
        body = markdown.escape(found[2])
        body = re.sub(r"\\\*\\\*(.+?)\\\*\\\*", r"**\1**", body) if summary.endpoint else body
        lines.append(("### " if lead.startswith("#") else lead) + re.sub(r"\\`([\w .=-]+)\\`", r"`\1`", body))
    return "\n".join(lines)


def model_card(report: Report, summary: Summary) -> str:
    """Write the report as Markdown, with the summary after the verdict and the risks."""
    parts = ["## Summary"]
    if summary.topic.question and summary.endpoint:
        parts.append(f"> {markdown.escape(summary.topic.question)}")
    origin = f"*{markdown.escape(summary.origin)}*"
    if summary.is_stale(report):
        origin += f" **Stale:** written for {markdown.escape(summary.scenario)}."
    parts += [_safe_markdown(summary), origin]
    document = reports.card(report)
    return markdown.render(document, inserts={reports.MODEL: "\n\n".join(parts)})
