"""`haoline plan`."""

from __future__ import annotations

import math
import re
import sys
from pathlib import Path

import click

from haoline_analysis import HaolineError, Scenario
from haoline_tui.cli import options, output
from haoline_tui.request import Request

_MS_PER = {"": 1, "ms": 1, "s": 1000, "us": 0.001, "µs": 0.001}


def _milliseconds(value: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(ms|s|us|µs|)", value.strip().lower())
    if not found or float(found[1]) == 0:
        raise HaolineError(f"--target-latency {value!r} is not a positive time. Write it as 5ms or 0.2s.")
    return float(found[1]) * _MS_PER[found[2]]


@click.command("plan")
@click.argument("model", type=options.PATH)
@options.scenario
@click.option("--target-fps", type=float, metavar="N", help="Find the best resolution for this many images a second.")
@click.option("--target-latency", metavar="TIME", help="Find the smallest device that is this fast, such as 5ms.")
@options.outputs
@options.ascii_only
def command(
    model: Path,
    scenario: Scenario,
    target_fps: float | None,
    target_latency: str | None,
    as_json: bool,
    out_json: Path | None,
    out_md: Path | None,
    ascii_only: bool,
) -> None:
    """Find the batch, context, resolution and device that fit.

    Resolutions are swept up to --resolution, which stands for the source's native size.
    """
    from haoline_analysis.exports import plans
    from haoline_analysis.planning import plan

    output.check_targets([out_json, out_md], [model])
    if target_fps is not None and not 0 < target_fps < math.inf:
        raise HaolineError(f"--target-fps must be a positive number, not {target_fps:g}. Try 30.")
    target_ms = None if target_latency is None else _milliseconds(target_latency)
    found = plan(Request(scenario).report(model), target_fps=target_fps, target_latency_ms=target_ms)
    if target_fps is not None and not found.resolutions:
        raise HaolineError("--target-fps chooses a resolution, and this model has none to vary. Use --target-latency.")
    output.save(out_json, lambda: output.dumps(plans.to_document(found)))
    output.save(out_md, lambda: plans.to_markdown(found))
    if as_json:
        sys.stdout.write(output.dumps(plans.to_document(found)))
    else:
        from haoline_tui.cli.summary import plan_summary

        output.show(plan_summary(found), ascii_only or found.report.settings["ascii"])
