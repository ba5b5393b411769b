"""Finding and importing the toolchain's nvFuser module."""

import contextlib
import importlib
import importlib.util
import re
from functools import cache
from pathlib import Path

from fusionlab.worker.nvfuser.frontend import Frontend
from fusionlab.worker.nvfuser.old_frontend import OldFrontend

LAST_WITH_OLD_MODULE, WITH_DIRECT_MODULE = "cu128-torch29", "cu128-torch210"  # toolchains


@cache
def old_version() -> str | None:
    """Return the version of the old module, if the toolchain has one, without importing it."""
    spec = importlib.util.find_spec("nvfuser")
    with contextlib.suppress(OSError):
        if spec and spec.origin:
            text = Path(spec.origin).with_name("version.py").read_text()
            return next(iter(re.findall(r"\d+\.\d+\.\d+", text)), "0.2.0")
    return None


def import_before_forking() -> None:
    """Import `nvfuser_direct` once for all forks.

    The old module reads nvFuser's variables as it loads, so each fork has to import it itself.
    """
    if not old_version():
        load_frontend()


@cache
def load_frontend() -> Frontend:
    """Return the front end: the old module if there is one.

    Where both exist, `nvfuser_direct` is incomplete, or touches CUDA as it loads.
    """
    if old_version():
        return OldFrontend(importlib.import_module("nvfuser"))
    return Frontend(importlib.import_module("nvfuser_direct"))
