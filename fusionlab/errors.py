"""The one error that users are meant to see, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 12


class UsageError(Exception):
    """A wrong call, unreadable input or a machine that is not ready: one message, exit status 2."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is unknown, with the nearest of `known`, or else all of a short list."""
    names = list(known)
    message = f"unknown {what} {name!r}"
    if nearest := get_close_matches(name, names, n=1) or get_close_matches(name.lower(), names, 1):
        return f"{message}; did you mean {nearest[0]!r}?"
    if 0 < len(names) <= _MOST_LISTED:
        return f"{message}; choose from {', '.join(names)}"
    return message
