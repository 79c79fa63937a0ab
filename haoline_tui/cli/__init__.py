"""The `haoline` command. Each subcommand imports what it needs when it runs, so that start-up stays quick."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from haoline_analysis import HaolineError, __version__
from haoline_analysis.errors import nearest
from haoline_tui.cli import (
    bench,
    compare,
    diagnose,
    doctor,
    guard,
    inspect,
    list_hardware,
    output,
    plan,
    scan,
    summarize,
    tui,
    weights,
)

BAD_INPUT = 2


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, "--version", prog_name="haoline", message="%(prog)s %(version)s")
def haoline() -> None:
    """See what is in a model, whether it fits, how fast it runs, and what will bite in deployment.

    `haoline MODEL` is short for `haoline tui MODEL`.
    """


for _module in (tui, inspect, plan, summarize, compare, weights, bench, diagnose, guard, scan, list_hardware, doctor):
    haoline.add_command(_module.command)


def _with_command(arguments: list[str]) -> list[str]:
    first = arguments[0] if arguments else ""
    if first in haoline.commands or first in ("-h", "--help", "--version"):
        return arguments
    looks_like_a_word = first.replace("-", "").isalpha() and not first.startswith("-") and not Path(first).exists()
    if looks_like_a_word and (guess := nearest(first, haoline.commands)):
        raise HaolineError(f"There is no command or file named {first}. Did you mean {guess}?")
    return ["tui", *arguments]


def run(arguments: Sequence[str]) -> int:
    try:
        status = haoline.main(_with_command(list(arguments)), "haoline", standalone_mode=False)
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        output.complain(f"{error.format_message()} See `{context.command_path if context else 'haoline'} --help`.")
        return BAD_INPUT
    except HaolineError as error:
        output.complain(str(error))
        return BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        return 130
    return status if isinstance(status, int) else 0


def main() -> NoReturn:
    # We do no linear algebra, and BLAS would start a thread on each core of a large server.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A graph is many long-lived objects; the default threshold spends a tenth of a load rescanning them.
    gc.set_threshold(200_000, 20, 100)
    status = run(sys.argv[1:])
    gc.freeze()  # no last collection on the way out
    sys.exit(status)
