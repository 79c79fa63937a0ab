"""`haoline guard`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from haoline_analysis import HaolineError
from haoline_analysis.base import text
from haoline_analysis.base.quantities import parse_quantity
from haoline_tui.cli import options, output

_RANKINGS = {"latency": "p50_ms", "throughput": "throughput_per_s", "memory": "peak_memory_bytes", "energy": "energy_j"}


@click.command("guard")
@click.argument("models", nargs=-1)
@options.recording
@click.option(
    "--scenario", metavar="TEXT", help="Only the scenarios that contain this. With --add, the run's scenario."
)
@click.option("--add", metavar="LATENCY", help="First record a median that you measured elsewhere, such as 4.2ms.")
@click.option("--min-change", default="5%", metavar="SHARE", help="The smallest change that counts. Default: 5%.")
@click.option("--accept", is_flag=True, help="Take a regression as intended, and make it the baseline.")
@click.option("--leaderboard", is_flag=True, help="Rank the stored runs instead of judging them.")
@click.option("--rank-by", type=click.Choice(tuple(_RANKINGS), False), help="Default: latency.")
@click.option("--out-csv", type=options.PATH, metavar="FILE", help="Write a row for each run.")
@click.option(
    "--out-prometheus", type=options.PATH, metavar="FILE", help="Write the latest figures as Prometheus text."
)
@options.targets
def command(
    models: Sequence[str],
    scenario: str | None,
    machine: str | None,
    add: str | None,
    targets: output.Targets,
    **flags: Any,
) -> int:
    """Say whether the latest runs of `bench` have slowed down. Exits 1 if they have."""
    from haoline_analysis.exports import histories
    from haoline_analysis.guard.history import History
    from haoline_analysis.guard.verdict import Outcome
    from haoline_analysis.jobs.guard import judge_history, record_latency

    history = History(flags["history"])
    least = parse_quantity(flags["min_change"], "share")
    output.check_targets([*targets.paths, flags["out_csv"], flags["out_prometheus"]], [history.path])
    if add is not None:
        if len(models) != 1 or not (latency_ms := parse_quantity(add, "time")):
            raise HaolineError("--add needs one model's name, and a latency above zero. Write: guard NAME --add 4.2ms")
        record_latency(history, models[0], latency_ms, scenario, machine, flags["label"])
    elif flags["label"]:
        raise HaolineError("--label names the run that --add records. Add that, or drop it.")
    is_ranking = flags["leaderboard"] or flags["rank_by"]
    found = judge_history(history, models, scenario or "", machine or "", least, flags["accept"])
    if history.skipped:
        output.complain(f"{history.path}: skipped the damaged line {text.listing(list(map(str, history.skipped)))}.")
    if not found:
        raise HaolineError(f"{history.path} has no such run. Record one with `haoline bench MODEL`.")
    for each in found:
        if each.accepted_from:
            output.note(f"The baseline of {each.series.key.model} now starts at run {each.accepted_from}.")
    judged = [(each.series, each.verdict) for each in found]
    by = _RANKINGS[flags["rank_by"] or "latency"]
    output.save(flags["out_csv"], lambda: histories.to_table(judged))
    output.save(flags["out_prometheus"], lambda: histories.to_prometheus(judged))
    sections = (
        [histories.leaderboard(judged, by)] if is_ranking else [histories.verdict_section(*pair) for pair in judged]
    )
    targets.deliver_sections("Run history", histories.to_document(judged, by), sections)
    return output.GATE_FAILED if not is_ranking and any(v.outcome is Outcome.REGRESSED for _, v in judged) else 0
