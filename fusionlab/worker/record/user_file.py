"""Running a user's file as Python would."""

import contextlib
import linecache
import sys
import types
from itertools import takewhile
from pathlib import Path

from fusionlab.worker.record import inputs, saving

path = ""  # of the user's file; a fork runs only one


def prepare(file: str, source: str, name: str) -> types.ModuleType:
    """Return an empty module for the file. In a package, it may import relatively."""
    global path  # noqa: PLW0603
    path = file
    saving.seed()
    inputs.redirect_named_gpu(source)
    sys.argv = [file]
    sys.path.insert(0, str(Path(file).parent))
    sys.dont_write_bytecode = True
    with contextlib.suppress(AttributeError):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = file
    if packages := list(
        takewhile(lambda folder: (folder / "__init__.py").exists(), Path(file).parents)
    ):
        sys.path.insert(1, str(packages[-1].parent))
        module.__package__ = ".".join(folder.name for folder in reversed(packages))
    return module


def run(module: types.ModuleType, source: str) -> None:
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def current_line() -> int | None:
    """Return the line of the innermost call that is in the user's file."""
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename != path:
        frame = frame.f_back
    return frame.f_lineno if frame else None
