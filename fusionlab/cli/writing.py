"""Writing the files that commands leave. None is ever left half-written."""

import contextlib
import os
import tempfile
from pathlib import Path

from fusionlab.errors import UsageError
from fusionlab.model.saved import Run
from fusionlab.report import markdown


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
