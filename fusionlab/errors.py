"""The errors that users are meant to see."""

from collections.abc import Iterable
from difflib import get_close_matches

NO_TRITON = "a virtual GPU runs no Triton kernel"
_MAX_LISTED = 12


class UsageError(Exception):
    """Invalid arguments, unreadable input or a machine that is not ready. The exit status is 2."""


class SourceError(UsageError):
    """A file that gives no variant. `cause` is the message without any line, if that has some."""

    def __init__(self, file: str, line: int | None, message: str, cause: str | None = None) -> None:
        super().__init__(f"{file}:{line}: {message}" if line else f"{file}: {message}")
        self.cause = cause or message


class FusionError(UsageError):
    """Something that fusionlab itself finds wrong with a user's fusion, and its line if known."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class ModelError(FusionError):
    """An error of Thunder's, at a line in one of the model's files."""

    def __init__(self, message: str, line: int | None, file: str | None, details: str) -> None:
        super().__init__(message, line)
        self.file, self.details = file, details


class NotComputed(BaseException):
    """A user's code reads values that cannot be computed. Its `except Exception` lets this pass."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> str:
    """Return a message that `name` is unknown, with the nearest known name or the whole list."""
    names = list(known)
    message = f"unknown {what} {name!r}"
    if nearest := get_close_matches(name, names, n=1) or get_close_matches(name.lower(), names, 1):
        return f"{message}; did you mean {nearest[0]!r}?"
    if 0 < len(names) <= _MAX_LISTED:
        return f"{message}; choose from {', '.join(names)}"
    return message
