"""`haoline plan`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from haoline_analysis import HaolineError, Scenario
from haoline_analysis.base.quantities import parse_quantity
from haoline_analysis.jobs.request import Options, Request
from haoline_analysis.planning.demand import HEADROOM, Demand, parse_latency, parse_prices
from haoline_tui.cli import options, output

_NEED_A_RATE = {"streams", "headroom", "price"}


@click.command("plan")
@click.argument("model", type=options.PATH)
@options.scenario
@options.reading
@click.option("--streams", type=int, default=1, metavar="N", help="Cameras or clients, each at --target-fps.")
@click.option("--target-fps", type=float, metavar="N", help="Frames a second in each stream: find the deployments.")
@click.option("--target-latency", metavar="TIME", help="The most that 99% of frames may take, such as 50ms.")
@click.option("--headroom", metavar="SHARE", help=f"Of each device's time, to keep idle. Default: {HEADROOM:.0%}.")
@click.option("--price", multiple=True, metavar="ID=PRICE", help="What a device costs you, to rank by. Repeatable.")
@click.option("--profile", type=options.PATH, metavar="FILE", help="Measured layer times, to scale from.")
@options.redact_names
@options.targets
def command(
    model: Path,
    scenario: Scenario,
    reading: Options,
    streams: int,
    target_fps: float | None,
    target_latency: str | None,
    headroom: str | None,
    price: Sequence[str],
    profile: Path | None,
    redact_names: bool,
    targets: output.Targets,
) -> None:
    """Find the batch, context, resolution, device and deployment that fit.

    Resolutions are swept up to --resolution, which stands for the source's native size.
    """
    from haoline_analysis.exports import plans
    from haoline_analysis.jobs.plan import plan

    output.check_targets(targets.paths, [model, profile])
    if target_fps is None and (idle := sorted(options.given() & _NEED_A_RATE)):
        raise HaolineError(f"{options.spelled(idle[0])} needs the rate of a stream. Add --target-fps, such as 30.")
    demand = Demand(
        streams=streams,
        fps=target_fps,
        latency_ms=None if target_latency is None else parse_latency(target_latency),
        headroom=HEADROOM if headroom is None else parse_quantity(headroom, "share"),
        prices=parse_prices(price),
    )
    report = Request(scenario, profile, redact_names=redact_names, options=reading).report(model)
    found = plan(report, demand)
    targets.deliver_sections(plans.title(found), plans.to_document(found), plans.sections(found))
