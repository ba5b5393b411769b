"""Removing this machine's paths, its user's name and its secrets from results."""

import contextlib
import getpass
import os
import re
from dataclasses import replace
from typing import Any

from fusionlab import secrets
from fusionlab.model.result import Baseline, Check, Result, Reuse

_FREE_TEXT = (
    "error",
    "error_details",
    "doc",
    "notes",
    "missed",
    "params",
    "eager",
    "against",
    "check",
    "reuses",
    "selected_by",
)
_PART = r"(?:\\ |[^\s/'\"`()<>,:;*])+"  # of a path; a shell escapes its spaces
_PATH_START = r"(?:(?<![\w.:/*)\]}>~])|(?<=-[IL])|(?<=[\w.]:)(?!//))(?:file://|~)?/"
_PATH_LIST = re.compile(rf"{_PATH_START}{_PART}(?:/{_PART})*/?(?::+/{_PART}(?:/{_PART})*/?)+")
_PATH_IN_LABEL = re.compile(r"(?<=\w)(=)~?/[^\n,=[\]`]{1,4096}(?=\]|, \w+=)")  # case[file=/a b/c]
_QUOTED_PATH = re.compile(
    r"""(?<!\w)(['"`])(?:file://|~)?/(?![\s/])(?:(?!\1)[^\n]){1,4096}(?=\1)"""
)
_PATH = re.compile(rf"{_PATH_START}(?:{_PART}/)+(?=[^\s/]|(?<=\w/))")

_KNOWN_TOKEN = re.compile(
    r"\b(?:(?:gh[pousr]|hf|npm)_[A-Za-z\d]{20,}"
    r"|(?:github_pat_|glpat-|nvapi-|pypi-|sk-|xox[a-z]-)[\w-]{20,}"
    r"|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)|(?<=Bearer )[\w.~+/=-]{12,}"
)
_SETTING = re.compile(r"""\b([A-Z][A-Z\d_]{1,80})(=['"]?|['"]: ['"])([^\s'"`,]{6,})""")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+@")
# These name nobody, and are words of nvFuser's own messages.
_COMMON_NAMES = {"root", "user", "admin", "test", "runner", "default", "nvidia", "cuda", "dev"}


class Scrubber:
    def __init__(self) -> None:
        self._secrets = secrets.in_environment()
        # Named outright because they may hold spaces, at which the pattern for paths stops.
        folders = {os.getcwd(), os.path.expanduser("~")}  # noqa: PTH109, PTH111
        self._folders = sorted((f for f in folders if f.count("/") > 1), key=len, reverse=True)
        self._user = None
        with contextlib.suppress(KeyError, OSError):
            if (user := getpass.getuser()) not in _COMMON_NAMES and len(user) > 2:
                self._user = re.compile(rf"(?<![A-Za-z]){re.escape(user)}(?![A-Za-z])")

    def text(self, text: str) -> str:
        """Return the text without secrets and the user's name. A path keeps only its last part."""
        text = secrets.hidden(text, self._secrets)
        text = _SETTING.sub(_without_secret, _KNOWN_TOKEN.sub("[secret]", _URL_LOGIN.sub("", text)))
        for folder in self._folders:
            text = re.sub(rf"{re.escape(folder)}(?![\w-])", "/…/…", text)
        text = _PATH_IN_LABEL.sub(_without_folders, _QUOTED_PATH.sub(_without_folders, text))
        text = _PATH.sub("…/", _PATH_LIST.sub("[paths]", text))
        return self._user.sub("[user]", text) if self._user else text

    def result(self, result: Result) -> Result:
        """Return the result with all of its free text scrubbed."""
        result = replace(result, params={k: _last_part(v) for k, v in result.params.items()})
        result = replace(
            result,
            findings=tuple(replace(f, against=self._scrub(f.against)) for f in result.findings),
            directions=tuple(replace(d, against=self._scrub(d.against)) for d in result.directions),
        )
        return replace(result, **{name: self._scrub(getattr(result, name)) for name in _FREE_TEXT})

    def options(self, result: Result) -> Result:
        """Scrub nvFuser's options, some of which take a path. The program may then not run."""
        if result.program is None:
            return result
        old = {name: getattr(result.program, name) for name in ("enable", "disable", "variables")}
        if (new := self._scrub(old)) == old:
            return result
        script = self._scrub(result.script)
        return replace(result, program=replace(result.program, **new), script=script)

    def _scrub(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._scrub, value))
        if isinstance(value, Baseline | Check | Reuse):
            return replace(value, **self._scrub(vars(value)))
        if type(value) is dict:
            return {key: self._scrub(item) for key, item in value.items()}
        return self.text(value) if type(value) is str else value


def _without_secret(setting: re.Match[str]) -> str:
    """Rewrite a NAME=value that a script may have set itself."""
    name, separator, value = setting.groups()
    is_secret = secrets.is_secret(name, value) and not value.isdecimal()
    return f"{name}{separator}[secret]" if is_secret else setting[0]


def _without_folders(quoted: re.Match[str]) -> str:
    quote, path = quoted[1], quoted[0][1:]
    if ":/" in path.removeprefix("file://"):
        return f"{quote}[paths]"
    folders, _, last = path.rstrip("/").rpartition("/")
    return f"{quote}…/{last}" if folders else quoted[0]


def _last_part(value: Any) -> Any:
    """Shorten a parameter's value that is a path, as if it were quoted."""
    quoted = _QUOTED_PATH.match(f"`{value}`") if isinstance(value, str) else None
    return _without_folders(quoted)[1:] if quoted else value
