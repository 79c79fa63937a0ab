"""Analyse one model of a scan, in a child process."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from haoline_analysis.base import files, ledger
from haoline_analysis.base.errors import FileError
from haoline_analysis.config.settings import load_settings
from haoline_analysis.exports import charts, html, reports
from haoline_analysis.exports.json_text import dumps
from haoline_analysis.gates.metrics import reading
from haoline_analysis.jobs.request import Request
from haoline_analysis.jobs.scan import index
from haoline_analysis.jobs.scan.staleness import stamps_of

_settings = functools.cache(load_settings)


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """Write a model's reports, and give its figures and its files.

    In a mixed registry, a flag is a preference that a model may pass over, as a setting is.
    """
    flags = {key: tuple(value) if isinstance(value, list) else value for key, value in request["flags"].items()}
    settings = _settings().with_values(flags, "the flags")
    path = Path(request["path"])
    try:
        report = Request(settings=settings, redact_names=request["redact_names"]).report(path)
    except FileError as error:
        if error.path != path:
            raise
        return {"figures": {"error": f"It {error.predicate.removesuffix('.')}"}}  # the row already names it
    files.write_atomic(Path(f"{request['report']}.json"), dumps(report.to_dict()))
    # The charts of what-ifs would take five times as long as the analysis.
    document = reports.describe(report, list(charts.as_analysed(report)))
    files.write_atomic(Path(f"{request['report']}.html"), html.render(document))
    readings = {figure.key: reading(report, figure) for figure in index.COLUMNS}
    values = {key: value for key, (value, _) in readings.items()}
    partial = sorted(report.totals.partial)
    partial += [key for key in ("memory_bytes", "latency_ms") if not readings[key][1]]
    read = report.model.original.graph.files
    used = sorted(file for file in read if not file.is_dir())
    stamps = stamps_of(used)
    return {
        "figures": {"format": report.model.graph.format, **values, "partial": partial},
        "files": [str(file) for file in used],
        "stamps": None if ledger.changed(read) else stamps,  # it was written to while it was being read
    }
