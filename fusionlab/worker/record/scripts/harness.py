"""What pasted code expects to find: names that it never imports, and nvFuser's test harness.

Tests from nvFuser's own suite take the harness as `self`, or as a fixture.
"""

import contextlib
import importlib.abc
import importlib.machinery
import pkgutil
import sys
import types
import unittest
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch

from fusionlab.errors import FusionError
from fusionlab.worker.record.scripts.definition import FusionDefinition

PARAMETERS = ("self", "nvfuser_direct_test")  # the names under which tests take it

_ARCHITECTURES = {"volta": 7, "ampere": 8, "hopper": 9, "blackwell": 10}
_HELPER_MODULES = (
    *("nvfuser.testing", "nvfuser.testing.utils"),
    *("python", "python.utils", "python.direct_utils"),
)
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


def _is_before(capability: int) -> bool:
    return bool(torch.cuda.get_device_capability()[0] < capability)


_HELPERS = {
    "NVFuserTest": Harness,
    **{f"is_pre_{name}": partial(_is_before, major) for name, major in _ARCHITECTURES.items()},
}


class _HelperModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stands in for the helper modules of nvFuser's tests, where the real ones are not found."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in _HELPER_MODULES:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: types.ModuleType) -> None:
        def missing(name: str) -> Any:
            if name.startswith("__") or f"{module.__name__}.{name}" in _HELPER_MODULES:
                raise AttributeError(name)
            raise FusionError(
                f"{module.__name__}.{name} is a helper of nvFuser's own tests, and is missing "
                f"here: copy it into the script. fusionlab supplies {', '.join(_HELPERS)}"
            )

        vars(module).update(_HELPERS, __getattr__=missing)


def supply_modules() -> None:
    sys.meta_path.append(_HelperModules())


def supply_names(missing: Collection[str]) -> dict[str, Any]:
    """Return what these names usually stand for, leaving out those that are not known."""
    found: dict[str, Any] = {}
    for name in (*_ALWAYS_SUPPLIED, *missing):
        if name in _USUAL_NAMES:
            with contextlib.suppress(ImportError):
                found[name] = pkgutil.resolve_name(_USUAL_NAMES[name])
        elif name in _HELPERS:
            found[name] = _HELPERS[name]
        elif not name.startswith("_") and hasattr(sys.modules["nvfuser_direct"], name):
            found[name] = getattr(sys.modules["nvfuser_direct"], name)
    return found
