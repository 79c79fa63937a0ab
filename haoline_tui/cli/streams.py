"""Standard streams that can always be written to."""

from __future__ import annotations

import io
import os
import sys


def make_safe() -> None:
    """Stand in for a stream that was closed, as by `>&-`, and escape what the locale's encoding cannot hold."""
    # In order, so that each takes the descriptor that is free, and no file opened later is mistaken for it.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
