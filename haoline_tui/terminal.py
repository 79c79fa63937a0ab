"""Work-arounds for real terminals: stray bytes, narrow character sets, and the clipboard over SSH."""

from __future__ import annotations

import codecs
import functools
import importlib
import os
import subprocess
import sys
from typing import Any

from rich.segment import Segment
from textual.app import App
from textual.color import Color
from textual.filter import LineFilter

from haoline_tui.charset import to_ascii

_LONGEST_OSC52_BYTES = 74_000  # terminals drop a longer one


def tolerate_bad_bytes() -> None:
    """One byte that is not UTF-8, from a Latin-1 key or an old mouse protocol, would end Textual's input thread."""
    if sys.platform != "win32":
        driver = importlib.import_module("textual.drivers.linux_driver")
        vars(driver)["getincrementaldecoder"] = lambda encoding: functools.partial(
            codecs.getincrementaldecoder(encoding), errors="replace"
        )


class AsciiFilter(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(to_ascii(segment.text), segment.style, segment.control) for segment in segments]


def copy(app: App[Any], content: str) -> str:
    """Send text to the user's clipboard, and say how. Nothing confirms that it arrived."""
    data = content.encode()
    if os.environ.get("TMUX"):
        # tmux drops OSC 52 from programs by default, but forwards its own buffer. -w needs tmux 3.2.
        for flags, route in ((["-w"], "through tmux"), ([], "to the tmux buffer")):
            try:
                subprocess.run(
                    ["tmux", "load-buffer", *flags, "-"], input=data, capture_output=True, timeout=2, check=True
                )
            except (OSError, subprocess.SubprocessError):
                continue
            return f"Sent {route}"
    if len(data) > _LONGEST_OSC52_BYTES:
        return "Too long for the terminal's clipboard, so press e to export instead"
    app.copy_to_clipboard(content)
    return "Sent to the terminal's clipboard (OSC 52)"
