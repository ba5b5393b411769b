"""Running a user's file as Python would."""

import contextlib
import linecache
import sys
import types
from pathlib import Path
from typing import Any

from fusionlab.worker import inputs, one_gpu

running = ""  # the file; a fork runs only one


def prepare(file: str, source: str, name: str, names: dict[str, Any]) -> types.ModuleType:
    """An empty module for the file, with `names` as if it had imported them."""
    global running  # noqa: PLW0603
    running = file
    inputs.watch_randint()
    one_gpu.redirect_if_named(source)
    sys.argv = [file]
    sys.path.insert(0, str(Path(file).parent))
    sys.dont_write_bytecode = True
    with contextlib.suppress(AttributeError):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(names, __file__=file)
    return module


def run(module: types.ModuleType, source: str) -> None:
    exec(compile(source, running, "exec", dont_inherit=True), vars(module))
