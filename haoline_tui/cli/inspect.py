"""`haoline inspect`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from haoline_analysis import HaolineError
from haoline_analysis.gates import judge, parse_gates
from haoline_tui.cli import options, output
from haoline_tui.request import Request

GATE_FAILED = 1


@click.command("inspect")
@click.argument("model", type=options.PATH)
@options.request
@click.option("--fail-on", multiple=True, metavar="RULE", help="Exit 1 if it holds: 'risk>=high', 'latency>5ms'...")
@options.outputs
@options.ascii_only
def command(
    model: Path,
    request: Request,
    fail_on: Sequence[str],
    as_json: bool,
    out_json: Path | None,
    out_md: Path | None,
    ascii_only: bool,
) -> int:
    """Print a model's structure, cost, estimate and risks."""
    gates = parse_gates(fail_on)
    output.check_targets([out_json, out_md], [model, *request.inputs(model)])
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
    output.save(out_md, report.to_markdown)
    if as_json:
        output.write(document)
    else:
        from haoline_tui.cli.summary import report_summary

        output.show(report_summary(report), ascii_only or report.settings["ascii"])
    for verdict in verdicts:
        output.note(f"{'FAILED' if verdict.failed else 'passed'}  {verdict.rule}  ({verdict.reason})")
    if unjudged:
        raise unjudged[0][1]
    if report.triage.problem:
        output.complain(report.triage.problem)
    return GATE_FAILED if any(verdict.failed for verdict in verdicts) else 0
