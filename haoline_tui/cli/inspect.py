"""`haoline inspect`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from haoline_analysis import HaolineError
from haoline_analysis.gates import judge, parse_gates
from haoline_tui.cli import options, output
from haoline_tui.request import Request

if TYPE_CHECKING:
    from haoline_analysis import Report


def _save_reports(
    report: Report, card: Path | None, page: Path | None, layers: Path | None, assets: Path | None
) -> None:
    images = ""
    if page or layers or assets:
        from haoline_analysis.exports import charts, html, png, tables
        from haoline_llm.offline import offline_summary
        from haoline_llm.topic import Topic

        drawn = list(charts.of_report(report)) if page or assets else []
        images = png.write_assets(drawn, assets, card) if assets else ""
        output.save(
            page, lambda: html.of_report(report, drawn, offline_summary(report, Topic()).partition("\n\n###")[0])
        )
        output.save(layers, lambda: tables.of_report(report.to_dict()))
    output.save(card, lambda: report.to_markdown() + images)


@click.command("inspect")
@click.argument("model", type=options.PATH)
@options.request
@click.option("--fail-on", multiple=True, metavar="RULE", help="Exit 1 if it holds: 'risk>=high', 'latency>5ms'...")
@options.outputs
@options.reports
@options.ascii_only
def command(
    model: Path,
    request: Request,
    fail_on: Sequence[str],
    as_json: bool,
    out_json: Path | None,
    out_md: Path | None,
    out_html: Path | None,
    layer_csv: Path | None,
    assets_dir: Path | None,
    ascii_only: bool,
) -> int:
    """Print a model's structure, cost, estimate and risks."""
    gates = parse_gates(fail_on)
    output.check_targets([out_json, out_md, out_html, layer_csv], [model, *request.inputs(model)])
    report = request.report(model)
    verdicts, unjudged = [], []
    for gate in gates:
        try:
            verdicts.append(judge(gate, report))
        except HaolineError as error:  # raised last, since the report shows why
            unjudged.append((gate, error))
    results = [*map(asdict, verdicts), *({"rule": g.rule, "failed": None, "reason": str(e)} for g, e in unjudged)]
    document = output.dumps(report.to_dict() | ({"gates": results} if gates else {})) if as_json or out_json else ""
    output.save(out_json, lambda: document)
    _save_reports(report, out_md, out_html, layer_csv, assets_dir)
    if as_json:
        output.write(document)
    else:
        from haoline_tui.cli.summary import report_summary

        output.show(report_summary(report), ascii_only or report.settings["ascii"])
    output.verdicts(verdicts)
    if unjudged:
        raise unjudged[0][1]
    if report.triage.problem:
        output.complain(report.triage.problem)
    return output.GATE_FAILED if any(verdict.failed for verdict in verdicts) else 0
