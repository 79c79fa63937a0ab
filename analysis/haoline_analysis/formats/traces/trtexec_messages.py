"""Gather the warnings and errors of a trtexec log. One of them can take several lines."""

from __future__ import annotations

import re
from collections import Counter

from haoline_analysis.base import text
from haoline_analysis.formats.traces.trtexec_lines import BARE, LogLine
from haoline_analysis.traces.trtexec.run import LogMessage

_LONGEST_MESSAGE = 1000
_MOST_MESSAGES = 5000  # different ones, of warnings and of errors each
_MOST_CONTINUATIONS = 3

_UNDERSTATED = "Some tactics do not have sufficient workspace"  # older versions log it as information
_AT_NODE = re.compile(r"While parsing node number \d+ \[(\w+)")
_NODE_DUMP = re.compile(r"--- (Begin|End) node ---")
_NODE_NAME = re.compile(r'name: "(.*)"')
# Printed without a tag: by the older ONNX parsers, and by the shell or the C++ runtime when a program dies.
_BARE_ERROR = re.compile(r"ERROR: \S+ In function|While parsing node number|\[\d+\] Assertion failed|Cuda failure")
_DEATH = re.compile(r"terminate called|(\S.{0,120} \d+ )?(Segmentation fault|Killed|Aborted)( |$)")


class MessageReader:
    def __init__(self) -> None:
        self._warnings: Counter[LogMessage] = Counter()
        self._errors: Counter[LogMessage] = Counter()
        self._open: LogMessage | None = None  # an error whose reason is on the lines that follow
        self._continuations = 0
        self._node = ""
        self._op = ""

    def take(self, line: LogLine, is_running: bool) -> None:
        """Every line must come here, in order. While trtexec is not running, a death is another program's."""
        if line.level == BARE:
            self._take_bare(line.text[:_LONGEST_MESSAGE], is_running)
            return
        self._close()
        if line.level in ("E", "F"):
            self._take_error(line.text[:_LONGEST_MESSAGE])
        elif _is_warning(line):
            said = text.clean(line.text[:_LONGEST_MESSAGE]).removeprefix("* ")
            _count(self._warnings, LogMessage(said, is_error=False))

    def messages(self) -> dict[LogMessage, int]:
        self._close()
        return {**self._errors, **self._warnings}

    def _take_bare(self, said: str, is_running: bool) -> None:
        if self._open and said and self._continuations < _MOST_CONTINUATIONS:
            self._open = self._open._replace(text=f"{self._open.text} {text.clean(said)}")
            self._continuations += 1
            return
        self._close()
        if _BARE_ERROR.match(said) or (is_running and _DEATH.match(said)):
            self._take_error(said)
        elif self._op and (name := _NODE_NAME.match(said)):
            self._node = text.clean(name[1])

    def _take_error(self, said: str) -> None:
        if at_node := _AT_NODE.search(said):
            self._op = at_node[1]
            self._node = ""
            return
        if _NODE_DUMP.search(said) or not said.strip():
            return
        message = LogMessage(text.clean(said).strip(), True, self._node, self._op)
        self._node = ""
        self._op = ""
        if said.endswith(":"):
            self._open = message
            self._continuations = 0
        else:
            _count(self._errors, message)

    def _close(self) -> None:
        if self._open:
            _count(self._errors, self._open)
            self._open = None


def _is_warning(line: LogLine) -> bool:
    if line.level == "I":
        return line.text.startswith(_UNDERSTATED)
    return line.level == "W" and bool(line.text[:1].strip())  # an indented one is advice on the one before it


def _count(counts: Counter[LogMessage], message: LogMessage) -> None:
    if message in counts or len(counts) < _MOST_MESSAGES:
        counts[message] += 1
