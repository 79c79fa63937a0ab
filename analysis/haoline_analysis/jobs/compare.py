"""From the paths that a user names to variants that can be compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from haoline_analysis import HaolineError, Report
from haoline_analysis.base import text
from haoline_analysis.compare.comparison import Variant, saved_report
from haoline_analysis.config.settings import INHERITED
from haoline_analysis.hardware.catalog import devices
from haoline_analysis.jobs.request import Request


def names_of(paths: Sequence[Path]) -> list[str]:
    """As short as tells them apart."""
    for depth in range(1, 5):
        if len(set(names := [text.clean("/".join(path.parts[-depth:])) for path in paths])) == len(paths):
            return names
    return [f"{text.clean(path.name)} ({number})" for number, path in enumerate(paths, 1)]


def load_variants(
    paths: Sequence[Path], request: Request, profiles: Sequence[Path] = ()
) -> tuple[list[Variant], list[Report | None]]:
    """Models follow the first one's device and sizes, unless flags say otherwise. A saved report has no Report."""
    if profiles and len(profiles) != len(paths):
        raise HaolineError(
            f"There are {len(paths)} models and {len(profiles)} profiles. Give one --profile for each, in order."
        )
    variants: list[Variant] = []
    reports: list[Report | None] = []
    for position, (path, name) in enumerate(zip(paths, names_of(paths), strict=True)):
        document = saved_report(path)
        if document and (profiles or request.redact_names):
            raise HaolineError(
                f"{path} is a saved report, so --profile and --redact-names cannot apply. Save it with them instead."
            )
        report = None if document else replace(request, profile=profiles[position] if profiles else None).report(path)
        document = document or (report.to_dict() if report else {})
        variants.append(Variant(f"variant {position + 1}" if report and report.model.is_redacted else name, document))
        reports.append(report)
        if not position:
            first = {key: document["scenario"][key] for key in ("batch_size", "sequence", "resolution")}
            first = {key: tuple(value) if isinstance(value, list) else value for key, value in first.items() if value}
            first |= {"hardware": hardware} if (hardware := document["scenario"]["hardware"]) in devices() else {}
            if request.scenario.hardware or request.settings["hardware"]:
                first.pop("hardware", None)
            origins = {**request.settings.origins, **dict.fromkeys(first, INHERITED)}
            request = replace(
                request,
                settings=replace(request.settings, values={**request.settings.values, **first}, origins=origins),
            )
    return variants, reports
