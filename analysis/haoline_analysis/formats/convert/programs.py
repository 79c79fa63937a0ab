"""Run a converter that is a program of its own, so that neither it nor its children outlive us."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from haoline_analysis.base.errors import HaolineError, TimedOutError

_POLL_S = 0.1
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# It waits for its input to close, which the system does however we end.
_GUARD = 'read -r _; kill -9 "-$0"'


@contextlib.contextmanager
def _guarded(process: subprocess.Popen[bytes]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(process.kill)
        if sys.platform != "win32":
            command = ["/bin/sh", "-c", _GUARD, str(process.pid)]
            stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
            )
        yield


@dataclass(frozen=True)
class Workshop:
    """Where programs work, and for how long."""

    folder: Path
    timeout_s: float
    watch: Callable[[], object]  # called while one runs, and stops it by raising

    def run(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> tuple[int, list[str]]:
        """Run a program in the folder, and give its exit status and the lines that it printed."""
        log = self.folder / "program.log"
        deadline = time.monotonic() + self.timeout_s
        with log.open("wb") as stream:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=stream,
                    stderr=stream,
                    cwd=self.folder,
                    env={**os.environ, **(environment or {})},
                    start_new_session=True,
                )
            except OSError as error:
                raise HaolineError(f"{command[0]} could not be started: {error.strerror}") from None
        with process, _guarded(process):
            while process.poll() is None:
                if time.monotonic() > deadline:
                    raise TimedOutError(f"it did not finish in {self.timeout_s:g} s")
                self.watch()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_S)
        printed = _COLOUR.sub("", log.read_text(encoding="utf-8", errors="replace"))
        return process.returncode, [line.strip() for line in printed.splitlines() if line.strip()]


def failure(program: str, status: int, lines: Sequence[str], error: str) -> HaolineError:
    """Word a program's failure by the first line that matches `error`, whose one group is the cause."""
    causes = (found[1] for line in lines if (found := re.search(error, line)))
    if cause := next(causes, None):
        return HaolineError(f"{program} stopped: {cause[:240].rstrip('.')}")
    ending = f"signal {-status}" if status < 0 else f"status {status}"
    return HaolineError(f"{program} wrote nothing, and ended with {ending}")
