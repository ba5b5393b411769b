"""The terminal that commands print to."""

import sys

from rich.console import Console


def console(stderr: bool = False) -> Console:
    """Return a console for standard output or error. A log or a pipe gets a fixed width."""
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, highlight=False, markup=False, width=None if on_terminal else 160)
