"""Bring a comparison's variants under one scenario."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from haoline_analysis.base.errors import FileError, HaolineError
from haoline_analysis.compare.conditions import departures, shown
from haoline_analysis.compare.snapshot import Snapshot
from haoline_analysis.config.settings import INHERITED, SCENARIO_KEYS
from haoline_analysis.formats import profile_beside
from haoline_analysis.hardware.catalog import devices
from haoline_analysis.hardware.choice import choose_device
from haoline_analysis.jobs import snapshots
from haoline_analysis.jobs.request import Request
from haoline_analysis.report import Report
from haoline_analysis.scenario import Scenario


def _flags(scenario: Scenario) -> dict[str, Any]:
    unset = Scenario()
    values = {field.name: getattr(scenario, field.name) for field in fields(scenario)}
    return {key: value for key, value in values.items() if value != getattr(unset, key)}


def _holds(key: str, asked: Any, saved: Any) -> bool:
    if key == "hardware":
        return saved in (asked, choose_device(asked, None)[0].id)
    if key == "shapes":
        return bool(asked.items() <= (saved or {}).items())
    if key == "tensorrt":
        return f"{saved}.".startswith(f"{asked}.") or f"{asked}.".startswith(f"{saved}.")
    return bool((asked or None) == (saved or None))


def check_flags(path: Path, saved: Snapshot, scenario: Scenario) -> None:
    """Refuse a flag that a saved report was not made under, since its figures cannot be worked out again."""
    for key, asked in _flags(scenario).items():
        if not _holds(key, asked, saved.scenario.get(key)):
            flag = "--shape" if key == "shapes" else f"--{key.replace('_', '-')}"
            raise FileError(
                path,
                f"is a saved report with {key.replace('_', ' ')} {shown(saved.scenario.get(key))}, so {flag} "
                f"{shown(asked)} cannot apply. Drop the flag, or save the report again with it.",
            )


def _inheriting(request: Request, values: Mapping[str, Any]) -> Request:
    own = {key: value for key, value in values.items() if key != "hardware"}
    if "shapes" in own:
        own["shapes"] = {**own["shapes"], **request.scenario.shapes}
    settings = request.settings
    if "hardware" in values:
        # As a setting, so that an engine is not faulted for a GPU that the user never named.
        settings = settings.with_values({"hardware": values["hardware"]}, INHERITED)
    return replace(request, scenario=replace(request.scenario, **own), settings=settings)


def following(path: Path, request: Request, leader: Snapshot | None) -> tuple[Report, Snapshot]:
    """Analyse a model under as much of the leader's scenario as it can take. Flags come first.

    Only what would otherwise differ is passed on, so that a model and its own report are analysed alike.
    """
    if leader and leader.is_saved:
        request = replace(request, settings=request.settings.without(*SCENARIO_KEYS))
    report = request.report(path)
    snapshot = snapshots.of_report(report)
    if leader is None:
        return report, snapshot
    given = _flags(request.scenario).keys() - {"shapes"}
    wanted = {
        key: value for key, value in departures(leader, snapshot).items() if value is not None and key not in given
    }
    if wanted.get("hardware") not in devices() or request.settings["hardware"]:
        wanted.pop("hardware", None)
    if not wanted:
        return report, snapshot
    report = _under(report, path, request, wanted)
    return report, snapshots.of_report(report)


def _under(report: Report, path: Path, request: Request, wanted: Mapping[str, Any]) -> Report:
    model = report.model
    profile = request.profile or profile_beside(model.original.graph)
    with contextlib.suppress(HaolineError):
        return _inheriting(request, wanted).analyse(model, path, profile)
    # What the model cannot take is left out. The comparison then says that the two are not like for like.
    for key, value in wanted.items():
        with contextlib.suppress(HaolineError):
            wider = _inheriting(request, {key: value})
            report = wider.analyse(model, path, profile)
            request = wider
    return report
