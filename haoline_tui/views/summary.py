"""A summary, or its prompt, as a page."""

from __future__ import annotations

import re

from haoline_llm.figures import MARK
from haoline_llm.summary import Summary
from haoline_tui.views import look
from haoline_tui.views.look import BOLD, DIM, PLAIN, Line, Page

WIDEST = 100  # longer lines of prose are hard to read
_WHOLE_MARK = MARK.strip().replace(" ", "\u00a0")  # kept on one line


def _marked(line: Line) -> Line:
    parts = [(part, style) for text, style in line for part in re.split(f"({re.escape(_WHOLE_MARK)})", text)]
    return [(MARK.strip(), look.BAD) if part == _WHOLE_MARK else (part, style) for part, style in parts]


def body(summary: Summary, width: int) -> Page:
    page: Page = []
    for raw in summary.text.replace(MARK.strip(), _WHOLE_MARK).splitlines():
        found = re.fullmatch(r"(#+ |\s*[-*] |\s*\d+\. )?(.*)", raw)
        lead, rest = (found[1] or "", found[2]) if found else ("", raw)
        rest = re.sub(r"\*\*|`", "", rest)
        bullet = "" if lead.startswith("#") else re.sub(r"[-*] ", "· ", lead)
        lines = look.prose(rest, width, BOLD if lead.startswith("#") else PLAIN, (bullet, DIM))
        page += [_marked(line) for line in lines if not isinstance(line, look.Link)]
    return page


def prompt(summary: Summary, width: int) -> Page:
    """Show the prompt, cut into lines but otherwise untouched."""
    lines = str(summary.prompt).splitlines()
    return [[(line[at : at + width], PLAIN)] for line in lines for at in range(0, len(line) or 1, width)]
