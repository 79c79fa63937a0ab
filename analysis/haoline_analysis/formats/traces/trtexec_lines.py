"""Split a trtexec log into lines of known level, whatever a shell, a CI job or a container put in front of them."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

BARE = ""  # the level of a line with no tag: the rest of a message, or another program's output
BANNER = "&"

_LONGEST_LINE = 2**18  # a layer with hundreds of inputs stays far below it
_LONGEST_PREFIX = 300
_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_STAMP = r"\[\d\d/\d\d/\d{4}-[\d:]{8}\] "
# trtexec writes "[I] [TRT]", and the Python API "[TRT] [I]".
_TAG = re.compile(rf"(?P<stamps>(?:{_STAMP})*)(?:\[TRT\] )?\[(?P<level>[VIWEF])\](?: \[TRT\])?(?: |$)")
_BANNER = re.compile(r"&&&& (?=(RUNNING|PASSED|FAILED) TensorRT\.trtexec)")


class LogLine(NamedTuple):
    level: str  # V, I, W, E, F, BARE or BANNER
    text: str
    lost: int = 0  # messages before it whose timestamp is here, though their words went to stderr


def split(lines: Iterable[str]) -> Iterator[LogLine]:
    """Each line without colour codes, prefix, timestamp or tag."""
    prefix = ""
    for written in lines:
        line = written[:_LONGEST_LINE].rstrip()
        if "\x1b" in line:
            line = _ESCAPE.sub("", line)
        if "&&&& " in line and (banner := _BANNER.search(line)):
            yield LogLine(BANNER, line[banner.end() :])
        elif tag := _TAG.search(line, 0, _LONGEST_PREFIX):
            prefix = line[: tag.start()]
            stamps = tag["stamps"].count("[")
            yield LogLine(tag["level"], line[tag.end() :], max(stamps - 1, 0))
        else:
            yield LogLine(BARE, _without(prefix, line))


def _without(prefix: str, line: str) -> str:
    """A bare line has the prefix of the tagged line before it, give or take the digits of a clock."""
    if not prefix:
        return line
    found = _like(re.sub(r"\d+", "0", prefix)).match(line + " ")
    return line[found.end() :] if found else line


@functools.lru_cache(maxsize=8)
def _like(prefix: str) -> re.Pattern[str]:
    return re.compile(re.escape(prefix).replace("0", r"\d+"))
