"""Supplying the names that a pasted script uses but never imports."""

import contextlib
import pkgutil
import sys
from collections.abc import Collection
from typing import Any

from fusionlab.worker.record.scripts.harness import Harness

_ALWAYS = ("torch", "FusionDefinition", "DataType")
_USUAL = {
    **{name: name for name in ("torch", "nvfuser", "nvfuser_direct", "thunder", "pytest", "numpy")},
    **{
        name: name
        for name in ("os", "sys", "math", "time", "random", "itertools", "functools", "unittest")
    },
    **{name: f"typing:{name}" for name in ("Any", "Callable", "List", "Optional", "Tuple")},
    "np": "numpy",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "make_tensor": "torch.testing:make_tensor",
    "partial": "functools:partial",
}


def supply(missing: Collection[str]) -> dict[str, Any]:
    """Return what these names usually stand for, leaving out those that are not known."""
    found: dict[str, Any] = {}
    for name in (*_ALWAYS, *missing):
        if name in _USUAL:
            with contextlib.suppress(ImportError):
                found[name] = pkgutil.resolve_name(_USUAL[name])
        elif name == "NVFuserTest":
            found[name] = Harness
        elif not name.startswith("_") and hasattr(sys.modules["nvfuser_direct"], name):
            found[name] = getattr(sys.modules["nvfuser_direct"], name)
    return found
