"""Reading the files and folders that a user names into sources."""

import ast
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fusionlab import folders, limits
from fusionlab.decoding import decode
from fusionlab.errors import UsageError
from fusionlab.formatting import join_with_and
from fusionlab.sources import blocks, notebook, pasted, text
from fusionlab.sources.blocks import FoundScripts
from fusionlab.sources.notebook import NotebookError

STDIN = Path("-")
_HAS_CASES = re.compile(r"^[ \t]*(?:from fusionlab\b.* import |import fusionlab\b)", re.M)
_MENTIONS_FUSION = re.compile(
    rf"FusionDefinition|\.add_output\(|{blocks.USES_THUNDER.pattern}", re.M
)
_CPP = re.compile(r"\bFusionGuard \w+[({]|(?:\.|->)addOutput\(")
_LINE_MARKERS = " >*+-|#"  # of quotes, lists, diffs, tables and comments


@dataclass(frozen=True)
class Source:
    """A case file, or one script. Its lines have the numbers that they have in the user's file."""

    file: str  # absolute, for the worker
    display_path: str  # for reports, which hold no absolute path
    text: str
    notes: tuple[str, ...] = ()  # on what was left out of its file or folder
    error: str | None = None  # why its file holds nothing to run

    @cached_property
    def has_cases(self) -> bool:
        return bool(_HAS_CASES.search(self.text))

    @property
    def imports(self) -> set[str]:
        """The dotted names of the modules that it may import."""
        names = set()
        for node in blocks.Block({1: self.text}).nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = getattr(node, "module", None) or ""
                names |= {package, *(f"{package}.{alias.name}" for alias in node.names)}
        return names - {""}

    @cached_property
    def has_models(self) -> bool:
        """Whether it uses @torch_case, under any name."""
        nodes = ast.walk(ast.parse(self.text)) if "torch_case" in self.text else ()
        return any("torch_case" in map(vars(node).get, ("id", "attr", "name")) for node in nodes)


def find(paths: Sequence[Path]) -> list[Source]:
    """Return the sources in these files and folders, each once. One of them must have a fusion."""
    sources = [source for path in dict.fromkeys(paths) for source in _in_path(path)]
    if sources and all(each.error for each in sources):
        raise UsageError("\n".join(each.error or "" for each in sources))
    return list({(each.file, each.text): each for each in sources}.values())


def in_use(paths: Sequence[Path], sources: Sequence[Source]) -> list[Path]:
    """Return the files that running these sources needs, as far as is known before they run."""
    found = [Path("/dev/stdin") if path == STDIN else path for path in paths]
    for source in sources:
        file = Path(source.file)
        modules = (file.parent.joinpath(*name.split(".")) for name in source.imports)
        found += [file, *(each.with_name(f"{each.name}.py") for each in modules)]
    return [*found, *folders.config().glob("*.csv")]


def python_files(folder: Path) -> list[Path]:
    """Return the files that are looked at in a folder: all but the hidden and private ones."""
    return [
        file
        for file in sorted(folder.rglob("*.py"))
        if not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
        and file.is_file()
    ]


def _in_path(path: Path) -> list[Source]:
    if not path.is_dir():
        return _in_file(path, _read(path))
    sources, skipped = [], []
    for file in python_files(path):
        content = _read(file)
        if (
            _HAS_CASES.search(content)
            or (blocks.EXECUTES.search(content) and _MENTIONS_FUSION.search(content))
            or "def nvfuser_fusion" in content
        ):
            sources += _in_file(file, content)
        elif ".add_output(" in content or blocks.USES_THUNDER.search(content):
            skipped.append(f"`{_display_path(file.resolve())}`")
    if not sources:
        return [_without_fusion(path, f"{path}: no fusion found in the .py files of this folder")]
    if skipped:
        names = join_with_and(skipped)
        note = f"Not run, as they seem to execute no fusion: {names}. Name such a file to run it."
        sources[0] = replace(sources[0], notes=(*sources[0].notes, note))
    return sources


def _in_file(path: Path, content: str) -> list[Source]:
    try:
        return in_text(path, content)
    except UsageError as error:
        return [_without_fusion(path, str(error))]


def _without_fusion(path: Path, error: str) -> Source:
    file = Path(_name(path)).resolve()
    return Source(str(file), _display_path(file), "", error=error)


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
        found = _scripts(path, content)
    except NotebookError as error:
        raise UsageError(f"{name}:{error.line}: {error}") from error
    if not found.scripts:
        raise UsageError(_no_fusion(name, content))
    for script in found.scripts:
        if isinstance(parsed := blocks.parse(script), SyntaxError):
            raise UsageError(f"{name}:{parsed.lineno}: syntax error: {parsed.msg}")
    file = Path(name).resolve()
    notes = tuple(f"In `{_display_path(file)}`, {note}." for note in found.notes)
    return [Source(str(file), _display_path(file), script, notes) for script in found.scripts]


def _no_fusion(name: str, content: str) -> str:
    if cpp := _CPP.search(content):
        line = content.count("\n", 0, cpp.start()) + 1
        return (
            f"{name}:{line}: this repro is in C++, and fusionlab runs Python. Give the same ops "
            "as a FusionDefinition: `fd.define_tensor` for each input, `fd.ops.NAME` for each op, "
            "and `fd.add_output`."
        )
    before, call, _ = content.partition(".add_output(")
    if not call:
        return f"{name}: no fusion found: nothing in it defines one with fd.add_output"
    line = before.count("\n") + 1
    return (
        f"{name}:{line}: no fusion found: this line adds an output, but is not in Python code "
        "that also defines the inputs. Save the script as a file of its own."
    )


def _scripts(path: Path, content: str) -> FoundScripts:
    if path.suffix == ".ipynb" or re.match(r'\s*\{\s*"(cells|metadata|nbformat)"', content):
        return notebook.find(content, path.resolve().parent)
    code = pasted.repaired(content)
    tree = blocks.parse(code)
    if not isinstance(tree, SyntaxError) and tree.body:  # a build's log may be all comments
        is_script = path.suffix == ".py" or _HAS_CASES.search(code) or _MENTIONS_FUSION.search(code)
        return FoundScripts((code,) if is_script else ())
    is_python = path.suffix == ".py" and (".add_output(" in code or not _CPP.search(code))
    if is_python and isinstance(tree, SyntaxError) and not _looks_pasted(code, tree):
        return FoundScripts((code,))  # plain Python, whose syntax error is to be reported
    return text.find(content)


def _looks_pasted(code: str, error: SyntaxError) -> bool:
    """Whether a file that does not parse is markdown, HTML, a prompt or a log."""
    lines = code.split("\n")
    wrong = lines[min(error.lineno or 1, len(lines)) - 1]
    is_marked_up = pasted.without_html(wrong) != wrong or code.startswith(">")
    has_fence = any(pasted.is_fence(line.lstrip(_LINE_MARKERS)) for line in lines)
    return is_marked_up or has_fence or pasted.has_prefix(lines)


def _name(path: Path) -> str:
    return "stdin" if path == STDIN else str(path)


def _display_path(file: Path) -> str:
    """Return the path from the current folder, or the bare name if it could show a user's home."""
    shared = Path(os.path.commonpath([Path.cwd(), file]))
    return file.name if shared in Path.home().parents else os.path.relpath(file)
