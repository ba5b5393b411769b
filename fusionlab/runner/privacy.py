"""Removing this machine's paths, its user's name and its secrets from results."""

import contextlib
import getpass
import os
import re
from dataclasses import replace
from typing import Any

from fusionlab.model.result import Check, Eager, Result

_PATH = re.compile(r"(?<![\w.:/*)\]}>])(?:file://)?/(?:[^\s/'\"()<>,:;*]+/)+(?=[^\s/])")
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS(WOR)?D|CREDENTIAL|AUTH|(^|_)KEY|APIKEY", re.I)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s:@]+:[^/\s@]+@")
_MIN_SECRET_LENGTH = 6
# These name nobody, and are words of nvFuser's own messages.
_COMMON_NAMES = {"root", "user", "admin", "test", "runner", "default", "nvidia", "cuda", "dev"}


class Scrubber:
    def __init__(self) -> None:
        secrets = [
            value
            for name, value in os.environ.items()
            if _SECRET_NAME.search(name) and len(value) >= _MIN_SECRET_LENGTH
        ]
        self._secrets = sorted(secrets, key=len, reverse=True)
        # Named outright because they may hold spaces, at which the pattern for paths stops.
        folders = {os.getcwd(), os.path.expanduser("~")}  # noqa: PTH109, PTH111
        self._folders = sorted((f for f in folders if f.count("/") > 1), key=len, reverse=True)
        self._user = None
        with contextlib.suppress(KeyError, OSError):
            if (user := getpass.getuser()) not in _COMMON_NAMES and len(user) > 2:
                self._user = re.compile(rf"(?<![A-Za-z]){re.escape(user)}(?![A-Za-z])")

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        for folder in self._folders:
            text = re.sub(rf"{re.escape(folder)}(?![\w-])", "/…/…", text)
        text = _PATH.sub("…/", _URL_LOGIN.sub("", text))
        return self._user.sub("[user]", text) if self._user else text

    def result(self, result: Result) -> Result:
        """Return the result with all of its free text scrubbed."""
        free_text = (
            "error",
            "error_details",
            "doc",
            "notes",
            "params",
            "eager",
            "check",
            "selected_by",
        )
        return replace(result, **{name: self._scrub(getattr(result, name)) for name in free_text})

    def _scrub(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._scrub, value))
        if isinstance(value, Eager | Check):
            return replace(value, **self._scrub(vars(value)))
        if type(value) is dict:
            return {key: self._scrub(item) for key, item in value.items()}
        return self.text(value) if type(value) is str else value
