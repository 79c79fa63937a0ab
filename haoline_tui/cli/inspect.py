"""`haoline inspect`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from haoline_analysis import HaolineError
from haoline_analysis.jobs.inspect import inspect_file
from haoline_analysis.jobs.parts import folder_of_parts, inspect_parts
from haoline_analysis.jobs.request import Request
from haoline_tui.cli import options, output

if TYPE_CHECKING:
    from haoline_analysis import Report
    from haoline_analysis.exports.charts import Chart
    from haoline_analysis.exports.sections import Document
    from haoline_analysis.gates import Verdict


def _describe(report: Report, charts: Sequence[Chart], verdicts: Sequence[Verdict], is_saved: bool) -> Document:
    from haoline_analysis.exports import reports

    return reports.card(report, charts, verdicts) if is_saved else reports.describe(report)


def _page(report: Report, document: Document) -> str:
    """The summary in plain words follows the verdict and the risks."""
    from haoline_analysis.exports import html, reports
    from haoline_analysis.exports.sections import Section
    from haoline_llm.offline import overview

    sections = list(document.sections)
    detail = next(n for n, section in enumerate(sections) if section.title == reports.MODEL)
    sections.insert(detail, Section("Summary", paragraphs=overview(report)))
    return html.render(replace(document, sections=sections))


def _show_parts(
    folder: Path, request: Request, fail_on: Sequence[str], targets: output.Targets, out_html: Path | None
) -> int:
    from haoline_analysis.exports import html
    from haoline_analysis.exports.parts import describe

    parts, verdicts = inspect_parts(folder, request, fail_on)
    output.save(out_html, lambda: html.render(describe(parts)))
    targets.deliver(lambda: output.with_gates(parts.to_dict(), verdicts), lambda: describe(parts))
    return output.verdicts(verdicts)


@click.command("inspect")
@click.argument("model", type=options.PATH)
@options.request
@click.option("--fail-on", multiple=True, metavar="RULE", help="Exit 1 if it holds: 'risk>=high', 'latency>5ms'...")
@options.targets
@options.reports
def command(
    model: Path,
    request: Request,
    fail_on: Sequence[str],
    targets: output.Targets,
    out_html: Path | None,
    layer_csv: Path | None,
    assets_dir: Path | None,
) -> int:
    """Print a model's structure, cost, estimate and risks."""
    output.check_targets([*targets.paths, out_html, layer_csv], [model, *request.inputs(model)])
    if folder := folder_of_parts(model):
        if layer_csv or assets_dir:
            raise HaolineError(f"{folder} has several parts, and --layer-csv and --assets-dir take one. Name one part.")
        return _show_parts(folder, request, fail_on, targets, out_html)
    report, verdicts = inspect_file(model, request, fail_on)
    drawn: list[Chart] = []
    images = {}
    if out_html or assets_dir or layer_csv:
        # Imported only here, since a plain run must start quickly.
        from haoline_analysis.exports import charts, png, tables

        if out_html or assets_dir:
            drawn = list(charts.of_report(report))
        if assets_dir:
            images = png.write_assets(drawn, assets_dir, targets.markdown)
        output.save(layer_csv, lambda: tables.of_report(report.to_dict(), verdicts))
    document = functools.cache(lambda: _describe(report, drawn, verdicts, bool(out_html or targets.markdown)))
    output.save(out_html, lambda: _page(report, document()))
    targets.deliver(lambda: output.with_gates(report.to_dict(), verdicts), document, images)
    status = output.verdicts(verdicts)
    if report.triage.problem:
        output.complain(report.triage.problem)
    return status
