"""Building a file or a folder once, into a cache that several runs share."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator
from pathlib import Path


def fingerprint(*parts: str | Path) -> str:
    """Return a name for what is built from these texts, and from the contents of these files."""
    data = (part.read_bytes() if isinstance(part, Path) else part.encode() for part in parts)
    return hashlib.sha256(b"\n".join(data)).hexdigest()[:16]


@contextlib.contextmanager
def aside(target: Path) -> Iterator[Path]:
    """Yield a path to build at, and then rename it to `target`, so no run sees half a build.

    The path does not exist yet. Files that are put beside it are removed at the end.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        built = Path(folder, target.name)
        yield built
        try:
            built.replace(target)
        except OSError:
            if not (built.is_dir() and target.is_dir()):  # else another run has built it meanwhile
                raise


def trim(folder: Path, most_bytes: int) -> None:
    """Remove the files that were changed or touched longest ago, until the rest fit."""
    files = []
    for file in folder.glob("*.*"):
        with contextlib.suppress(OSError):  # another run may be trimming too
            files.append((file.stat(), file))
    for status, file in sorted(files, key=lambda each: -each[0].st_mtime):
        if (most_bytes := most_bytes - status.st_size) < 0:
            file.unlink(missing_ok=True)
