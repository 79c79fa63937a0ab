"""A Report as a Markdown page."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from haoline_analysis.base import text
from haoline_analysis.base.version import __version__
from haoline_analysis.exports import outline
from haoline_analysis.exports.sections import Section
from haoline_analysis.report import Report

# Also what a renderer would turn into a link, a mention or an emoji.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def escape(value: str) -> str:
    """Names come from the model file, and must stay text."""
    return _SPECIAL.sub(lambda found: "\\" + found[0], text.clean(value))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    rule = ["---" if column < text_columns else "---:" for column in range(len(header))]
    body = [[escape(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def _blocks(report: Report) -> str:
    rows = [
        [
            "· " * line.depth + outline.label(report, line.item),
            outline.kind_of(report, line.item),
            *(outline.figure(report, name, line.item) for name in ("parameters", "flops", "time_ms")),
            text.percent(report.share("time_ms", line.item)),
        ]
        for line in outline.main_blocks(report)
    ]
    return table(["Block", "Kind", "Parameters", "FLOPs", _time_title(report), "Share"], rows, 2)


def _time_title(report: Report) -> str:
    return "Measured time" if report.measured else "Estimated time"


def _ops(report: Report) -> str:
    rows = [[s.op, f"{s.count:,}", text.count(s.flops), text.duration(s.time_ms)] for s in report.by_op[:10]]
    return table(["Op", "Count", "FLOPs", _time_title(report)], rows)


def _risks(report: Report) -> str:
    lines = [escape(report.triage.problem), ""] if report.triage.problem else []
    for finding in report.risks:
        box = "x" if report.decision(finding).state.settled else " "
        lines.append(f"- [{box}] **{finding.severity}: {escape(finding.title)}** ({escape(finding.id)})")
        lines.append(f"  - {escape(finding.description)}")
        lines += [f"  - *{label}:* {escape(value)}" for label, value in outline.finding_facts(report, finding)]
    return "\n".join(lines) or "No rule fired."


def _fenced(command: str) -> str:
    """The fence is longer than any run of backticks inside, so the command cannot close it."""
    line = text.clean(command)
    longest = max(map(len, re.findall("`+", line)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}sh\n{line}\n{fence}"


def _section(section: Section) -> str:
    items = (f"- {escape(head)}" + "".join(f"\n  - {escape(line)}" for line in lines) for head, lines in section.items)
    parts = [
        escape(section.detail),
        table(["Figure", "Value"], section.facts, 2) if section.facts else "",
        table(section.header, section.rows, section.text_columns) if section.rows else "",
        "\n".join(items),
        _fenced(section.command) if section.command else "",
    ]
    return "\n\n".join(filter(None, parts))


def of_sections(title: str, sections: Iterable[Section]) -> str:
    parts = [f"## {escape(section.title)}\n\n{_section(section)}" for section in sections if section]
    return "\n\n".join([f"# {escape(title)}", *parts, f"*Made with HaoLine {__version__}.*"]) + "\n"


def to_markdown(report: Report, summary: str = "") -> str:
    """`summary` is Markdown that is already safe to include."""
    has_nodes = bool(report.model.graph.nodes)
    sections = {
        "Summary": summary,
        "Model": table(["Fact", "Value"], outline.total_facts(report) + outline.model_facts(report), 2),
        "Estimate": f"{escape(outline.scenario_line(report))}\n\n"
        + table(["Figure", "Estimate"], outline.estimate_facts(report), 2),
        "Measured": table(["Figure", "Value"], outline.measured_facts(report), 2) if report.measured else "",
        **{section.title: _section(section) for section in outline.profile_sections(report)},
        "Main blocks": _blocks(report) if has_nodes else "",
        "Cost by op": _ops(report) if report.by_op else "",
        "Risks": _risks(report),
        "Assumptions": "\n".join(f"- {escape(sentence)}" for sentence in report.assumptions),
    }
    parts = [f"# {escape(report.model.graph.title)}", escape(outline.heading(report))]
    parts += [f"## {title}\n\n{body}" for title, body in sections.items() if body]
    return "\n\n".join([*parts, f"*Made with HaoLine {__version__}.*"]) + "\n"
