"""`haoline mcp`."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from haoline_analysis import HaolineError
from haoline_analysis.base.errors import install_advice
from haoline_analysis.jobs.request import Request
from haoline_tui.cli import options


@click.command("mcp")
@click.argument("folders", nargs=-1, type=options.PATH)
@options.redact_names
def command(folders: Sequence[Path], redact_names: bool) -> None:
    """Serve the analysis to a coding agent, over stdio.

    It reads only under FOLDERS (default: the current one), runs no model's code, and writes nothing.
    """
    for folder in folders:
        if not folder.is_dir():
            raise HaolineError(f"{folder} is not a folder. Name the folders that hold the models.")
    if importlib.util.find_spec("mcp") is None:
        raise HaolineError(f"The mcp package is missing. {install_advice('mcp')}")
    from haoline_llm.mcp_server import serve
    from haoline_llm.tools.files import AllowedFiles

    sys.dont_write_bytecode = True
    serve(AllowedFiles(folders or [Path.cwd()], Request(redact_names=redact_names)))
