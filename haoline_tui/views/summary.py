"""A summary, a conversation, or the prompt, as a page."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from haoline_analysis import Finding, Report
from haoline_analysis.base import text
from haoline_analysis.blocks.tree import Item
from haoline_analysis.exports import outline
from haoline_llm.citations import CLOSE, NO_SUCH, OPEN
from haoline_llm.exchange import ToolStep
from haoline_llm.figures import MARK
from haoline_llm.messages import LlmPrompt
from haoline_llm.summary import Summary
from haoline_llm.tools.results import Suggestion
from haoline_tui.views import look
from haoline_tui.views.look import BOLD, DIM, PLAIN, Line, Page

WIDEST = 100  # longer lines of prose are hard to read
_FLAGS = {flag.replace(" ", "\u00a0"): flag for flag in (MARK.strip(), NO_SUCH)}  # each is kept on one line
_STYLED = re.compile(f"({'|'.join(map(re.escape, (*_FLAGS, OPEN, CLOSE)))})")


def _styled(lines: Page) -> Page:
    """Colour the marks, and dim each cited figure's label, which may run over several lines."""
    page: Page = []
    is_label = False
    for line in (line for line in lines if not isinstance(line, look.Link)):
        spans: Line = [line[0]]
        for words, style in line[1:]:
            for part in _STYLED.split(words):
                is_label = is_label or part == OPEN
                if part in _FLAGS:
                    spans.append((_FLAGS[part], look.BAD))
                else:
                    spans.append((part, DIM if is_label else style))
                is_label = is_label and part != CLOSE
        page.append(spans)
    return page


def body(summary: Summary, width: int) -> Page:
    """Lay out the summary's Markdown."""
    written = summary.text
    for whole, flag in _FLAGS.items():
        written = written.replace(flag, whole)
    page: Page = []
    is_after_heading = False
    for raw in written.splitlines():
        if is_after_heading and not raw:
            continue
        found = re.fullmatch(r"(#+ |\s*[-*] |\s*\d+\. |\s+)?(.*)", raw)
        lead, rest = (found[1] or "", found[2]) if found else ("", raw)
        is_after_heading = lead.startswith("#")
        style = look.ACCENT if re.fullmatch("`[^`]+`", rest) else PLAIN
        rest = re.sub(r"\*\*|`", "", rest)
        if is_after_heading:
            page += _styled(look.prose(rest, width, BOLD))
        else:
            page += _styled(look.prose(rest, width, style, (re.sub(r"[-*] ", "· ", lead[-12:]), DIM)))
    return page


def steps(made: Sequence[ToolStep], width: int) -> Page:
    """Give a line to each tool call."""
    page: Page = []
    for step in made:
        if step.result is None:
            page.append([("▸ ", look.KEY), (look.clip(f"{step} …", width - 2), look.ACCENT)])
        elif step.result.is_error:
            page.append([("× ", look.BAD), (look.clip(f"{step}: {step.result.about}", width - 2), DIM)])
        else:
            page.append([("▸ ", DIM), (look.clip(str(step), width - 2), DIM)])
    return page


def link(report: Report, target: Item | Finding, width: int) -> Line:
    """Name what a link leads to."""
    if isinstance(target, Finding):
        mark = (f"{target.severity} ", look.SEVERITY[target.severity])
        return [("→ ", DIM), mark, (look.clip(target.title, width - 2 - len(mark[0])).rstrip(), PLAIN)]
    return [("→ ", DIM), (look.fit(outline.prose_name(report, target), width - 2).rstrip(), PLAIN)]


def offers(proposal: str, suggestions: Sequence[Suggestion], done: Collection[Suggestion], width: int) -> Page:
    """List what the user's keys can carry out. `x` stands beside the suggestion that it would."""
    page = look.prose(f"Set the sliders to {proposal}", width, bullet=("s ", look.KEY)) if proposal else []
    waiting = [suggestion for suggestion in suggestions if suggestion not in done]
    for suggestion in suggestions:
        if suggestion in done:
            page += look.prose(f"{suggestion.title} (chosen)", width, DIM, ("  ", DIM))
        else:
            page += look.prose(suggestion.title, width, bullet=("x " if suggestion is waiting[0] else "  ", look.KEY))
    return page


def prompt(sent: LlmPrompt, width: int) -> Page:
    """Show the prompt, cut into lines but otherwise untouched."""
    lines = [text.clean(line) for line in str(sent).splitlines()]
    return [[(line[at : at + width], PLAIN)] for line in lines for at in range(0, len(line) or 1, width)]
