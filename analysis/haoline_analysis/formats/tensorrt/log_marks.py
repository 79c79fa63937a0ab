"""Tell what trtexec wrote by how a file begins. This runs for every file that is opened, so it imports little."""

from __future__ import annotations

import re
import zlib
from pathlib import Path

from haoline_analysis.base import encoding

_GLANCE_BYTES = 4096
_SEARCH_BYTES = 2**20  # a CI job can print much before it starts trtexec
_GZIP_WINDOW = 16 + zlib.MAX_WBITS

_BINARY = re.compile(r"[\x00-\x06]")
_JSON = re.compile(r'\s*(\{\s*"|\[\s*\{)')
_TIMES = re.compile(r'\s*\[\s*\{[^{}]*"computeMs"')
_LOG = re.compile(
    r"&&&& [A-Z]+ TensorRT\.trtexec|\[TRT\] \[[VIWEF]\] |\[[VIWEF]\] \[TRT\] "
    r"|\[\d\d/\d\d/\d{4}-[\d:]{8}\] \[[IWE]\] |\[I\] (=== Performance summary|GPU Compute)"
)


def is_log(path: Path) -> bool:
    """Whether this is a log or a times file of trtexec, gzipped or not."""
    if not path.is_file():
        return False
    opening = _start(path, _GLANCE_BYTES)
    if _JSON.match(opening):
        return is_times(opening)
    if not opening or _BINARY.search(opening):
        return False
    return bool(_LOG.search(opening) or _LOG.search(_start(path, _SEARCH_BYTES)))


def is_times(opening: str) -> bool:
    """Whether a file that begins so was written by --exportTimes."""
    return bool(_TIMES.match(opening))


def _start(path: Path, size: int) -> str:
    with path.open("rb") as stream:
        data = stream.read(size)
    if data.startswith(b"\x1f\x8b"):
        try:
            data = zlib.decompressobj(_GZIP_WINDOW).decompress(data, size)
        except zlib.error:
            return ""
    return encoding.opening(data)
