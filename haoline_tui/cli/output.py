"""Printing and saving, for the headless commands."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from haoline_analysis import HaolineError, files, text
from haoline_analysis.gates import Verdict
from haoline_analysis.settings import load_settings

if TYPE_CHECKING:
    from rich.console import RenderableType

    from haoline_analysis.exports.sections import Section

GATE_FAILED = 1


def encodable(message: str, ascii_only: bool = False) -> str:
    from haoline_tui import charset

    return message if charset.has_unicode() and not ascii_only else charset.to_ascii(message)


def note(message: str) -> None:
    print(encodable(text.clean(message)), file=sys.stderr)


def complain(message: str) -> None:
    note(f"haoline: {message}")


def write(content: str) -> None:
    try:
        sys.stdout.write(content)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has what it wanted, as with `| head`. Carry on, so that gates still set the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def verdicts(found: Iterable[Verdict]) -> None:
    for verdict in found:
        note(f"{'FAILED' if verdict.failed else 'passed'}  {verdict.rule}  ({verdict.reason})")


@contextlib.contextmanager
def stages() -> Iterator[Callable[[str, float | None], object]]:
    """A bar on stderr, when that is a terminal. Gives the function to tell the stage, and the share of it done."""
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty(), refresh_per_second=5
    ) as bar:
        task = bar.add_task("", total=1)
        yield lambda stage, share: bar.update(task, description=stage, completed=share or 0)


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[float], object]]:
    with stages() as tell:
        yield lambda share: tell(label, share)


def dumps(document: Any) -> str:
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def show(parts: Iterable[RenderableType], ascii_only: bool = False) -> None:
    from rich.console import Console

    # In a log or a pipe there is no width to fit.
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 120)
    with console.capture() as captured:
        for part in parts:
            console.print(part, crop=False)
    write(encodable("".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()), ascii_only))


def check_targets(targets: Sequence[Path | None], sources: Sequence[Path | None]) -> None:
    """Refuse, before any work is done, an output that would replace an input or another output."""
    taken = {path.resolve() for path in sources if path}
    for target in filter(None, targets):
        if target.resolve() in taken:
            raise HaolineError(f"{target} is already an input or output of this command. Choose another file.")
        taken.add(target.resolve())


def save(target: Path | None, content: Callable[[], str]) -> None:
    if target is not None:
        files.write_atomic(target, content())
        note(f"Wrote {target}")


def deliver(
    title: str,
    document: Any,
    sections: Sequence[Section],
    as_json: bool,
    out_json: Path | None,
    out_md: Path | None,
    ascii_only: bool,
) -> None:
    from haoline_analysis.exports.markdown import of_sections
    from haoline_tui.cli.summary import sections_summary

    save(out_json, lambda: dumps(document))
    save(out_md, lambda: of_sections(title, sections))
    if as_json:
        write(dumps(document))
    else:
        show(sections_summary(title, sections), ascii_only or load_settings()["ascii"])
