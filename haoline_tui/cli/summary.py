"""A Report and a Plan, laid out for a terminal or a log."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import RenderableType
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from haoline_analysis.base import text
from haoline_analysis.exports import outline
from haoline_analysis.exports.sections import Section
from haoline_analysis.report import Report
from haoline_tui.views import look

if TYPE_CHECKING:
    from haoline_analysis.compare.comparison import Comparison
    from haoline_analysis.exports.document import Json
    from haoline_analysis.planning.sweeps import Plan


def title(name: str, detail: str = "") -> Text:
    return Text.assemble("\n", (name, "bold"), (f"  {detail}", look.DIM))


def facts(rows: Iterable[tuple[str, str]]) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style=look.DIM, no_wrap=True, min_width=16)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return Padding(grid, (0, 0, 0, 2))


def table(
    header: Sequence[str], rows: Iterable[Sequence[str | Text]], left: Sequence[int] = (0,), folds: bool = False
) -> RenderableType:
    """With `folds`, long cells after the first column wrap instead of being cut."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style=look.DIM, border_style=look.DIM)
    grid.collapse_padding = True
    for position, name in enumerate(header):
        wraps = folds and position > 0
        grid.add_column(
            name,
            justify="left" if position in left else "right",
            no_wrap=not wraps,
            max_width=44,
            overflow="fold" if wraps else "ellipsis",
        )
    for row in rows:
        grid.add_row(*row)
    return Padding(grid, (0, 0, 0, 2))


def _unwrapped(command: str) -> RenderableType:
    # The console would wrap a Text, even one marked no_wrap.
    return Segments([Segment(f"    {text.clean(command)}"), Segment.line()])


def _head(report: Report) -> Text:
    return Text.assemble((text.clean(report.model.graph.title), "bold"), (f"  {outline.heading(report)}", look.DIM))


def _assumptions(report: Report) -> Iterator[RenderableType]:
    if report.assumptions:
        yield title("Assumptions")
    for sentence in report.assumptions:
        # A command is printed unwrapped, so that it can be copied.
        prose, command = text.split_command(sentence)
        yield Padding(Text(prose + ":" * bool(command)), (0, 0, 0, 2))
        if command:
            yield _unwrapped(command)


def _blocks(report: Report) -> RenderableType:
    rows: list[Sequence[str | Text]] = []
    for line in outline.main_blocks(report):
        name = look.fit("  " * line.depth + outline.label(report, line.item), 30).rstrip()
        share = report.share("time_ms", line.item)
        rows.append(
            [
                Text.assemble(name, (f" {outline.kind_of(report, line.item)}"[: 37 - len(name)], look.DIM)),
                *(outline.figure(report, figure, line.item) for figure in ("parameters", "flops", "time_ms")),
                Text.assemble((look.bar(share, 6), look.ACCENT), f" {text.percent(share):>4}"),
            ]
        )
    return table(["Block", "Params", "FLOPs", "Measured" if report.measured else "Est. time", "Share"], rows)


def _section(section: Section) -> Iterator[RenderableType]:
    yield title(section.title, section.detail)
    if section.facts:
        yield facts(section.facts)
    if section.rows:
        room = (max(shutil.get_terminal_size((120, 0)).columns, 60) - 8 * len(section.header)) // min(
            section.text_columns, 2
        )
        rows = ([look.fit(cell, min(room + 8, 44)).rstrip() for cell in row] for row in section.rows)
        yield table(section.header, rows, range(section.text_columns))
    for sentence, lines in section.items:
        yield Padding(Text(sentence), (0, 0, 0, 2))
        yield from (Padding(Text(line, look.DIM), (0, 0, 0, 6)) for line in lines)
    if section.command:
        yield _unwrapped(section.command)


def sections_summary(name: str, sections: Iterable[Section]) -> Iterator[RenderableType]:
    yield Text(text.clean(name), "bold")
    yield from (part for section in sections if section for part in _section(section))


def report_summary(report: Report) -> Iterator[RenderableType]:
    yield _head(report)
    yield facts(outline.total_facts(report) + outline.model_facts(report))
    yield title("Estimate", outline.scenario_line(report))
    yield facts(outline.estimate_facts(report))
    if report.measured or outline.profile_facts(report):
        yield title("Measured")
        yield facts(outline.measured_facts(report) + outline.profile_facts(report))
    if report.model.graph.nodes:
        yield title("Main blocks")
        yield _blocks(report)
    yield title("Risks", outline.risk_counts(report))
    for finding in report.risks:
        yield Text.assemble("  ", (f"{finding.severity}: ", look.SEVERITY[finding.severity]), finding.title)
        rows = [
            part
            for label, value in outline.finding_facts(report, finding)
            for part in ((f"\n{label}: ", look.DIM), value)
        ]
        yield Padding(Text.assemble(finding.description, *rows), (0, 0, 0, 4))
    yield from _assumptions(report)


def plan_summary(plan: Plan) -> Iterator[RenderableType]:
    from haoline_analysis.exports import plans

    yield _head(plan.report)
    yield title("Estimate", outline.scenario_line(plan.report))
    yield facts([*outline.estimate_facts(plan.report), *plans.answers(plan)])
    for name, rows in plans.tables(plan).items():
        yield Text()
        yield table([name, *plans.COLUMNS], rows, left=(0, 5))
    yield from _assumptions(plan.report)


def comparison_summary(comparison: Comparison, runs: Sequence[Json]) -> Iterator[RenderableType]:
    from haoline_analysis.exports import comparisons

    def bullets(sentences: Sequence[str]) -> RenderableType:
        return Padding(Text("\n".join(sentences)), (0, 0, 0, 2))

    yield Text.assemble(("Comparison", "bold"), (f"  {comparisons.scenario_line(comparison)}", look.DIM))
    yield table(*comparisons.overview(comparison), folds=True)
    for position, delta in enumerate(comparison.deltas, 1):
        yield title(comparison.variants[position].name, "~ changed, + added, - removed, > fused")
        yield bullets(comparisons.findings(comparison, position, runs))
        if rows := comparisons.layer_table(delta.root):
            yield from (Text(), table(comparisons.LAYER_HEADER, rows, (0, 1)))
    yield from (title("Advice"), bullets([*comparison.notes, *comparison.advice()]))
