"""Naming a report, so that it replaces nothing but an earlier report of the same input."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fusionlab.model.saved import Run
from fusionlab.report import markdown, phrases

if TYPE_CHECKING:  # `report` and `diff` start quicker without the runner
    from fusionlab.runner.request import Request
    from fusionlab.sources.files import Source

_MAX_NAME_LENGTH = 80


def report_name(request: "Request") -> str:
    """Name a report after its files and its options, so that other options give another name."""
    selection, targets = request.selection, request.targets
    stems = ["stdin" if str(path) == "-" else path.resolve().stem for path in request.paths]
    parts = ["+".join(stems)]
    for name, values in selection.params.items():
        joined = "+".join(map(str, values))
        parts.append(joined if name == "dtype" else f"{name}={joined}")
    for position, sizes in selection.inputs.items():
        parts.append(f"input{position}={'x'.join(map(str, sizes))}")
    if selection.keyword:
        parts.append(f"k={selection.keyword}")
    if machines := [*targets.gpus, *targets.toolchains]:
        parts.append("+".join(machines).lower().replace("cuda:", "cuda"))
    if targets.values:
        parts.append("values")
    if request.against_compile:
        parts.append("compile")
    parts += [f"toggle-{each.which}={each.option}" for each in request.toggles]
    if targets.python:
        parts.append(f"python-{_digest(os.path.abspath(targets.python))}")  # noqa: PTH100
    if targets.packages:
        parts.append(f"with-{_digest(str(targets.packages))}")
    for which in ("enable", "disable"):
        if options := os.environ.get(f"NVFUSER_{which.upper()}"):
            parts.append(f"{which}={options.replace(',', '+')}")
    return file_name("-".join(parts))


def file_name(exact: str, keep_as_is: bool = False) -> str:
    """Return a short, safe file name. If that changes the name, a digest keeps it distinct."""
    safe = re.sub(r"[^\w.+=-]+", "_", exact, flags=re.ASCII)[:_MAX_NAME_LENGTH]
    return exact if keep_as_is or safe == exact else f"{safe}-{_digest(exact)}"


def input_id(paths: Sequence[Path], sources: Sequence["Source"], folder: Path) -> str:
    """Return a digest of where the inputs are, as seen from the report's folder.

    Standard input has no place, so its text stands for it.
    """
    places = [
        os.path.relpath(path.resolve(), folder.resolve()) for path in paths if str(path) != "-"
    ]
    piped = [source.text for source in sources if source.display_path == "stdin"]
    return _digest(repr([*places, *piped]))


def for_run(name: str, run: Run, folder: Path, inputs: Sequence[Path]) -> str:
    """Return `name`, with a digest added if a file of that name is not this run's to replace."""

    def may_replace(file: Path) -> bool:
        if is_among(file, inputs):
            return False
        if file.suffix == ".json":
            return _holds_same_input(file, run)
        if file.with_name(re.sub(r"(\.full)?\.md$", ".json", file.name)).exists():
            return _is_report(file)
        return _first_line(file) == markdown.title(run.results)

    return _free_name(name, run.input_id, folder, (".json", ".md", ".full.md"), may_replace)


def for_rendering(name: str, folder: Path) -> str:
    """Return `name`, with a digest added if a file of that name is not a report."""
    return _free_name(name, _digest(name), folder, (".md", ".full.md"), _is_report)


def beside_script(script: Path, inputs: Sequence[Path]) -> Path | None:
    """Return the file for the write-up of `fix`. It replaces nothing but an earlier one."""
    if not script.is_file() or script.parts[1:2] in (("dev",), ("proc",)):
        return None

    def may_replace(file: Path) -> bool:
        is_write_up = _first_line(file).startswith(phrases.FIX_TITLE)
        return is_write_up and not is_among(file, [script, *inputs])

    return script.with_name(
        f"{_free_name(script.stem, 'fix', script.parent, ('.md',), may_replace)}.md"
    )


def is_among(file: Path, others: Sequence[Path]) -> bool:
    """Whether a file exists, and is one of the others under any name."""
    return file.exists() and any(other.exists() and file.samefile(other) for other in others)


def _free_name(
    name: str,
    digest: str,
    folder: Path,
    suffixes: Sequence[str],
    may_replace: Callable[[Path], bool],
) -> str:
    def existing(candidate: str) -> list[Path]:
        files = (folder / f"{candidate}{suffix}" for suffix in suffixes)
        return [file for file in files if file.is_file()]

    while not all(map(may_replace, existing(name))):
        name = f"{name}-{digest}"
    return name


def _holds_same_input(file: Path, run: Run) -> bool:
    """Whether a file holds results of this run's input. Those without an id go by their files."""
    try:
        saved = json.loads(file.read_bytes())
        files = {result["file"] for result in saved["results"]}
    except (OSError, ValueError, LookupError, TypeError):
        return False
    if saved.get("input_id"):
        return bool(saved["input_id"] == run.input_id)
    return "schema" in saved and not files.isdisjoint(result.file for result in run.results)


def _is_report(file: Path) -> bool:
    return _first_line(file).startswith(markdown.title(()))


def _first_line(file: Path) -> str:
    try:
        with file.open(encoding="utf-8", errors="replace") as text:
            return text.readline().rstrip()
    except OSError:
        return ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
