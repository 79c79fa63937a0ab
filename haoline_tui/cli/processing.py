"""The flags that say how a file becomes a model's input."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from haoline_analysis import HaolineError


def flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --normalize and --preprocess to a command."""
    choices = click.Choice(("imagenet", "unit", "signed", "raw"), False)
    own = click.option("--preprocess", metavar="NAME", help="A plug-in that turns each file into an input instead.")
    return click.option("--normalize", type=choices, help="For images. Default: imagenet.")(own(command))


def preprocessor(normalize: str | None, preprocess: str | None) -> str | None:
    """Give the name of the preprocessor that the two flags choose."""
    from haoline_analysis.bench.processing import PREPROCESSORS

    if normalize and preprocess:
        raise HaolineError("--normalize and --preprocess contradict each other. Drop one.")
    return PREPROCESSORS.known(preprocess) if preprocess else normalize
