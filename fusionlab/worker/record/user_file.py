"""Running a user's file as Python would."""

import contextlib
import linecache
import re
import sys
import traceback
import types
from itertools import takewhile
from pathlib import Path

from fusionlab.worker.record import inputs, saving

_GENERATED_NAME = re.compile(r"(?i)(tv?|s)\d*|[_.].*")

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


def variable_of(value: object) -> str | None:
    """Return a value's name in the outermost of the user's calls that has one. `T0` is no name."""
    frames = [
        frame
        for frame, _ in traceback.walk_stack(sys._getframe())
        if frame.f_code.co_filename == path
    ]
    names = (name for f in reversed(frames) for name, each in f.f_locals.items() if each is value)
    return next((name for name in names if not _GENERATED_NAME.fullmatch(name)), None)
