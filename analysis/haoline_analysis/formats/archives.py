"""Members of zip archives, read so that a small file cannot unpack into a huge one."""

from __future__ import annotations

import zipfile
from typing import IO

from haoline_analysis.base import limits


def opened(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Weights may be of any size, but they do not shrink much."""
    member = archive.getinfo(name)
    # Other methods unpack without a bound, and no framework writes them.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
        raise ValueError("a member is encrypted, or packed in an unusual way")
    limits.check_bytes(member.file_size - 4 * member.compress_size, f"{name}, once unpacked,")
    return archive.open(member)


def whole(archive: zipfile.ZipFile, name: str) -> bytes:
    size = archive.getinfo(name).file_size
    limits.check_bytes(size, name)
    with opened(archive, name) as member:
        return member.read(size + 1)  # with no size, up to a gigabyte is unpacked whatever the header says
