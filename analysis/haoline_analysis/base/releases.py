"""TensorRT's version numbers."""

from __future__ import annotations

import re

from haoline_analysis.base.errors import HaolineError

Release = tuple[int, ...]

_LAST_MINOR = {8: 6, 9: 3, 10: 16, 11: 1}
OLDEST: Release = (8, 6)
NEWEST: Release = (11, 1)
KNOWN: tuple[Release, ...] = tuple(
    (major, minor) for major, last in _LAST_MINOR.items() for minor in range(last + 1) if (major, minor) >= OLDEST
)
EXPECTED = 'a TensorRT version from 8.6 to 11, such as "10.3"'

_TYPED = re.compile(r"(?:tensorrt|trt)?[ -]?v?(\d{1,3}(?:\.\d{1,3}){0,3})(?:\.x|\.post\d+|-1\+cuda[\d.]+)?", re.I)


def numbers(version: str) -> Release:
    """Give the leading numbers of a version, as far as the patch: (10, 15, 1) for 10.15.1.29.post1."""
    found = re.match(r"\d{1,9}(\.\d{1,9}){0,2}", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def spelled(release: Release) -> str:
    """Write a release with dots."""
    return ".".join(map(str, release))


def minor_release(release: Release) -> Release:
    """Give the major and minor numbers. A bare major stands for its last known release."""
    if len(release) == 1:
        return release[0], _LAST_MINOR.get(release[0], 0)
    return release[:2]


def parse_version(value: object) -> str:
    """Check a version as a user types it, and give its plain spelling."""
    if isinstance(value, float):
        raise HaolineError(f'Give the TensorRT version as text, "{value}": as a number, 10.10 is the same as 10.1.')
    found = _TYPED.fullmatch(str(value).strip())
    release = numbers(found[1]) if found else ()
    # The newest major is still being released, so its later minors are accepted.
    if not release or (minor_release(release) not in KNOWN and release[0] != NEWEST[0]):
        raise HaolineError(f"Unknown TensorRT version {value!r}. Name {EXPECTED}.")
    return spelled(release)
