"""`haoline plan`."""

from __future__ import annotations

import math
from pathlib import Path

import click

from haoline_analysis import HaolineError, Scenario
from haoline_analysis.base.quantities import parse_quantity
from haoline_analysis.jobs.request import Options, Request
from haoline_tui.cli import options, output


def _milliseconds(value: str) -> float:
    milliseconds = parse_quantity(value if value.strip()[-1:].isalpha() else f"{value}ms", "time")
    if not milliseconds:
        raise HaolineError("--target-latency must be more than 0. Write it like 5ms.")
    return milliseconds


@click.command("plan")
@click.argument("model", type=options.PATH)
@options.scenario
@options.reading
@click.option("--target-fps", type=float, metavar="N", help="Find the best resolution for this many images a second.")
@click.option("--target-latency", metavar="TIME", help="Find the smallest device that is this fast, such as 5ms.")
@options.redact_names
@options.targets
def command(
    model: Path,
    scenario: Scenario,
    reading: Options,
    target_fps: float | None,
    target_latency: str | None,
    redact_names: bool,
    targets: output.Targets,
) -> None:
    """Find the batch, context, resolution and device that fit.

    Resolutions are swept up to --resolution, which stands for the source's native size.
    """
    from haoline_analysis.exports import plans
    from haoline_analysis.jobs.plan import plan

    output.check_targets(targets.paths, [model])
    if target_fps is not None and not 0 < target_fps < math.inf:
        raise HaolineError(f"--target-fps must be a positive number, not {target_fps:g}. Try 30.")
    target_ms = None if target_latency is None else _milliseconds(target_latency)
    report = Request(scenario, redact_names=redact_names, options=reading).report(model)
    found = plan(report, target_fps, target_ms)
    targets.deliver_sections(plans.title(found), plans.to_document(found), plans.sections(found))
