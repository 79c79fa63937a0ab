"""Render a document as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from haoline_analysis.base import text
from haoline_analysis.base.version import __version__
from haoline_analysis.exports.diagrams import to_mermaid
from haoline_analysis.exports.sections import Alert, Document, Section, TreeTable

# Also what a renderer would turn into a link, a mention or an emoji.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def escape(value: str) -> str:
    """Escape whatever Markdown would obey. Names come from the model file, and must stay text."""
    return _SPECIAL.sub(lambda found: "\\" + found[0], text.clean(value))


def _table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1, ends_in_text: bool = False
) -> str:
    rule = ["---" if column < text_columns else "---:" for column in range(len(header))]
    if ends_in_text:
        rule[-1] = "---"
    titles, *body = ([escape(cell) for cell in row] for row in (header, *rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, rule, *body))


def _tree(tree: TreeTable) -> str:
    header = [tree.header[0], "Kind", *tree.header[1:]]
    rows = []
    for row in tree.main_rows:
        cells = [f"{row.mark} {'· ' * row.depth}{row.name}".lstrip(), row.kind, *row.cells]
        if row.share is not None:
            cells.append(text.percent(row.share))
        rows.append(cells + [""] * (len(header) - len(cells)))
    return _table(header, rows, tree.text_columns + 1)


def _item(sentence: str, lines: Sequence[str]) -> str:
    return "\n".join([f"- {escape(sentence)}", *(f"  - {escape(line)}" for line in lines)])


def _alert(alert: Alert) -> str:
    box = "x" if alert.is_settled else " "
    head = f"- [{box}] **{alert.severity}: {escape(alert.title)}** ({escape(alert.id)})"
    facts = (f"  - *{label}:* {escape(value)}" for label, value in alert.facts)
    return "\n".join([head, f"  - {escape(alert.description)}", *facts])


def _fenced(command: str) -> str:
    """The fence is longer than any run of backticks inside, so the command cannot close it."""
    line = text.clean(command)
    longest = max(map(len, re.findall("`+", line)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}sh\n{line}\n{fence}"


def _blocks(section: Section, images: Mapping[str, str]) -> Iterator[str]:
    if section.facts:
        yield _table(["Fact", "Value"], section.facts, 2)
    if section.rows:
        yield _table(section.header, section.rows, section.text_columns, section.ends_in_text)
    yield "\n".join(_item(sentence, lines) for sentence, lines in section.items)
    if section.tree and section.tree.main_rows:
        yield _tree(section.tree)
    if section.flowchart:
        yield f"```mermaid\n{to_mermaid(section.flowchart())}\n```"
    yield "\n".join(map(_alert, section.alerts))
    yield from map(escape, section.paragraphs)
    yield "\n".join(
        f"![{escape(chart.title)}]({images[chart.name]})" for chart in section.charts if chart.name in images
    )
    if section.command:
        yield _fenced(section.command)


def render(
    document: Document, images: Mapping[str, str] | None = None, inserts: Mapping[str, str] | None = None
) -> str:
    """Write a document as Markdown.

    `images` gives the address of each chart's picture, by its name. `inserts` is Markdown that is already safe, by the
    title of the section that it goes before.
    """
    parts = [f"# {escape(document.title)}", escape(document.subtitle)]
    for section in document.sections:
        if inserts and section.title in inserts:
            parts.append(inserts[section.title])
        body = list(filter(None, _blocks(section, images or {})))
        if body and section.title:
            parts += [f"## {escape(section.title)}", escape(section.detail)]
        parts += body
    parts.append(f"*Made with HaoLine {__version__}.*")
    return "\n\n".join(filter(None, parts)) + "\n"


def of_sections(title: str, sections: Iterable[Section]) -> str:
    return render(Document(title, list(sections)))
