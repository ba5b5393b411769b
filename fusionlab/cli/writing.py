"""Writing the files that commands leave, without destroying any other.

A file that the user names is replaced, unless the command reads it. A file that fusionlab names is
replaced only if fusionlab wrote it, and nobody has edited it. None is ever left half-written.
"""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path

from fusionlab.errors import UsageError
from fusionlab.report import markdown, pages
from fusionlab.results.saved import Run


class Writer:
    """Writes the files of one command."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        self._read, self._written = list(inputs), list[Path]()

    def protect(self, file: Path) -> None:
        """Note one more file that the command reads. Any thread may call this."""
        self._read.append(file)

    def require_named(self, option: str, file: Path) -> None:
        """Check a file that the user names, before a long run and not after it."""
        if why := self._why_kept(file):
            raise UsageError(f"{option} {file}: {why}; name another")
        if not is_stream(file):
            require_writable(file.parent)

    def is_free(self, file: Path) -> bool:
        """Whether a name that fusionlab has chosen is unused, or holds what it wrote earlier."""
        if not file.exists():
            return True
        if self._why_kept(file) or not file.is_file():
            return False
        return file.suffix == ".json" or pages.is_as_written(text_of(file))

    def write(self, file: Path, text: str) -> None:
        if why := self._why_kept(file):
            raise UsageError(f"cannot write {file}: {why}")
        write_whole(file, text)
        self._written.append(file)

    def write_report(self, run: Run, folder: Path, name: str) -> list[Path]:
        """Write a run's report, and return its files, the report first."""
        files, full = markdown.render(run, name), folder / f"{name}.full.md"
        for file, text in reversed(files.items()):  # the report last, when all it names is there
            self.write(folder / file, text)
        if full.name not in files and self.is_free(full):
            full.unlink(missing_ok=True)  # an earlier run's
        return [folder / file for file in files]

    def _why_kept(self, file: Path) -> str | None:
        if file.is_dir():
            return "that is a folder"
        if not file.is_file():
            return None
        if _is_among(file, self._read):
            return "this command reads that file"
        if _is_among(file, self._written):
            return "this command has just written another file there"
        return None if file.stat().st_mode & stat.S_IWUSR else "that file is read-only"


def require_writable(folder: Path) -> None:
    """Make a folder and check that it can be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"cannot write into the folder {folder}: {reason}") from error


def write_whole(file: Path, text: str) -> None:
    """Write a file through a temporary one, so that it is either whole or unchanged.

    It keeps its mode and its owner, and a link stays a link.
    """
    data, target = text.encode(errors="replace"), Path(os.path.realpath(file))
    temporary = target.with_name(f".{target.name[:100]}.{os.getpid()}.tmp")
    try:
        if is_stream(file):
            with file.open("ab") as stream:
                stream.write(data)
            return
        if target.exists():
            temporary.touch(0o600)
        temporary.write_bytes(data)
        if target.exists():
            with contextlib.suppress(PermissionError):
                os.chown(temporary, target.stat().st_uid, target.stat().st_gid)
            shutil.copymode(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def rescue(name: str, text: str) -> Path | None:
    """Save a text in a temporary folder, when its own file cannot be written."""
    with contextlib.suppress(OSError, UsageError):
        file = Path(tempfile.mkdtemp(prefix="fusionlab-"), name)
        write_whole(file, text)
        return file
    return None


def text_of(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(encoding="utf-8", errors="replace")
    return ""


def is_stream(file: Path) -> bool:
    """Whether it is a pipe or a device. /dev/stdout is one even if it leads to a file."""
    is_descriptor = str(file).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return is_descriptor or (file.exists() and not file.is_file())


def _is_among(file: Path, others: Iterable[Path]) -> bool:
    return any(os.path.exists(other) and file.samefile(other) for other in others)  # noqa: PTH110
