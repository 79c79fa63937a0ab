"""`haoline inspect`."""

from __future__ import annotations

import functools
import sys
from pathlib import Path

import click

from haoline_analysis import Scenario
from haoline_tui.cli import options, output
from haoline_tui.request import Request


@click.command("inspect")
@click.argument("model", type=options.PATH)
@options.scenario
@options.profile
@options.outputs
@options.ascii_only
def command(
    model: Path,
    scenario: Scenario,
    profile: Path | None,
    as_json: bool,
    out_json: Path | None,
    out_md: Path | None,
    ascii_only: bool,
) -> None:
    """Print a model's structure, cost, estimate and risks."""
    output.check_targets([out_json, out_md], [model, profile])
    report = Request(scenario, profile).report(model)
    document = functools.cache(lambda: output.dumps(report.to_dict()))
    output.save(out_json, document)
    output.save(out_md, report.to_markdown)
    if as_json:
        sys.stdout.write(document())
    else:
        from haoline_tui.cli.summary import report_summary

        output.show(report_summary(report), ascii_only or report.settings["ascii"])
