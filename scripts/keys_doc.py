"""Write the table of keys in docs/keys.md: python -m scripts.keys_doc"""

from __future__ import annotations

import re
from pathlib import Path

from haoline_tui import actions

PAGE = Path(__file__).parent.parent / "docs" / "keys.md"


def with_table(page: str) -> str:
    """Replace the page's first table by the explorer's own."""
    rows = ["| Where | Keys | Action |", "|---|---|---|"]
    for title, listed in actions.listed().items():
        where = f" {title} "
        for action in listed:
            rows.append(f"|{where}| `{action.shown}` | {action.text[0].upper()}{action.text[1:]} |")
            where = " "
    return re.sub(r"(^\|.*\n)+", lambda _: "\n".join(rows) + "\n", page, count=1, flags=re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(with_table(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
