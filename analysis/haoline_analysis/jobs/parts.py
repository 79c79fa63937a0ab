"""Analyse a model that is stored as several networks, such as a diffusers pipeline or an encoder and its decoder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from haoline_analysis.base.errors import FileError, HaolineError
from haoline_analysis.formats import discovery
from haoline_analysis.jobs.request import Request

if TYPE_CHECKING:
    from haoline_analysis.exports.parts import Parts
    from haoline_analysis.gates import Verdict


def folder_of_parts(path: Path) -> Path | None:
    """Give the folder of several networks that a path names, if it names one."""
    folder = path.parent if path.name == discovery.PIPELINE_INDEX else path
    return folder if folder.is_dir() and len(discovery.parts_of(folder)) > 1 else None


def inspect_parts(folder: Path, request: Request, fail_on: Sequence[str] = ()) -> tuple[Parts, list[Verdict]]:
    """Give each part's report, and each gate's verdict on each part."""
    from haoline_analysis.exports.parts import Parts
    from haoline_analysis.gates import parse_gates
    from haoline_analysis.jobs.inspect import inspect_file

    parse_gates(fail_on)
    if request.profile:
        raise HaolineError(f"{folder} has several parts, and --profile cannot say which it means. Name one part.")
    reports = {}
    verdicts = []
    for number, path in enumerate(discovery.parts_of(folder), 1):
        name = path.relative_to(folder).as_posix()
        try:
            report, own = inspect_file(path, request, fail_on)
        except FileError:
            raise
        except HaolineError as error:
            raise HaolineError(f"{path}: {error}") from None
        name = f"part {number}" if report.model.is_redacted else name
        reports[name] = report
        verdicts += [replace(verdict, reason=f"{name}: {verdict.reason}") for verdict in own]
    return Parts(folder, reports, discovery.is_pipeline(folder)), verdicts
