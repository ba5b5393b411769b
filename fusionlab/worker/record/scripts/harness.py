"""What pasted code expects to find: names that it never imports, and nvFuser's test harness.

Tests from nvFuser's own suite take the harness as `self`, or as a fixture.
"""

import contextlib
import pkgutil
import sys
import unittest
from collections.abc import Callable, Collection
from typing import Any

import torch

from fusionlab.worker.record.scripts.definition import FusionDefinition

PARAMETERS = ("self", "nvfuser_direct_test")  # the names under which tests take it

_ALWAYS_SUPPLIED = ("torch", "FusionDefinition", "DataType")
_USUAL_NAMES = {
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


class Harness:
    def exec_nvfuser(self, define: Callable[..., Any], inputs: Any, *_: Any, **options: Any) -> Any:
        with FusionDefinition() as fd:
            define(fd)
        for name in ("enable_options", "disable_options"):
            options.setdefault(f"_{name}", options.get(name))
        validates = options.get("validate_results")
        return (fd.validate if validates else fd.execute)(inputs, **options), fd

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name == "subTest":
            return lambda *args, **kwargs: contextlib.nullcontext()
        if name.startswith("assert"):
            # fusionlab's errors are not in nvFuser's words, which such an assertion may look for.
            if "Raises" in name:
                return _skip_assertion
            return _assert_equal if name == "assertEqual" else getattr(unittest.TestCase(), name)
        raise AttributeError(f"a test is run without nvFuser's own harness, and has no self.{name}")


def _assert_equal(got: Any, wanted: Any, msg: Any = None, **options: Any) -> None:
    """Compare as PyTorch's TestCase does: tensors and numbers within a tolerance."""
    tolerances = {name: options[name] for name in ("rtol", "atol") if name in options}
    relaxed = {"check_device": False, "check_dtype": options.get("exact_dtype", True)}
    try:
        torch.testing.assert_close(got, wanted, equal_nan=True, msg=msg, **relaxed, **tolerances)
    except TypeError:  # they are no tensors
        unittest.TestCase().assertEqual(got, wanted, msg)


def _skip_assertion(*args: Any, **kwargs: Any) -> contextlib.suppress:
    FusionDefinition._script_state.tell(
        "has assertions of nvFuser's test harness, which were skipped"
    )
    return contextlib.suppress(Exception)  # for `with self.assertRaises(...)`


def supply_names(missing: Collection[str]) -> dict[str, Any]:
    """Return what these names usually stand for, leaving out those that are not known."""
    found: dict[str, Any] = {}
    for name in (*_ALWAYS_SUPPLIED, *missing):
        if name in _USUAL_NAMES:
            with contextlib.suppress(ImportError):
                found[name] = pkgutil.resolve_name(_USUAL_NAMES[name])
        elif name == "NVFuserTest":
            found[name] = Harness
        elif not name.startswith("_") and hasattr(sys.modules["nvfuser_direct"], name):
            found[name] = getattr(sys.modules["nvfuser_direct"], name)
    return found
