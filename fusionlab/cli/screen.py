"""The terminal."""

import sys

from rich.console import Console


def console(stderr: bool = False) -> Console:
    """A log or a pipe has no width to wrap at."""
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, highlight=False, markup=False, width=None if on_terminal else 160)
