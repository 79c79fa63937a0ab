"""A model repository, when one model is wanted from it."""

from __future__ import annotations

import shlex
from pathlib import Path

from haoline_analysis import formats
from haoline_analysis.base import text
from haoline_analysis.base.errors import FileError
from haoline_analysis.formats.discovery import find_models
from haoline_analysis.formats.options import Options
from haoline_analysis.graph import Graph


def read(path: Path, options: Options) -> Graph:
    """Read the one network of a Triton repository. With several, the user must choose."""
    models = list(find_models(path))
    if len(models) == 1:
        return formats.read(models[0], options)
    if not models:
        raise FileError(path, "is a Triton repository with no model file. Put each in a folder such as NAME/1.")
    names = text.listing([str(model) for model in models])
    raise FileError(
        path,
        f"is a Triton repository of {len(models)} models. Name one ({names}), "
        f"or check them all with: haoline scan {shlex.quote(str(path))}",
    )
