"""Naming and writing the files that commands leave. None is ever left half-written."""

import contextlib
import hashlib
import os
import re
import tempfile
from pathlib import Path

from fusionlab.errors import UsageError
from fusionlab.model.saved import Run
from fusionlab.report import markdown
from fusionlab.runner.request import Request

_LONGEST_NAME = 80


def report_name(request: Request) -> str:
    """FILE-SELECTION, such that runs with other options get other names."""
    selection, machines, python = (
        request.selection,
        [*request.gpus, *request.toolchains],
        request.python,
    )
    parts = [
        "+".join("stdin" if str(path) == "-" else path.resolve().stem for path in request.paths)
    ]
    for name, values in selection.params.items():
        shown = "+".join(map(str, values))
        parts.append(shown if name == "dtype" else f"{name}={shown}")
    parts += [f"input{n}={'x'.join(map(str, sizes))}" for n, sizes in selection.inputs.items()]
    parts += [f"k={selection.keyword}"] if selection.keyword else []
    parts += ["+".join(machines).lower().replace("cuda:", "cuda")] if machines else []
    parts += [f"python-{_digest(os.path.abspath(python))}"] if python else []  # noqa: PTH100
    parts += [f"with-{_digest(str(request.packages))}"] if request.packages else []
    for which in ("enable", "disable"):
        if options := os.environ.get(f"NVFUSER_{which.upper()}"):
            parts.append(f"{which}={options.replace(',', '+')}")
    return file_name("-".join(parts))


def file_name(exact: str, trusted: bool = False) -> str:
    """A short and safe name that still tells different `exact` ones apart."""
    safe = re.sub(r"[^\w.+=-]+", "_", exact, flags=re.ASCII)[:_LONGEST_NAME]
    return exact if trusted or safe == exact else f"{safe}-{_digest(exact)}"


def require_writable(folder: Path) -> None:
    """Find out before a long run, not after it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"cannot write into the folder {folder}: {reason}") from error


def write(file: Path, text: str) -> None:
    data = text.encode(errors="replace")
    aside = file.with_name(f".{file.name[:100]}.{os.getpid()}.tmp")
    try:
        if file.exists() and not file.is_file():  # such as /dev/stdout, which must stay what it is
            file.write_bytes(data)
        else:
            aside.write_bytes(data)
            aside.replace(file)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            aside.unlink()


def write_report(run: Run, folder: Path, name: str) -> list[Path]:
    files = markdown.render(run, name)
    for file, text in reversed(files.items()):  # the report last, when all that it names is there
        write(folder / file, text)
    if f"{name}.full.md" not in files:
        (folder / f"{name}.full.md").unlink(missing_ok=True)  # an earlier run's
    return [folder / file for file in files]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
