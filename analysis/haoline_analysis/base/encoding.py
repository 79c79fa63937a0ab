"""Bytes to text, as editors and shells save it: UTF-8 with or without a BOM, UTF-16, or Windows-1252."""

from __future__ import annotations

import io
import re
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from bs4.dammit import UnicodeDammit

# Tried in this order after the BOM. Statistical detectors misread short, mostly ASCII files.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
# How model files begin: a protobuf's first tag, a container's mark, or the length of a JSON header.
_BINARY = re.compile(
    rb"[\x00-\x08\x12\x80\x89]|PK\x03|(GGUF|[pfv]trt).{0,3}\x00|.{4}TFL3|.{4}\x00{4}\{|.{3}\x00\{\"", re.DOTALL
)


def _decoded(data: bytes) -> UnicodeDammit:
    import logging

    from bs4.dammit import UnicodeDammit  # slow to import, and opening a binary model never needs it

    logging.getLogger("bs4.dammit").disabled = True  # a damaged file gets our one line, not its warning too
    return UnicodeDammit(data, user_encodings=_ENCODINGS)


def decode(data: bytes) -> str:
    """Turn a whole file into text."""
    return _decoded(data).unicode_markup or ""


def opening(head: bytes) -> str:
    """Give the text that a file of any kind begins with. A binary file has none."""
    return "" if _BINARY.match(head) else decode(head)


def stream(binary: IO[bytes], head: bytes) -> IO[str]:
    """Read a file that may be too large to hold, in the encoding of its first bytes."""
    found = _decoded(head)
    binary.seek(len(head) - len(found.markup))  # past the BOM
    return io.TextIOWrapper(binary, found.original_encoding, errors="replace")
