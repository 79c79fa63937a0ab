"""Reading what people type and writing what they keep."""

from __future__ import annotations

import itertools
import os
from pathlib import Path

from haoline_analysis.base import encoding, limits
from haoline_analysis.base.errors import FileError, HaolineError, WriteError


def unreadable(path: Path, error: OSError) -> HaolineError:
    if isinstance(error, FileNotFoundError):
        return HaolineError(f"{path}: no such file. Check the path.")
    return FileError(path, f"cannot be read: {error.strerror}. Check the path and its permissions.")


def read_text(path: Path) -> str:
    try:
        limits.check_bytes(path.stat().st_size, path)
        with path.open("rb") as stream:
            # A pipe or a device has no size to go by.
            data = stream.read(-1 if path.is_file() else limits.MOST_TEXT_BYTES + 1)
    except OSError as error:
        raise unreadable(path, error) from None
    limits.check_bytes(len(data), path)
    return encoding.decode(data)


def write_atomic(path: Path, content: str | bytes) -> None:
    """Replace the file whole or not at all."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        if path.exists() and not path.is_file() and not path.is_dir():
            # A pipe or /dev/stdout must be written to, not renamed over.
            path.write_bytes(data)
            return
        target = path.resolve()
        draft = target.with_name(f".{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise WriteError(path, error.strerror, "Choose a file in a writable folder.") from None


def write_new(path: Path, text: str) -> Path:
    """Write under the first free name among path, path-2, path-3... and return it."""
    for number in itertools.count(1):
        candidate = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
        try:
            # Claiming the name first keeps two writers from choosing the same one.
            candidate.touch(exist_ok=False)
        except FileExistsError:
            continue
        except OSError as error:
            raise WriteError(candidate, error.strerror, "Run from a writable folder.") from None
        break
    try:
        write_atomic(candidate, text)
    except HaolineError:
        candidate.unlink(missing_ok=True)
        raise
    return candidate
