"""From paths to sources."""

import ast
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fusionlab.errors import UsageError

_CASE = re.compile(r"^\s*(?:from fusionlab\b.* import |import fusionlab\b)", re.M)


@dataclass(frozen=True)
class Source:
    file: str  # absolute, for the worker
    shown: str  # for reports, which hold no absolute path
    text: str


def find(paths: Sequence[Path]) -> list[Source]:
    sources = [source for path in paths for source in _in_path(path)]
    return list(dict.fromkeys(sources))


def _in_path(path: Path) -> list[Source]:
    if not path.is_dir():
        return [_source(path, _read(path))]
    files = sorted(
        file
        for file in path.rglob("*.py")
        if not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    )
    texts = {file: _read(file) for file in files}
    sources = [_source(file, text) for file, text in texts.items() if _CASE.search(text)]
    if not sources:
        raise UsageError(f"{path}: no case file in this folder")
    return sources


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise UsageError(f"{path}: not a UTF-8 text file") from error


def _source(path: Path, text: str) -> Source:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except SyntaxError as error:
        raise UsageError(f"{path}:{error.lineno}: syntax error: {error.msg}") from error
    return Source(str(path.resolve()), shown(path), text)


def shown(path: Path) -> str:
    """Relative to the current folder, or else by its name alone."""
    here, file = Path.cwd(), path.resolve()
    above_homes = here in Path.home().parents  # from there, a path would hold a user's name
    return (
        str(file.relative_to(here)) if file.is_relative_to(here) and not above_homes else file.name
    )
