"""`haoline inspect`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from haoline_analysis.gates import judge, judge_all, parse_gates
from haoline_analysis.jobs.request import Request
from haoline_tui.cli import options, output

if TYPE_CHECKING:
    from rich.console import RenderableType

    from haoline_analysis import Report


def _save_reports(
    report: Report, page: Path | None, layers: Path | None, assets: Path | None, card: Path | None
) -> str:
    """Gives the Markdown that shows the images."""
    from haoline_analysis.exports import charts, html, png, tables
    from haoline_llm.offline import offline_summary
    from haoline_llm.topic import Topic

    drawn = list(charts.of_report(report)) if page or assets else []
    images = png.write_assets(drawn, assets, card) if assets else ""
    output.save(page, lambda: html.of_report(report, drawn, offline_summary(report, Topic()).partition("\n\n###")[0]))
    output.save(layers, lambda: tables.of_report(report.to_dict()))
    return images


def _shown(report: Report) -> Iterable[RenderableType]:
    from haoline_tui.cli.summary import report_summary

    return report_summary(report)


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
    gates = parse_gates(fail_on)
    output.check_targets([*targets.paths, out_html, layer_csv], [model, *request.inputs(model)])
    report = request.report(model)
    verdicts = judge_all(gates, lambda gate: [judge(gate, report)])
    extras = (out_html, layer_csv, assets_dir)
    images = _save_reports(report, *extras, targets.markdown) if any(extras) else ""
    targets.deliver(
        lambda: report.to_dict() | ({"gates": list(map(asdict, verdicts))} if gates else {}),
        lambda: report.to_markdown() + images,
        lambda: _shown(report),
    )
    status = output.verdicts(verdicts)
    if report.triage.problem:
        output.complain(report.triage.problem)
    return status
