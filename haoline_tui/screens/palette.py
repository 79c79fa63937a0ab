"""The command palette."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from textual.app import SystemCommand
from textual.command import CommandPalette


class Palette(CommandPalette):
    def __init__(self) -> None:
        super().__init__(id="--command-palette", placeholder="Type a command or a device; Esc closes")

    def _action_command_list(self, action: str) -> None:
        with contextlib.suppress(LookupError):  # Textual fails on PageUp before the list has been laid out
            super()._action_command_list(action)


def entry(title: str, key: str, action: Callable[[], object], is_listed: bool = True) -> SystemCommand:
    """One line. Textual would take a bracket for markup."""
    return SystemCommand(f"{title:44} {key}".replace("[", "("), "", action, discover=is_listed)
