"""Removing paths, the user's name and secrets from whatever leaves fusionlab.

Every text of every field is scrubbed, unless the field is named here.
"""

import contextlib
import getpass
import operator
import os
import re
from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from fusionlab import secrets
from fusionlab.ir.program import Op, TensorInput, Value
from fusionlab.report.privacy import credentials, paths
from fusionlab.results.result import (
    Check,
    Finding,
    GraphBreak,
    Identity,
    Launch,
    Layout,
    OutsideOp,
    Reason,
    RegionEnd,
    Result,
    Segment,
    SegmentOp,
    Tensor,
    Time,
    Toolchain,
)
from fusionlab.results.saved import Run

T = TypeVar("T")

PLACEHOLDER_FOLDER = "PATH/TO"
# These hold only nvFuser's or fusionlab's own words, which programs rely on.
# A model's `file` is below its case's folder or its package's, and so names no other folder.
_EXCEPTIONS: dict[type, set[str]] = {
    Check: {"outcome"},
    Finding: {"kind", "relation"},
    Launch: {"origin"},
    Layout: {"dtype"},
    GraphBreak: {"file"},
    Op: {"name", "args", "kwargs", "file"},
    OutsideOp: {"file"},
    RegionEnd: {"file"},
    Reason: {"source"},
    Result: {"status", "error_file"},
    Run: {"fusionlab", "input_id"},
    Segment: {"scheduler", "bound"},
    SegmentOp: {"op", "file"},
    Tensor: {"name", "dtype", "base", "part", "role"},
    TensorInput: {"dtype", "device", "values"},
    Time: {"kind"},
    Toolchain: {"nvfuser", "torch", "cuda", "module"},
    Value: {"dtype"},
}
_CODE = {(Result, "script"), (Segment, "cuda")}  # a slash divides there, except in a string
_STRING = re.compile(r"""(['"]).*?\1""")
# These name nobody, and are words of nvFuser's own messages.
_COMMON_NAMES = {
    *("root", "user", "admin", "test", "runner", "default", "nvidia", "cuda", "dev", "torch"),
    *("input", "output", "update", "ops", "max", "min", "sum", "cat", "pad", "sin", "tan", "log"),
}
_MIN_REPLACED_LENGTH = 6  # a shorter value may be in any text by chance


def scrubbed(run: Run) -> Run:
    return Scrubber(run.results).scrub(run)


class Scrubber:
    """Knows this machine's secrets, and those among the variants' parameters."""

    def __init__(self, variants: Iterable[Identity] = ()) -> None:
        variants = list(variants)
        # A report names the files of its cases, as seen from the current folder.
        below = {each.file for each in variants if not each.file.startswith(("..", "/"))}
        self._kept_folders = {PLACEHOLDER_FOLDER, *(file.rpartition("/")[0] for file in below)}
        self._user = _user_name()
        self._texts: dict[str, str] = {}
        self._values: dict[tuple[str, str], str] = {}  # what is shown for a name and its value
        self._replacements = dict.fromkeys(secrets.in_environment(), secrets.HIDDEN)
        for variant in variants:
            for name, value in [("file", variant.file), *variant.params.items()]:
                self.value(name, value)
        # Named outright, as they may hold any character.
        for folder in (os.getcwd(), os.path.expanduser("~")):  # noqa: PTH109, PTH111
            if folder.count("/") > 1:
                self._replacements[f"{folder}/"] = "/…/…/"
        self._texts.clear()

    def scrub(self, data: T) -> T:
        """Return a text, or any data that holds texts, as it may be shown to others."""
        scrubbed: T = self._scrub(data)
        return scrubbed

    def source_line(self, line: str) -> str:
        """Scrub a line of a user's Python, where only strings and comments can hold a path."""
        line = self._code(credentials.hidden(line))
        return re.sub(r"#.*", lambda comment: self._text(comment[0]), line)

    def value(self, name: str, value: Any) -> Any:
        """Scrub a named value. Values that would look the same afterwards get a number."""
        if isinstance(value, tuple):
            return tuple(self.value(name, each) for each in value)
        key = name, str(value)
        if key not in self._values:
            if credentials.is_secret(*key):
                shown = secrets.HIDDEN
            else:
                shown = self._text(paths.shortened_value(str(value), self._kept_folders))
            if shown == str(value):
                return value
            alike = sum(n == name and old.startswith(shown) for (n, _), old in self._values.items())
            self._values[key] = f"{shown} ({alike + 1})" if alike else shown
            if isinstance(value, str) and len(value) >= _MIN_REPLACED_LENGTH:
                self._replacements[value] = self._values[key]
        return self._values[key]

    def _scrub(self, data: Any) -> Any:
        """Return the same object if nothing changes. Equality would pass over an op's labels."""
        if isinstance(data, str):
            return data if self._text(data) == data else self._text(data)
        if isinstance(data, tuple | list):
            items = type(data)(map(self._scrub, data))
            return data if all(map(operator.is_, items, data)) else items
        if isinstance(data, dict):
            return {self._scrub(key): self._entry(key, each) for key, each in data.items()}
        if not is_dataclass(data) or isinstance(data, type):
            return data
        kind, changes = type(data), {}
        for field in fields(data):
            old = getattr(data, field.name)
            if old and field.init and field.name not in _EXCEPTIONS.get(kind, ()):
                new = self._code(old) if (kind, field.name) in _CODE else self._scrub(old)
                if new is not old:
                    changes[field.name] = new
        return replace(data, **changes) if changes else data

    def _entry(self, key: Any, value: Any) -> Any:
        is_plain = isinstance(value, str | int | tuple)
        return self.value(key, value) if isinstance(key, str) and is_plain else self._scrub(value)

    def _text(self, text: str) -> str:
        if text not in self._texts:
            shown = paths.shortened(credentials.hidden(self._replaced(text)), self._kept_folders)
            self._texts[text] = self._user.sub("[user]", shown) if self._user else shown
        return self._texts[text]

    def _code(self, code: str) -> str:
        code = _STRING.sub(lambda string: self._text(string[0]), code)
        return self._user.sub("user", code) if self._user else code

    def _replaced(self, text: str) -> str:
        for known in sorted(self._replacements, key=len, reverse=True):
            if known in text:  # a plain word is replaced only where it stands alone
                pattern = rf"\b{known}\b" if known.isalpha() else re.escape(known)
                text = self._replacements[known].join(re.split(pattern, text))
        return text


def _user_name() -> re.Pattern[str] | None:
    with contextlib.suppress(KeyError, OSError):
        if (user := getpass.getuser()) not in _COMMON_NAMES and len(user) > 2:
            return re.compile(rf"(?<![A-Za-z]){re.escape(user)}(?![A-Za-z])")
    return None
