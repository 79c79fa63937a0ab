"""`haoline completion`."""

from __future__ import annotations

import click
from click import shell_completion

from haoline_tui.cli import output


@click.command("completion")
@click.argument("shell", type=click.Choice(("bash", "zsh", "fish")))
def command(shell: str) -> None:
    """Print the script for tab completion in a shell.

    \b
    In ~/.bashrc:    eval "$(haoline completion bash)"
    In ~/.zshrc:     eval "$(haoline completion zsh)"
    In config.fish:  haoline completion fish | source
    """
    writer = shell_completion.get_completion_class(shell)
    assert writer is not None
    root = click.get_current_context().find_root().command
    output.write(writer(root, {}, "haoline", "_HAOLINE_COMPLETE").source() + "\n")
