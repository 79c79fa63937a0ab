"""What a file's author wrote about the model (licence, image size, classes), made fit to show."""

from __future__ import annotations

import re
from collections.abc import Iterable

from haoline_analysis.base import text

_MOST_ENTRIES = 24
_LONGEST_KEY = 40
_LONGEST_VALUE = 200
_MOST_CLASSES = 12
_CLASS = re.compile(r"""\d+["']?: (?:'([^']*)'|"([^"]*)")""")  # one of Ultralytics' {0: 'person', 1: 'bicycle'}


def properties(entries: Iterable[tuple[object, object]]) -> dict[str, str]:
    """Clean and shorten a file's own keys and values, for `Graph.properties`. Empty values are left out."""
    found: dict[str, str] = {}
    left_out = 0
    for key, value in entries:
        name = _short(key, _LONGEST_KEY)
        shown = _short(value, _LONGEST_VALUE)
        if not name or not shown:
            continue
        if len(found) == _MOST_ENTRIES:
            left_out += 1
        elif name == "names" and (classes := _CLASS.findall(str(value))):
            names = [single or double for single, double in classes]
            found["classes"] = _short(f"{len(names):,}: {text.listing(names, _MOST_CLASSES)}", _LONGEST_VALUE)
        else:
            found[name] = shown
    if left_out:
        found["other entries"] = f"{left_out:,}, not shown"
    return found


def _short(value: object, longest: int) -> str:
    written = value if isinstance(value, bytes) else str(value)
    cleaned = text.clean(written[: 4 * longest]).strip()
    return cleaned if len(cleaned) <= longest else cleaned[: longest - 1] + "…"
