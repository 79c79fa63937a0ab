"""What every command that writes a new model does: guard the user's files, name the result, and analyse it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from haoline_analysis.api import analyze, load, reanalyze
from haoline_analysis.base import files
from haoline_analysis.base.errors import HaolineError, WriteError
from haoline_analysis.graph import Shape
from haoline_analysis.report import Report
from haoline_analysis.scenario import Scenario


def refuse_unwritable(targets: Sequence[Path], inputs: Sequence[Path | None], overwrite: bool) -> None:
    """Refuse the paths of a model and its companions if they cannot be written, or if something would be lost."""
    model = targets[0]
    if not model.parent.is_dir():
        raise WriteError(model, "its folder does not exist", "Create it, or choose another with -o.")
    if not os.access(model.parent, os.W_OK):
        raise WriteError(model, "the folder is read-only", "Choose another with -o.")
    sources = [path for path in inputs if path and path.exists()]
    for path in filter(os.path.lexists, targets):
        if path.exists() and any(map(path.samefile, sources)):
            raise HaolineError(f"{path} is an input of this command, and is left as it is. Choose another file.")
        if not overwrite:
            raise HaolineError(f"{path} exists already. Choose another file, or add --force to overwrite it.")


def bytes_of(paths: Sequence[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


def publish(drafts: Sequence[Path], targets: Sequence[Path], overwrite: bool) -> list[Path]:
    """Give a model, and those of its companions that exist, their names. It goes last, so it is whole once seen."""
    written: list[Path] = []
    try:
        for source, path in zip(reversed(drafts), reversed(targets), strict=True):
            if source.exists():
                with source.open("r+b") as stream:
                    os.fsync(stream.fileno())
                written.insert(0, source.replace(path) if overwrite else files.publish_new(source, path))
    except OSError as error:
        raise WriteError(targets[0], error.strerror, "Choose another file with -o.") from None
    return written


def analysed(path: Path, before: Report, shapes: Mapping[str, Shape]) -> Report:
    """Analyse the new file under the old scenario, at the sizes of its own inputs where those have changed."""
    model = load(path, redact_names=before.model.is_redacted)
    aliases = model.input_aliases
    unsized = replace(before.scenario, batch_size=None, sequence=None, past=None, resolution=None, shapes={})
    own = replace(unsized, shapes={aliases[name]: dims for name, dims in shapes.items() if name in aliases})
    # A benchmark or a trace was of the old file, but the user's rules and decisions carry over.
    blank = replace(analyze(model, Scenario(), settings=before.settings), rules=before.rules, triage=before.triage)
    with contextlib.suppress(HaolineError):
        if (found := reanalyze(blank, before.scenario)).binding.shapes == own.shapes or before.model.is_rebuilt:
            return found
    return reanalyze(blank, own)
