"""Analyse every model under a folder, each in a process of its own, so that no file can stop the rest."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from haoline_analysis.base import child, files
from haoline_analysis.base.errors import FileError, HaolineError
from haoline_analysis.base.version import __version__
from haoline_analysis.config.settings import load_settings
from haoline_analysis.exports.json_text import dumps
from haoline_analysis.formats.discovery import find_models, members
from haoline_analysis.gates import reading
from haoline_analysis.jobs.request import Request
from haoline_analysis.jobs.scan import index
from haoline_analysis.jobs.scan.index import Entry
from haoline_analysis.scenario import Scenario

FORMAT_VERSION = 1


def _sha256(path: Path) -> str:
    """Of a lone file, its own. Of several, that of their digests in order."""
    digests = []
    for member in (file for file in members(path) if not file.name.endswith(".triage.json")):
        with member.open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()


def _previous(out: Path) -> dict[str, Entry]:
    path = out / "index.json"
    try:
        document: Any = (
            json.loads(files.read_text(path)) if path.exists() else {"format_version": FORMAT_VERSION, "models": []}
        )
        if document["format_version"] != FORMAT_VERSION:
            raise FileError(path, "was written by a newer HaoLine. Upgrade, or choose another --out-dir.")
        return {row["path"]: row for row in document["models"]}
    except (ValueError, LookupError, TypeError):
        raise FileError(
            path, "is damaged or is no index, and is left as it is. Remove it, or choose another --out-dir."
        ) from None


@dataclass(frozen=True)
class Scan:
    root: Path
    out: Path
    scenario: Scenario
    checksum: bool = False
    jobs: int | None = None
    redact_names: bool = False

    def run(self, progress: Callable[[Entry, int], object] = lambda row, total: None) -> list[Entry]:
        """Scan the folder and write the index. `progress` is given each finished row, and the number of models."""
        if not self.root.is_dir():
            raise HaolineError(f"{self.root} is not a folder. Name the folder that holds the models.")
        previous = _previous(self.out)
        paths = list(find_models(self.root, self.out.resolve()))
        rows = []
        if not paths:
            raise HaolineError(f"{self.root} holds no model files. Name another folder.")
        try:
            (self.out / "reports").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise HaolineError(f"Cannot make {self.out}: {error.strerror}. Choose another --out-dir.") from None
        context = json.dumps(
            [__version__, asdict(self.scenario), self.redact_names, load_settings().values], default=str
        )
        pool = ThreadPoolExecutor(self.jobs or min(os.cpu_count() or 1, 8))
        try:
            for done in as_completed([pool.submit(self._row, path, previous, context) for path in paths]):
                rows.append(done.result())
                progress(rows[-1], len(paths))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            # After an interruption, what is done is kept, and so is every checksum not yet looked at again.
            kept = {**(previous if len(rows) < len(paths) else {}), **{row["path"]: row for row in rows}}
            self._save(index.ordered(kept.values()))
        return rows

    def _save(self, rows: list[Entry]) -> None:
        from haoline_analysis.exports.tables import to_csv

        columns = ["path", "format", *(figure.key for figure in index.COLUMNS), "sha256", "changed", "error"]
        files.write_atomic(
            self.out / "index.json", json.dumps({"format_version": FORMAT_VERSION, "models": rows}, indent=2) + "\n"
        )
        files.write_atomic(
            self.out / "index.csv", to_csv(columns, ([row.get(column) for column in columns] for row in rows))
        )
        files.write_atomic(self.out / "index.html", index.to_html(self.root.resolve().name, rows))

    def _row(self, path: Path, previous: dict[str, Entry], context: str) -> Entry:
        name = path.relative_to(self.root).as_posix()
        digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
        old = previous.get(name, {})
        report = f"reports/{re.sub(r'[^A-Za-z0-9.-]+', '_', name)[-80:].lstrip('.')}-{digest}"
        row: Entry = {"path": name, "report": report, "sha256": old.get("sha256"), "changed": False, "skipped": False}
        try:
            stamps = [(file.name, (status := file.stat()).st_size, status.st_mtime_ns) for file in members(path)]
            row["stamp"] = hashlib.sha256(json.dumps([context, stamps]).encode()).hexdigest()
            if self.checksum:
                row["sha256"] = _sha256(path)
                row["changed"] = old.get("sha256") not in (None, row["sha256"])
            is_current = old.get("stamp") == row["stamp"] and not row["changed"] and not old.get("error")
            if is_current and all((self.out / f"{report}.{ending}").exists() for ending in ("json", "html")):
                return old | row | {"skipped": True}
            request = {
                "path": str(path),
                "report": str(self.out / report),
                "scenario": asdict(self.scenario),
                "redact_names": self.redact_names,
            }
            figures: Entry = child.run(__name__, request)
        except (HaolineError, OSError) as error:
            return row | {"error": str(error)}
        return row | figures


def answer(request: dict[str, Any]) -> Entry:
    """Analyse one model, in a child process. In a mixed registry, a flag is a preference that a model may pass over."""
    from haoline_analysis.exports import charts, html, reports

    flags = {
        key: tuple(value) if isinstance(value, list) else value for key, value in request["scenario"].items() if value
    }
    settings = load_settings().with_values(flags, "the flags")
    path = Path(request["path"])
    try:
        report = Request(settings=settings, redact_names=request["redact_names"]).report(path)
    except FileError as error:
        if error.path != path:
            raise
        return {"error": f"It {error.predicate.removesuffix('.')}"}  # the row already names it
    files.write_atomic(Path(f"{request['report']}.json"), dumps(report.to_dict()))
    document = reports.describe(report, list(charts.of_report(report)))
    files.write_atomic(Path(f"{request['report']}.html"), html.render(document))
    readings = {figure.key: reading(report, figure) for figure in index.COLUMNS}
    values = {key: value for key, (value, _) in readings.items()}
    partial = sorted(report.totals.partial)
    partial += [key for key in ("memory_bytes", "latency_ms") if not readings[key][1]]
    return {"format": report.model.graph.format, **values, "partial": partial}
