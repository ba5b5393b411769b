"""Reading the files and folders that a user names into sources."""

import os
import re
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fusionlab.decoding import decode
from fusionlab.errors import UsageError
from fusionlab.model import limits
from fusionlab.sources import blocks, decoding, notebook, text
from fusionlab.sources.fences import is_fence

STDIN = Path("-")
_HAS_CASES = re.compile(r"^\s*(?:from fusionlab\b.* import |import fusionlab\b)", re.M)
_MENTIONS_FUSION = re.compile(r"FusionDefinition|\.add_output\(|thunder\.jit|thunderfx")
_LINE_MARKERS = " >*+-|#"  # of quotes, lists, diffs, tables and comments


@dataclass(frozen=True)
class Source:
    """A case file, or one script. Its lines have the numbers that they have in the user's file."""

    file: str  # absolute, for the worker
    display_path: str  # for reports, which hold no absolute path
    text: str

    @property
    def has_cases(self) -> bool:
        return bool(_HAS_CASES.search(self.text))


def find(paths: Sequence[Path]) -> list[Source]:
    """Return the sources in these files and folders, each once."""
    sources = [source for path in dict.fromkeys(paths) for source in _in_path(path)]
    return list(dict.fromkeys(sources))


def on_disk(path: Path) -> Path:
    """Return a path under which an input can be compared with other files."""
    return Path("/dev/stdin") if path == STDIN else path


def _in_path(path: Path) -> list[Source]:
    if not path.is_dir():
        return in_text(path, _read(path))
    sources = []
    for file in sorted(path.rglob("*.py")):
        hidden = any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
        content = "" if hidden or not file.is_file() else _read(file)
        if (
            _HAS_CASES.search(content)
            or (blocks.EXECUTES.search(content) and _MENTIONS_FUSION.search(content))
            or "def nvfuser_fusion" in content
        ):
            sources += in_text(file, content)
    if not sources:
        raise UsageError(f"{path}: no fusion found in the .py files of this folder")
    return sources


def _read(path: Path) -> str:
    if re.match(r"https?:/", str(path)):
        raise UsageError("fusionlab reads no URL: save the page's text to a file, and name that")
    try:
        with sys.stdin.buffer if path == STDIN else path.open("rb") as stream:
            data = stream.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    if len(data) > limits.FILE_BYTES:
        raise UsageError(
            f"{_name(path)}: larger than the limit of {limits.FILE_BYTES / 1e6:.0f} MB. "
            "Cut out the part that holds the script."
        )
    if (content := decode(data)) is None:
        raise UsageError(f"{_name(path)}: no fusion found: this is not a text file")
    return content


def in_text(path: Path, content: str) -> list[Source]:
    """Return the sources in one file's text."""
    name = _name(path)
    if re.match(r'\s*\{\s*"schema":', content):
        raise UsageError(f"{name}: these are saved results; `fusionlab report` renders them")
    try:
        scripts = _scripts(path, content)
    except notebook.NotebookError as error:
        raise UsageError(f"{name}:{error.line}: {error}") from error
    if not scripts:
        raise UsageError(f"{name}: no fusion found: nothing in it defines one with fd.add_output")
    for script in scripts:
        if isinstance(parsed := blocks.parse(script), SyntaxError):
            raise UsageError(f"{name}:{parsed.lineno}: syntax error: {parsed.msg}")
    file = Path(name).resolve()
    return [Source(str(file), _display_path(file), script) for script in scripts]


def _scripts(path: Path, content: str) -> list[str]:
    if path.suffix == ".ipynb" or re.match(r'\s*\{\s*"(cells|metadata|nbformat)"', content):
        return notebook.scripts(content)
    tidied = textwrap.dedent(decoding.undo_paste(content))
    for code in (content, tidied):
        if not isinstance(blocks.parse(code), SyntaxError):
            is_script = (
                path.suffix == ".py" or _HAS_CASES.search(code) or _MENTIONS_FUSION.search(code)
            )
            return [code] if is_script and code.strip() else []
    if path.suffix == ".py" and not _looks_like_markdown(tidied):
        return [tidied]  # plain Python, whose syntax error is to be reported
    return text.scripts(tidied)


def _looks_like_markdown(content: str) -> bool:
    lines = (line.lstrip(_LINE_MARKERS) for line in content.split("\n"))
    return content.startswith(">") or any(map(is_fence, lines))


def _name(path: Path) -> str:
    return "stdin" if path == STDIN else str(path)


def _display_path(file: Path) -> str:
    """Return the path from the current folder, or the bare name if it could show a user's home."""
    shared = Path(os.path.commonpath([Path.cwd(), file]))
    return file.name if shared in Path.home().parents else os.path.relpath(file)
