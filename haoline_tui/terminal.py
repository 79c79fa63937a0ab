"""Work-arounds for real terminals: stray bytes, dropped links, narrow character sets, and the clipboard over SSH."""

from __future__ import annotations

import codecs
import functools
import importlib
import io
import os
import select
import subprocess
import sys
import threading
from collections.abc import Callable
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


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def tolerate_hang_up() -> None:
    """A failed write would end Textual's output thread, and the app would then wait for it for ever."""
    if sys.platform != "win32":
        stream = io.BufferedWriter(_Forgiving(2, "w", closefd=False))
        vars(sys)["__stderr__"] = io.TextIOWrapper(stream, sys.stderr.encoding, "replace")


def on_hang_up(leave: Callable[[], object]) -> None:
    """No SIGHUP comes under nohup, sudo or `docker exec`, so the terminal itself is watched."""

    def watch() -> None:
        poller = select.poll()
        poller.register(0, select.POLLHUP)
        if poller.poll()[0][1] & select.POLLHUP:
            leave()

    threading.Thread(target=watch, daemon=True).start()


class AsciiFilter(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(to_ascii(segment.text), segment.style, segment.control) for segment in segments]


def copy(app: App[Any], what: str, content: str) -> str:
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
            return f"Sent {route}: {what}."
    if len(data) > _LONGEST_OSC52_BYTES:
        return f"Not sent, since {what} is too long for the terminal's clipboard. Press e to export it."
    app.copy_to_clipboard(content)
    return f"Sent to the terminal's clipboard (OSC 52): {what}."
