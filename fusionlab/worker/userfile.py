"""Running a user's file as Python would."""

import linecache
import sys
import types
from pathlib import Path

from fusionlab.worker import inputs


def run(file: str, source: str, name: str) -> types.ModuleType:
    inputs.watch_randint()
    sys.argv = [file]
    sys.path.insert(0, str(Path(file).parent))
    sys.dont_write_bytecode = True
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = file
    exec(compile(source, file, "exec", dont_inherit=True), module.__dict__)
    return module
