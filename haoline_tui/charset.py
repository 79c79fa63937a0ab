"""Plain ASCII for terminals that cannot show more."""

from __future__ import annotations

import os
import sys

from rich.cells import cell_len

_GLYPHS = {
    "x": "×",
    "-": "·–−─╌╴╶▔▁",
    "|": "│┃▕▏▎▊",
    "+": "┌┐└┘╭╮╰╯├┤┬┴┼◆",
    ">": "▸≥→»",
    "<": "◂≤←«",
    "v": "▾↓",
    "^": "▴↑",
    "#": "█▉▋▌▍▇▆",
    "=": "▓▅▄━",
    ":": "▒▃╎┊",
    ".": "░▂",
    "o": "●○•",
    "@": "◉",
    "~": "…",
    "u": "µ",
}
_ASCII = {glyph: plain for plain, glyphs in _GLYPHS.items() for glyph in glyphs}
BRAILLE = 0x2800  # the cell with no dots; each of the eight is one bit
_ASCII |= {chr(BRAILLE + dots): "." for dots in range(256)}


def has_unicode() -> bool:
    """Python turns the C locale into UTF-8 for itself, so the variables that describe the terminal decide."""
    locale = os.environ.get("LC_ALL") or os.environ.get("LC_CTYPE", "").replace("C.UTF-8", "") or os.environ.get("LANG")
    declared = locale is None or "utf" in locale.lower() or locale == ""
    return declared and "utf" in (getattr(sys.__stdout__, "encoding", None) or "utf-8").lower()


def has_braille() -> bool:
    """The Linux console's font has box drawing but no braille."""
    return os.environ.get("TERM") != "linux"


def to_ascii(text: str) -> str:
    """The same width, cell for cell."""
    if text.isascii():
        return text
    return "".join(char if char.isascii() else _ASCII.get(char) or "?" * cell_len(char) for char in text)
