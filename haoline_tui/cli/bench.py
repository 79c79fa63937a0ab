"""`haoline bench`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from haoline_analysis import HaolineError, Scenario
from haoline_analysis.base import files, text
from haoline_analysis.jobs.request import Request
from haoline_analysis.scenario import parse_sizes
from haoline_tui.cli import options, output

if TYPE_CHECKING:
    from haoline_analysis import Report
    from haoline_analysis.bench.plan import Plan
    from haoline_analysis.bench.result import Benchmark
    from haoline_analysis.exports.sections import Section

_FOR_CALIBRATION = ("calibrate", "provider", "timeout", "as_json", "out_json", "out_md", "ascii_only")
_SECONDS = click.FloatRange(0, 10**6, min_open=True)


def _calibrate(provider: str | None, timeout: float) -> tuple[str, dict[str, Any], list[Section]]:
    from haoline_analysis.exports import benchmarks
    from haoline_analysis.jobs.bench.calibrate import calibrate

    if extra := [name for name in options.given() if name not in _FOR_CALIBRATION]:
        raise HaolineError(f"--calibrate measures the machine, so {options.spelled(extra[0])} does not apply. Drop it.")
    with output.stages() as progress:
        progress("Measuring the ceilings", None)
        known, device, path = calibrate(provider, timeout)
    document = {"schema_version": benchmarks.SCHEMA_VERSION, "path": str(path), "device": device.to_dict()}
    return known.name, document, benchmarks.calibration(known, device, path)


def _batches(sweep: str | None, scenario: Scenario, plan: Plan) -> list[int]:
    if sweep is None:
        return []
    if not (sizes := parse_sizes(sweep)) or 0 in sizes:
        raise HaolineError(f"--sweep {sweep!r} is not a list of batch sizes. Write it as 1,8,32.")
    if scenario.batch_size or any(path.suffix == ".npz" for path in plan.inputs):
        raise HaolineError("--sweep sets the batch, and so does --batch-size or an .npz. Drop one.")
    return sorted(set(sizes))


def _of_batch(progress: Callable[[str, float | None], object], batch: int, stage: str, share: float | None) -> None:
    progress(f"Batch {batch}: {stage}", share)


def _measure(
    report: Report, plan: Plan, batches: Sequence[int], trace: Path | None
) -> tuple[Report, list[tuple[int, Benchmark | str]]]:
    """The first batch is profiled. A later one that fails, for want of memory say, ends the sweep."""
    from haoline_analysis.api import reanalyze
    from haoline_analysis.graph import Axis
    from haoline_analysis.jobs.bench.run import benchmark, result_of

    sized = [reanalyze(report, report.model.dimensions.resized(report.scenario, {Axis.BATCH: n})) for n in batches]
    points: list[tuple[int, Benchmark | str]] = []
    with output.stages() as progress:
        first = benchmark(sized[0] if sized else report, plan, progress, trace)
        points += [(batch, result_of(first)) for batch in batches[:1]]
        for batch, each in zip(batches[1:], sized[1:], strict=True):
            try:
                done = benchmark(each, plan, partial(_of_batch, progress, batch), profile=False)
            except HaolineError as error:
                points.append((batch, str(error)))
                break
            points.append((batch, result_of(done)))
    return first, points


@click.command("bench")
@click.argument("model", type=options.PATH, required=False)
@click.option("--calibrate", is_flag=True, help="Measure this machine's ceilings, and save them as a device.")
@options.sizes
@options.running
@click.option("--threads", type=click.IntRange(1, 4096), metavar="N", help="CPU threads. Default: the runtime's.")
@click.option(
    "--runs", type=click.IntRange(1, 10**6), metavar="N", help="Timed runs. Default: as many as fit in --seconds."
)
@click.option("--seconds", type=_SECONDS, default=3, metavar="S", help="How long to time it. Default: 3.")
@click.option("--warm-up", type=click.IntRange(0), metavar="N", help="Untimed runs. Default: half a second of them.")
@click.option(
    "--timeout", type=_SECONDS, default=600, metavar="S", help="Stop the child process after this. Default: 600."
)
@click.option("--sweep", metavar="1,8,32", help="Run each of these batch sizes.")
@click.option("--inputs", type=options.PATH, multiple=True, metavar="PATH", help="An .npz, or images or their folder.")
@click.option("--normalize", type=click.Choice(("imagenet", "unit", "signed", "raw"), False), help="Default: imagenet.")
@click.option("--labels", type=options.PATH, metavar="FILE", help="Class names, one a line, for the top predictions.")
@click.option("--out-trace", type=options.PATH, metavar="FILE", help="Keep the profiler's trace, for diagnose.")
@options.recording
@click.option("--name", help="The model's name in the history. Default: its file's.")
@click.option("--no-record", is_flag=True, help="Leave this run out of the history.")
@options.targets
def command(model: Path | None, calibrate: bool, scenario: Scenario, targets: output.Targets, **flags: Any) -> None:
    """Run a model for real, and report its latency, memory, energy and slowest nodes."""
    if calibrate:
        targets.deliver_sections(*_calibrate(flags["provider"], flags["timeout"]))
        return
    if model is None:
        raise HaolineError("bench needs a model to run. Name one, or use --calibrate.")
    from haoline_analysis.bench.plan import Plan
    from haoline_analysis.bench.result import Benchmark
    from haoline_analysis.exports import benchmarks
    from haoline_analysis.guard.history import History, model_name, run_of
    from haoline_analysis.jobs.bench.run import result_of

    given = options.given()
    if {"runs", "seconds"} <= given or ("no_record" in given and given & {"name", "label", "history", "machine"}):
        pair = "--runs and --seconds" if "no_record" not in given else "--no-record and the flags of the history"
        raise HaolineError(f"{pair} contradict each other. Drop one.")
    written = [*targets.paths, flags["out_trace"], flags["history"]]
    output.check_targets(written, [model, flags["labels"], *flags["inputs"]])
    plan = Plan(
        **{name: flags[name] for name in ("provider", "threads", "runs", "seconds", "warm_up", "inputs", "normalize")},
        timeout_s=flags["timeout"],
        allow_code=flags["allow_code"],
        labels=[text.clean(line).strip() for line in files.read_text(flags["labels"]).splitlines()]
        if flags["labels"]
        else (),
    )
    batches = _batches(flags["sweep"], scenario, plan)
    request = Request(scenario)
    # The file runs as it is, on this machine, whatever the settings would have an estimate assume.
    sizes = {
        key: value for key, value in request.settings.values.items() if key not in ("hardware", "precision", "runtime")
    }
    request = replace(request, settings=replace(request.settings, values=sizes))
    report, points = _measure(request.report(model), plan, batches, flags["out_trace"])
    if flags["out_trace"]:
        has_trace = report.profiled and report.profiled.diagnosis
        output.note(f"Wrote {flags['out_trace']}" if has_trace else "There is no trace to write.")
    results = [result for _, result in points if isinstance(result, Benchmark)] or [result_of(report)]
    try:
        targets.deliver_sections(report.model.graph.path.name, *benchmarks.of_run(report, points))
    finally:
        for result in () if flags["no_record"] else results:
            History(flags["history"]).add(
                run_of(result, flags["name"] or model_name(model), flags["machine"], flags["label"])
            )
