"""The tagged stream inside an engine, as learned from engine files.

A token is `TT 80 01 00` and a payload. Scalar tags are stable across releases; the numbers of structs are not, so
patterns here match any opener and any closer.
"""

from __future__ import annotations

import mmap
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

Buffer = bytes | mmap.mmap

OPEN, CLOSE = rb".\x80\x01\x00", rb".\x7f"
BYTE, U32, I32, U64 = (bytes([tag]) + rb"\x80\x01\x00" for tag in (3, 6, 7, 8))
CHARS = b"\x01\x80\x0c\x80\x01\x00"

_SCALARS = {2: "<B", 3: "<B", 10: "<B", 6: "<I", 7: "<i", 8: "<Q", 9: "<q"}
_ARRAY = re.compile(rb"\x01\x80([\x07\x09])\x80\x01\x00(.{8})", re.DOTALL)
_DIMS = re.compile(rb"(?:" + OPEN + rb")?(?:" + I32 + rb")?(.{4})(?=\x01\x80[\x07\x09])", re.DOTALL)
_LONGEST_NAME = 1 << 22
_WINDOW = 1 << 24


@dataclass(frozen=True, slots=True)
class String:
    start: int  # of its opener
    end: int
    text: str


def pattern(*parts: bytes) -> re.Pattern[bytes]:
    return re.compile(b"".join(parts), re.DOTALL)


def u64(data: Buffer, at: int) -> int:
    return int.from_bytes(data[at : at + 8], "little")


def i32(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def char_arrays(data: Buffer, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The position and length of every array of characters."""
    for window in range(start, end, _WINDOW):
        stop = min(window + _WINDOW + len(CHARS) - 1, end)
        at = data.find(CHARS, window, stop)
        while at >= 0:
            length = u64(data, at + 6)
            if at + 14 + length <= end:
                yield at + 14, length
            at = data.find(CHARS, at + 6, stop)
        if isinstance(data, mmap.mmap) and end - start > _WINDOW and hasattr(mmap, "MADV_DONTNEED"):
            # Older engines keep their weights among the records; do not let them pile up in memory.
            aligned = window - window % mmap.PAGESIZE
            data.madvise(mmap.MADV_DONTNEED, aligned, stop - aligned)


def string_at(data: Buffer, at: int, length: int) -> String | None:
    """A string states its length twice, which tells it from other arrays and from weights."""
    if at < 26 or length > _LONGEST_NAME or u64(data, at - 22) != length:
        return None
    return String(at - 26, at + length, data[at : at + length].decode("utf-8", "replace"))


def integers(data: Buffer, at: int, most: int) -> tuple[tuple[int, ...], int] | None:
    """An array of i32 or i64, and where it ends."""
    found = _ARRAY.match(data, at)
    if found is None:
        return None
    count, code = u64(found[2], 0), "i" if found[1] == b"\x07" else "q"
    end = found.end() + count * struct.calcsize(code)
    if count > most or end > len(data):
        return None
    return struct.unpack_from(f"<{count}{code}", data, found.end()), end


def dims(data: Buffer, at: int) -> tuple[tuple[int, ...], int] | None:
    """A rank and that many sizes, and where the record ends. Inside an array it comes without its opening tags."""
    found = _DIMS.match(data, at)
    sizes = found and integers(data, found.end(), 8)
    if not found or not sizes or len(sizes[0]) != i32(found[1]):
        return None
    return sizes[0], sizes[1] + 2


def scalars(data: Buffer, at: int, count: int) -> list[tuple[int, int]]:
    """The tags and values of the next scalar tokens, across the borders of structs."""
    found: list[tuple[int, int]] = []
    while len(found) < count and at + 12 <= len(data):
        if data[at + 1] == 0x7F:
            at += 2
        elif data[at + 1 : at + 4] in (b"\x80\x01\x00", b"\x00\x01\x00"):
            tag, at = data[at], at + 4
            if tag in _SCALARS:
                found.append((tag, struct.unpack_from(_SCALARS[tag], data, at)[0]))
                at += struct.calcsize(_SCALARS[tag])
        else:
            break
    return found
