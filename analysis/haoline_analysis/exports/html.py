"""Self-contained HTML pages. Their policy forbids any request, and all text goes through `tag`, which escapes it."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

from haoline_analysis.base import text
from haoline_analysis.base.version import __version__
from haoline_analysis.blocks.tree import PLUMBING, Block, Item
from haoline_analysis.compare.comparison import Comparison
from haoline_analysis.compare.delta import SAME, Row
from haoline_analysis.exports import comparisons, outline
from haoline_analysis.exports.charts import Chart
from haoline_analysis.exports.document import Json
from haoline_analysis.exports.sections import Section
from haoline_analysis.exports.svg import to_svg
from haoline_analysis.report import Report

_MOST_CHILDREN = 300


class Markup(str):
    """Already escaped."""


def tag(name: str, *children: str, **attributes: str) -> Markup:
    written = "".join(f' {key.rstrip("_").replace("_", "-")}="{escape(value)}"' for key, value in attributes.items())
    inner = "".join(child if isinstance(child, Markup) else escape(text.clean(child)) for child in children)
    return Markup(f"<{name}{written}>{inner}</{name}>")


def page(title: str, subtitle: str, *body: str, script: str = "") -> str:
    style = (resources.files(__package__) / "page.css").read_text(encoding="utf-8")
    allowed = (
        f"; script-src 'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'" if script else ""
    )
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; style-src '
        f"'unsafe-inline'{allowed}\">"
    )
    foot = [
        tag("p", tag("small", f"Made with HaoLine {__version__}.")),
        *([tag("script", Markup(script))] if script else []),
    ]
    parts = (
        tag("head", Markup(head), tag("title", title), tag("style", Markup(style))),
        tag("body", tag("h1", title), tag("p", subtitle, class_="soft"), *body, *foot),
    )
    return f"<!doctype html>\n{tag('html', *parts, lang='en')}\n"


def _section(title: str, *content: str) -> Markup:
    return tag("section", tag("h2", title), *content) if content else Markup()


def _table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> Markup:
    lines = (tag("tr", tag("th", row[0]), *(tag("td", cell) for cell in row[1:])) for row in rows)
    return tag("table", tag("tr", *(tag("th", name) for name in header)), *lines)


def _list(sentences: Sequence[str]) -> list[Markup]:
    return [tag("ul", *(tag("li", sentence) for sentence in sentences))] if sentences else []


def _laid_out(section: Section) -> Markup:
    items = [tag("li", head, *_list(lines)) for head, lines in section.items]
    tables = [_table(rows, header) for rows, header in ((section.facts, ()), (section.rows, section.header)) if rows]
    parts = [tag("p", section.detail, class_="soft"), *tables]
    if items:
        parts.append(tag("ul", *items))
    if section.command:
        parts.append(tag("pre", section.command))
    return _section(section.title, *parts)


def _charts(charts: Sequence[Chart]) -> Markup:
    figures = [tag("figure", tag("figcaption", chart.title), Markup(to_svg(chart))) for chart in charts]
    return _section("Charts", *([tag("div", *figures, class_="charts")] if figures else []))


def _line(
    name: Sequence[str], cells: Iterable[str], children: Sequence[str] = (), more: int = 0, opened: bool = False
) -> Markup:
    spans = [tag("span", *name), *(tag("span", cell) for cell in cells)]
    if not children:
        return tag("div", *spans, class_="row")
    inside = tag("div", *children, f"and {more:,} more" * (more > 0), class_="inside")
    return tag("details", tag("summary", *spans, class_="row"), inside, **({"open": ""} if opened else {}))


def _item(report: Report, item: Item) -> Markup:
    name = [outline.label(report, item), tag("small", f" {outline.kind_of(report, item)}")]
    cells = [
        *(outline.figure(report, figure, item) for figure in ("parameters", "flops", "time_ms")),
        text.percent(report.share("time_ms", item)),
    ]
    if not isinstance(item, Block) or item.kind == PLUMBING:
        return _line(name, cells)
    children = [_item(report, child) for child in item.children[:_MOST_CHILDREN]]
    return _line(
        name,
        cells,
        children,
        len(item.children) - len(children),
        item.repeats == 1 and report.share("time_ms", item) > 0.5,
    )


def of_report(report: Report, charts: Sequence[Chart], summary: str = "") -> str:
    """`summary` is paragraphs of plain text."""
    risks = [
        tag(
            "div",
            tag("p", tag("b", f"{f.severity}: ", class_=f.severity), tag("b", f.title), Markup("<br>"), f.description),
            _table(outline.finding_facts(report, f)),
        )
        for f in report.risks
    ]
    top = report.model.tree.root.children
    header = tag(
        "div",
        _line(["Block"], ["Parameters", "FLOPs", "Measured" if report.measured else "Estimate", "Share"]),
        class_="soft",
    )
    return page(
        report.model.graph.title,
        outline.heading(report),
        *(tag("p", paragraph) for paragraph in summary.split("\n\n") if paragraph),
        _section("Model", _table(outline.total_facts(report) + outline.model_facts(report))),
        _section(
            "Estimate",
            tag("p", outline.scenario_line(report)),
            _table(outline.estimate_facts(report) + outline.measured_facts(report)),
        ),
        *map(_laid_out, outline.profile_sections(report)),
        _section(
            "Blocks",
            header,
            *(_item(report, item) for item in top[:_MOST_CHILDREN]),
            tag("small", f"and {len(top) - _MOST_CHILDREN:,} more" * (len(top) > _MOST_CHILDREN)),
        ),
        _section("Risks", *(risks or [tag("p", "No rule fired.")]), report.triage.problem or ""),
        _charts(charts),
        _section("Assumptions", *_list(report.assumptions)),
    )


def _delta_row(row: Row, opened: bool = False) -> Markup:
    name = [tag("span", f"{comparisons.MARKS[row.status]} {row.name}", class_=row.status), tag("small", f" {row.op}")]
    shown = [] if row.is_plumbing else row.children
    children = [_delta_row(child) for child in shown[:_MOST_CHILDREN]]
    return _line(
        name, comparisons.layer_cells(row), children, len(shown) - len(children), opened and row.status != SAME
    )


def of_comparison(comparison: Comparison, charts: Sequence[Chart], runs: Sequence[Json] = ()) -> str:
    header, rows = comparisons.overview(comparison)
    titles = tag("div", _line(["~ changed, + added, - removed, > fused"], comparisons.LAYER_HEADER[1:]), class_="soft")
    sections = [
        _section(
            comparison.variants[n].name,
            *_list(
                [
                    *comparisons.findings(comparison, n, runs),
                    *(f"New risk, {r['severity']}: {r['title']}." for r in comparison.new_risks(n)),
                ]
            ),
            titles,
            _delta_row(delta.root, opened=True),
        )
        for n, delta in enumerate(comparison.deltas, 1)
    ]
    return page(
        "Comparison",
        comparisons.scenario_line(comparison),
        _table(rows, header),
        *_list([*comparison.notes, *comparison.advice()]),
        _charts(charts),
        *sections,
    )
