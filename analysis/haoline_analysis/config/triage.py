"""Decisions about findings, in a small file beside the model that a team can commit."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from haoline_analysis.base import files, folders, text
from haoline_analysis.base.errors import FileError, HaolineError, WriteError

FORMAT_VERSION = 1
_SEVERITIES = ("info", "warning", "high")


class State(StrEnum):
    OPEN = "open"
    TO_FIX = "to-fix"
    ACCEPTED = "accepted"
    DISMISSED = "dismissed"

    @property
    def settled(self) -> bool:
        """A settled finding no longer fails a gate."""
        return self in (State.ACCEPTED, State.DISMISSED)


@dataclass(frozen=True)
class Decision:
    state: State = State.OPEN
    note: str = ""
    severity: str = "high"  # of the finding when it was decided


@dataclass(frozen=True)
class Triage:
    decisions: Mapping[str, Decision] = field(default_factory=dict)
    problem: str | None = None  # why the file could not be read

    def of(self, key: str, severity: str) -> Decision:
        """A finding that has become more severe since it was settled is open again."""
        decision = self.decisions.get(key.lower(), Decision())
        lapsed = decision.state.settled and _SEVERITIES.index(severity) > _SEVERITIES.index(decision.severity)
        return Decision(State.OPEN, decision.note) if lapsed else decision


class TriageFile:
    """Where the model's folder is read-only or full, decisions go to the user's data folder and overlay the team's."""

    def __init__(self, model: Path, path: Path | None = None) -> None:
        model = Path(os.path.abspath(model))  # noqa: PTH100 (it folds "..", and keeps a link's own name)
        self.path = path or model.with_name(f"{model.name}.triage.json")
        digest = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:12]
        self.fallback = None if path else folders.data() / "triage" / f"{digest}-{self.path.name[-100:]}"

    def read(self, redacted: bool = False) -> Triage:
        try:
            entries = [_entries(path) for path in (self.path, self.fallback) if path]
            return Triage({key: _decision(entry) for _, found in entries for key, entry in found.items()})
        except HaolineError as error:
            return Triage(problem="The triage file is damaged. Repair or remove it." if redacted else str(error))

    def save(self, key: str, decision: Decision) -> Path:
        """Change one entry of the file as it is now, so that another explorer's decisions are kept."""
        if problem := self.read().problem:
            raise HaolineError(problem)
        try:
            if self.fallback and self.path.exists() and not os.access(self.path, os.W_OK):
                raise WriteError(self.path, "it is read-only", "Use --triage.")  # replacing it would succeed
            _update(self.path, key.lower(), None if decision.state is State.OPEN and not decision.note else decision)
        except WriteError as error:
            if self.fallback is None:
                raise
            try:
                self.fallback.parent.mkdir(parents=True, exist_ok=True)
                _update(self.fallback, key.lower(), decision)
            except (OSError, HaolineError):
                raise WriteError(error.path, error.reason, "Free some space, or use --triage.") from None
            return self.fallback
        if self.fallback and os.path.exists(self.fallback):  # noqa: PTH110
            _update(self.fallback, key.lower(), None)
        return self.path


def _lowered(value: Any) -> dict[str, Any]:
    return {key.strip().lower(): item for key, item in value.items()}


def _decision(entry: Mapping[str, Any]) -> Decision:
    state = "-".join(str(entry["state"]).lower().replace("_", " ").split())
    severity = _SEVERITIES[_SEVERITIES.index(str(entry.get("severity") or "high").strip().lower())]
    return Decision(State(state), text.clean(str(entry.get("note") or "")).strip(), severity)


def _entries(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The whole document and its decisions, with any keys that a later release added."""
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises in a forbidden folder)
        return {"format_version": FORMAT_VERSION}, {}
    source = files.read_text(path)
    try:
        document = _lowered(json.loads(source, strict=False))
        if float(document["format_version"]) != FORMAT_VERSION:
            raise FileError(path, "was written by a newer HaoLine, and is left as it is. Upgrade to use it.")
        entries = {key: _lowered(entry) for key, entry in _lowered(document["decisions"]).items()}
        for entry in entries.values():
            _decision(entry)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = (
            "it has merge conflict markers"
            if "<<<<<<<" in source
            else f"no {error}"
            if isinstance(error, KeyError)
            else str(error)
        )
        raise FileError(path, f"is damaged ({cause}), and is left as it is. Repair or remove it.") from None
    return document, entries


def _update(path: Path, key: str, decision: Decision | None) -> None:
    with _locked(path.parent):
        document, entries = _entries(path)
        entry = {name: value for name, value in entries.pop(key, {}).items() if name != "note"}
        if decision:
            note = {"note": decision.note} if decision.note else {}
            entries[key] = entry | {"state": str(decision.state), "severity": str(decision.severity), **note}
        document["decisions"] = dict(sorted(entries.items()))
        files.write_atomic(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder: the file is replaced at each write, and a lock file would litter a repository."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):  # some network file systems have no locks
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
