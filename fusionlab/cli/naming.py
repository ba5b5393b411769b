"""Naming a report, so that it replaces nothing but an earlier report of the same input."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fusionlab.cli.writing import Writer, is_stream, text_of, write_whole
from fusionlab.options import Request
from fusionlab.report import markdown
from fusionlab.report.privacy import Scrubber
from fusionlab.results.saved import Run

if TYPE_CHECKING:  # `report` and `diff` start quicker without the runner
    from fusionlab.sources.files import Source

_MAX_NAME_LENGTH = 80


def report_name(request: Request) -> str:
    """Name a report after its files and its options, so that other options give another name.

    A report shows this name, so a digest stands for a path or a secret.
    """
    scrubber = Scrubber()

    def shown(name: str, value: object) -> str:
        return str(value) if scrubber.value(name, value) == value else _digest(str(value))

    stems = ["stdin" if str(path) == "-" else path.resolve().stem for path in request.paths]
    parts = ["+".join(stems)]
    for name, values in request.sweeps.items():
        joined = "+".join(shown(name, value) for value in values)
        parts.append(joined if name == "dtype" else f"{name}={joined}")
    for position, sizes in dict(request.inputs).items():
        parts.append(f"input{position}={'x'.join(map(str, sizes))}")
    if request.keyword:
        parts.append(f"k={shown('k', request.keyword)}")
    if machines := [*request.gpu, *request.toolchain]:
        parts.append("+".join(machines).lower().replace("cuda:", "cuda"))
    if request.values is not None:
        parts.append("values" if request.values else "no-values")
    if request.against:
        parts.append("compile")
    parts += [f"toggle-{each.which}={shown('toggle', each.option)}" for each in request.toggle]
    for name, tried in request.settings:
        parts.append(f"set-{name}={'+'.join(shown(name, value) for value in tried)}")
    if request.segment is not None:
        parts.append(f"segment={request.segment}")
    if request.python:
        parts.append(f"python-{_digest(os.path.abspath(request.python))}")  # noqa: PTH100
    if request.packages:
        parts.append(f"with-{_digest(str(request.packages))}")
    if request.arguments:
        parts.append(f"arguments-{_digest(str(request.arguments))}")
    for which in ("enable", "disable"):
        if options := os.environ.get(f"NVFUSER_{which.upper()}"):
            parts.append(f"{which}={shown(which, options).replace(',', '+')}")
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


def for_run(name: str, run: Run, folder: Path, writer: Writer) -> str:
    """Return `name`, with a digest added if a file of that name is not this run's to replace."""

    def is_same_input(name: str) -> bool:
        saved, report = folder / f"{name}.json", folder / f"{name}.md"
        if saved.exists():
            return _holds_same_input(saved, run)
        title = text_of(report).partition("\n")[0]
        return not report.exists() or title == markdown.title(run.results)

    suffixes = [".json", *markdown.SUFFIXES]
    return _free_name(folder / name, run.input_id, suffixes, writer, is_same_input)


def for_rendering(
    name: str | None, run: Run, folder: Path, saved: Sequence[Path], writer: Writer
) -> str:
    """Return the name for a report of these JSON files. A given name takes any report's place.

    Else the files name it. As they may be in any folder, a hidden file tells whose report it is.
    """
    if name:
        return _free_name(folder / name, _digest(name), markdown.SUFFIXES, writer)
    source = input_id(saved, (), folder)

    def source_of(name: str) -> str:
        return text_of(folder / f".{name}.source") or input_id(
            [folder / f"{name}.json"], (), folder
        )

    def is_same_source(name: str) -> bool:
        return source_of(name) == source or not (folder / f"{name}.md").exists()

    stems = [path.resolve().name if path.is_dir() else path.stem for path in saved]
    wanted = folder / file_name("+".join(stems), keep_as_is=len(saved) == 1)
    name = _free_name(wanted, source, markdown.SUFFIXES, writer, is_same_source)
    if source_of(name) != source:
        write_whole(folder / f".{name}.source", source)
    return name


def beside_script(script: Path, writer: Writer, command: str, suffix: str = ".md") -> Path | None:
    """Return a file for a write-up, or for headers. It replaces nothing but an earlier one."""
    if is_stream(script):
        return None

    def is_no_report(name: str) -> bool:
        return not text_of(script.with_name(f"{name}{suffix}")).startswith(markdown.title(()))

    name = _free_name(script.with_name(script.stem), command, [suffix], writer, is_no_report)
    return script.with_name(f"{name}{suffix}")


def _free_name(
    wanted: Path,
    digest: str,
    suffixes: Sequence[str],
    writer: Writer,
    is_own: Callable[[str], bool] = lambda name: True,
) -> str:
    """Add the digest to a name until the files of that name are free, and are this command's."""
    name = wanted.name
    while not (
        all(writer.is_free(wanted.parent / f"{name}{s}") for s in suffixes) and is_own(name)
    ):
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


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
