"""Naming and writing the files that commands leave. None is ever left half-written."""

import contextlib
import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from fusionlab.errors import UsageError
from fusionlab.model.saved import Run
from fusionlab.report import markdown

if TYPE_CHECKING:  # `report` and `diff` start quicker without the runner
    from fusionlab.runner.request import Request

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


def require_writable(folder: Path) -> None:
    """Make a folder and check that it can be written, before a long run and not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"cannot write into the folder {folder}: {reason}") from error


def write(file: Path, text: str) -> None:
    """Write a file through a temporary one, so that it is either whole or unchanged."""
    data = text.encode(errors="replace")
    temporary = file.with_name(f".{file.name[:100]}.{os.getpid()}.tmp")
    try:
        if file.exists() and not file.is_file():  # such as /dev/stdout, which must stay what it is
            file.write_bytes(data)
        else:
            temporary.write_bytes(data)
            temporary.replace(file)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_report(run: Run, folder: Path, name: str) -> list[Path]:
    """Write a run's report with its plots, and return the files, the report first."""
    files = markdown.render(run, name)
    for file, text in reversed(files.items()):  # the report last, when all that it names is there
        write(folder / file, text)
    if f"{name}.full.md" not in files:
        (folder / f"{name}.full.md").unlink(missing_ok=True)  # an earlier run's
    return [folder / file for file in files]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
