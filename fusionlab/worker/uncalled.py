"""The functions of a script that it never calls itself: bare definitions, and tests."""

import inspect
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from fusionlab.worker import userfile

_HARNESSES = {"self", "nvfuser_direct_test"}  # the parameters that nvFuser's own tests take
_EXECUTIONS = {"execute", "validate", "exec_nvfuser"}


class _Harness:
    """What a test from nvFuser's suite expects of its `self`. Values are checked elsewhere."""

    def __init__(self, definition: type) -> None:
        self._definition = definition

    def exec_nvfuser(self, define: Callable[[Any], Any], inputs: Any, *_: Any, **__: Any) -> Any:
        with self._definition() as fd:
            define(fd)
        return fd.execute(inputs), fd

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("assert") or name.startswith("assertRaises"):
            raise AttributeError(f"a test is run without its class, and so has no self.{name}")
        return lambda *args, **kwargs: None


def tests(module: types.ModuleType, definition: type) -> Iterator[Callable[[], Any]]:
    """The functions, and the methods named as tests, that execute a fusion and need nothing."""
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    methods = [m for each in classes for name, m in vars(each).items() if name.startswith("test")]
    for function in filter(_is_own, [*vars(module).values(), *methods]):
        needed = _needed(function)
        if set(needed) <= _HARNESSES and not _EXECUTIONS.isdisjoint(function.__code__.co_names):
            yield partial(function, **dict.fromkeys(needed, _Harness(definition)))


def definitions(module: types.ModuleType) -> list[Callable[[Any], Any]]:
    """The functions that take `fd` alone, and add outputs to it."""
    return [
        function
        for function in filter(_is_own, vars(module).values())
        if function.__code__.co_argcount and "add_output" in function.__code__.co_names
        if set(_needed(function)) <= {function.__code__.co_varnames[0]}
    ]


def _is_own(function: Any) -> bool:
    return inspect.isfunction(function) and function.__code__.co_filename == userfile.running


def _needed(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.default is each.empty]
