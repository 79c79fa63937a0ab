"""Compare the models, or saved reports, at the paths that a user names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from haoline_analysis import HaolineError, Report
from haoline_analysis.base import text
from haoline_analysis.base.errors import FileError
from haoline_analysis.compare.comparison import Comparison, compare
from haoline_analysis.compare.metrics import with_metrics
from haoline_analysis.compare.snapshot import ScenarioRecord, Variant
from haoline_analysis.config.settings import INHERITED
from haoline_analysis.hardware.catalog import devices
from haoline_analysis.jobs import snapshots
from haoline_analysis.jobs.request import Request

T = TypeVar("T")
Opened = Sequence[tuple[Variant, Report | None]]  # the baseline first; a saved report has no Report


def names_of(paths: Sequence[Path]) -> list[str]:
    """Name each path, as briefly as tells them apart."""
    for depth in range(1, 5):
        if len(set(names := [text.clean("/".join(path.parts[-depth:])) for path in paths])) == len(paths):
            return names
    return [f"{text.clean(path.name)} ({number})" for number, path in enumerate(paths, 1)]


def _following(request: Request, first: ScenarioRecord) -> Request:
    """The first variant's device and sizes, as settings for the others."""
    sizes = {"batch_size": first.batch_size, "sequence": first.sequence, "resolution": first.resolution}
    inherited: dict[str, object] = {key: value for key, value in sizes.items() if value}
    settings = request.settings
    if first.hardware in devices() and not (request.scenario.hardware or settings["hardware"]):
        inherited["hardware"] = first.hardware
    return replace(request, settings=settings.with_values(inherited, INHERITED))


def load_variants(
    paths: Sequence[Path], request: Request, profiles: Sequence[Path] = ()
) -> tuple[list[Variant], list[Report | None]]:
    """Open each path. Models follow the first one's device and sizes, unless flags say otherwise."""
    if profiles and len(profiles) != len(paths):
        raise HaolineError(
            f"There are {len(paths)} models and {len(profiles)} profiles. Give one --profile for each, in order."
        )
    variants: list[Variant] = []
    reports: list[Report | None] = []
    for position, (path, name) in enumerate(zip(paths, names_of(paths), strict=True)):
        report = None
        snapshot = snapshots.of_file(path)
        if snapshot is None:
            report = replace(request, profile=profiles[position] if profiles else None).report(path)
            snapshot = snapshots.of_report(report)
            if report.model.is_redacted:
                name = f"variant {position + 1}"
        elif profiles or request.redact_names:
            raise FileError(
                path, "is a saved report, so --profile and --redact-names cannot apply. Save it with them instead."
            )
        variants.append(Variant(name, snapshot))
        reports.append(report)
        if position == 0:
            request = _following(request, snapshot.scenario)
    return variants, reports


def _position(paths: Sequence[Path], baseline: str | None) -> int:
    if baseline is None:
        return 0
    for position, path in enumerate(paths):
        if baseline in (path.name, path.stem) or Path(baseline) == path:
            return position
    raise HaolineError(f"--baseline {baseline} is none of the models named. Give its path or file name.")


def compare_files(
    paths: Sequence[Path],
    request: Request,
    *,
    baseline: str | None = None,
    profiles: Sequence[Path] = (),
    eval_metrics: Sequence[Path] = (),
    accuracy_metric: str | None = None,
    run: bool = False,
    inputs: Path | None = None,
) -> Comparison:
    """Compare models or saved reports. With `run`, ONNX variants are also run, on `inputs` or on seeded random data."""
    from haoline_analysis.formats.eval_metrics import read_metrics

    first = _position(paths, baseline)

    def baseline_first(items: Sequence[T]) -> Sequence[T]:
        """Files that are given one for each model keep to their model."""
        return [items[first], *items[:first], *items[first + 1 :]] if len(items) == len(paths) else items

    records = [read_metrics(path) for path in baseline_first(eval_metrics)]
    variants, reports = load_variants(baseline_first(paths), request, baseline_first(profiles))
    found = compare(with_metrics(variants, records), accuracy_metric)
    if not run:
        return found
    from haoline_analysis.formats.onnx.variants import agreements

    return replace(found, agreements=agreements(reports, inputs))


def compare_under(shown: Report, loaded: Opened) -> Comparison:
    """Compare loaded variants again, under the scenario of one of them. A saved report stays as it was saved."""
    from haoline_analysis.api import reanalyze

    scenario = shown.scenario
    if not scenario.hardware and shown.estimate.device.id in devices():
        scenario = replace(scenario, hardware=shown.estimate.device.id)
    variants = []
    for variant, own in loaded:
        if own is not None:
            report = shown if own.model is shown.model else reanalyze(own, scenario)
            variant = replace(variant, snapshot=snapshots.of_report(report))
        variants.append(variant)
    return compare(variants)
