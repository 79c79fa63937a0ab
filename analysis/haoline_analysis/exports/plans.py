"""A Plan as text, JSON and Markdown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from haoline_analysis.base import text
from haoline_analysis.exports import document, markdown, outline
from haoline_analysis.exports.document import Json, rounded
from haoline_analysis.graph import Axis
from haoline_analysis.planning.sweeps import KNEE_SHARE, LARGEST_BATCH, LONGEST_CONTEXT, Plan, Point

COLUMNS = ("Latency", "Per second", "Memory", "Fits", "Bound")


def resolution(point: Point) -> str:
    return f"{point.sizes[Axis.HEIGHT]}×{point.sizes[Axis.WIDTH]}"


def cells(point: Point) -> list[str]:
    return [
        text.at_least(text.duration(point.latency_ms), point.complete, "≥"),
        text.at_least(text.rate(point.throughput), point.complete, "≤"),
        text.at_least(text.size(point.memory_bytes), point.complete, "≥"),
        {True: "yes", False: "NO", None: text.UNKNOWN}[point.fits],
        str(point.bottleneck or text.UNKNOWN),
    ]


def sweeps(plan: Plan) -> dict[str, list[tuple[str, Point]]]:
    """The sweeps that this model has, each point with its label."""
    found = {
        "Batch": [(f"{point.sizes[Axis.BATCH]:,}", point) for point in plan.batches],
        "Sequence": [(f"{point.sizes[Axis.SEQUENCE]:,}", point) for point in plan.sequences],
        "Resolution": [(resolution(point), point) for point in plan.resolutions],
    }
    return {title: points for title, points in found.items() if points}


def tables(plan: Plan) -> dict[str, list[list[str]]]:
    rows = {title: [[label, *cells(point)] for label, point in points] for title, points in sweeps(plan).items()}
    named = [[point.device.id + " *" * (not point.calibrated), *cells(point)] for point in plan.devices]
    return rows | {"Device (* uncalibrated)": named}


def answers(plan: Plan) -> Iterator[tuple[str, str]]:
    report, dimensions = plan.report, plan.report.model.dimensions
    if Axis.BATCH in dimensions.fixed:
        yield "Batch", f"fixed at {dimensions.fixed[Axis.BATCH]:,} by the model"
    if plan.largest_batch is not None:
        limit = (dimensions.limits(Axis.BATCH) or (0, 0))[1]
        cause = {0: "not even one fits", LARGEST_BATCH: f"over {LARGEST_BATCH:,}"}.get(plan.largest_batch)
        yield (
            "Largest batch",
            cause or f"{plan.largest_batch:,}{', the most it was built for' * (plan.largest_batch == limit)}",
        )
    if plan.knee is not None:
        yield "Knee", f"batch {plan.knee:,} reaches {KNEE_SHARE:.0%} of the best throughput"
    if plan.longest_context is not None:
        cause = {0: "none fits", LONGEST_CONTEXT: "not limited by memory"}.get(plan.longest_context)
        yield (
            "Longest context",
            cause or f"{plan.longest_context:,} tokens at batch {report.estimate.batch or 1:,}, by memory",
        )
    if plan.gpus_needed is not None:
        yield "GPUs needed", f"{plan.gpus_needed}{', tensor-parallel' * (plan.gpus_needed > 1)}"
    if plan.target_fps is not None:
        best = plan.best_resolution
        yield (
            f"{plan.target_fps:g} per second",
            f"{resolution(best)}, at {text.rate(best.throughput)}/s" if best else _none(plan, "resolution"),
        )
    if plan.target_latency_ms is not None:
        yield f"Within {text.duration(plan.target_latency_ms)}", _device_answer(plan, plan.target_latency_ms)
    yield from (("To fit", remedy) for remedy in plan.remedies)
    if report.estimate.fits is False and not plan.remedies:
        yield "To fit", "No single change is enough. Combine a lower precision, smaller inputs and a larger device."


def _none(plan: Plan, what: str) -> str:
    return f"no {what} meets it" if plan.report.estimate.complete else "unknown, since the estimate is a lower bound"


def _device_answer(plan: Plan, target_ms: float) -> str:
    point = plan.smallest_device
    if point is None or point.latency_range_ms is None:
        return _none(plan, "known device")
    doubt = "; its range includes a miss" * (point.latency_range_ms[1] > target_ms)
    return (
        f"{point.device.name} ({point.device.id}) has the least power draw, at {text.duration(point.latency_ms)} "
        f"({text.duration_range(*point.latency_range_ms)}{', uncalibrated' * (not point.calibrated)}){doubt}"
    )


def _point(point: Point) -> Json:
    sizes = point.sizes
    return {
        "hardware": point.device.id,
        "batch_size": sizes.get(Axis.BATCH),
        "sequence": sizes.get(Axis.SEQUENCE),
        "resolution": [sizes[Axis.HEIGHT], sizes[Axis.WIDTH]] if {Axis.HEIGHT, Axis.WIDTH} <= sizes.keys() else None,
        "latency_ms": rounded(point.latency_ms),
        "latency_range_ms": point.latency_range_ms and [rounded(limit) for limit in point.latency_range_ms],
        "throughput_per_s": rounded(point.throughput),
        "memory_bytes": point.memory_bytes,
        "fits": point.fits,
        "bottleneck": point.bottleneck and str(point.bottleneck),
        "calibrated": point.calibrated,
        "complete": point.complete,
    }


def _points(points: Sequence[Point]) -> list[Json]:
    return [_point(point) for point in points]


def to_document(plan: Plan) -> Json:
    report = plan.report
    return {
        "schema_version": document.SCHEMA_VERSION,
        "model": {"path": str(report.model.graph.path), "format": report.model.graph.format},
        "scenario": document.scenario_document(report),
        "assumptions": list(report.assumptions),
        "estimate": document.estimate_document(report.estimate) | {"generation": document.generation_document(report)},
        "largest_batch": plan.largest_batch,
        "knee_batch": plan.knee,
        "longest_context": plan.longest_context,
        "gpus_needed": plan.gpus_needed,
        "remedies": list(plan.remedies),
        "target_fps": plan.target_fps,
        "best_resolution": plan.best_resolution and _point(plan.best_resolution),
        "target_latency_ms": plan.target_latency_ms,
        "smallest_device": plan.smallest_device and _point(plan.smallest_device),
        "batch_sweep": _points(plan.batches),
        "sequence_sweep": _points(plan.sequences),
        "resolution_sweep": _points(plan.resolutions),
        "devices": _points(plan.devices),
    }


def to_markdown(plan: Plan) -> str:
    report = plan.report
    parts = [
        f"# Plan for {markdown.escape(report.model.graph.title)}",
        markdown.escape(outline.scenario_line(report)),
        markdown.table(["Figure", "Estimate"], [*outline.estimate_facts(report), *answers(plan)], 2),
        *(markdown.table([markdown.escape(title), *COLUMNS], rows) for title, rows in tables(plan).items()),
        "\n".join(f"- {markdown.escape(sentence)}" for sentence in report.assumptions),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
