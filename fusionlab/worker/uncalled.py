"""The functions of a script that it never calls itself: bare definitions, and tests."""

import contextlib
import inspect
import types
from collections.abc import Callable
from typing import Any

from fusionlab.sources.blocks import EXECUTIONS
from fusionlab.worker import userfile

Function = Callable[..., Any]

_HARNESSES = {"self", "nvfuser_direct_test"}  # the parameters that nvFuser's own tests take


class _Harness:
    """What a test from nvFuser's suite expects of its `self`. Values are checked elsewhere."""

    def __init__(self, definition: type) -> None:
        self._definition = definition

    def exec_nvfuser(self, define: Function, inputs: Any, *_: Any, **options: Any) -> Any:
        with self._definition() as fd:
            define(fd)
        return fd.execute(inputs, **options), fd

    def __getattr__(self, name: str) -> Function:
        if name == "subTest":
            return lambda *args, **kwargs: contextlib.nullcontext()
        if name.startswith("assertRaises"):
            return lambda *args, **kwargs: contextlib.suppress(Exception)
        if name.startswith("assert"):
            return lambda *args, **kwargs: None
        raise AttributeError(f"a test is run without its class, and so has no self.{name}")


def tests(module: types.ModuleType) -> list[Function]:
    """The functions, and the methods named as tests, that lead to an execution."""
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    methods = [m for each in classes for name, m in vars(each).items() if name.startswith("test")]
    used = {each: _names(each) for each in filter(_is_own, [*vars(module).values(), *methods])}
    leading, found = set(EXECUTIONS), 0
    while found < (found := len(leading)):
        leading |= {each.__name__ for each, names in used.items() if names & leading}
    helpers = {name for each, names in used.items() for name in names - {each.__name__}}
    return [
        each for each, names in used.items() if names & leading and each.__name__ not in helpers
    ]


def can_call(test: Function) -> bool:
    return set(_needed(test)) <= _HARNESSES


def call(test: Function, definition: type) -> None:
    test(**dict.fromkeys(_needed(test), _Harness(definition)))


def definitions(module: types.ModuleType) -> list[Function]:
    """The functions that take `fd` alone, and add outputs to it."""
    return [
        function
        for function in filter(_is_own, vars(module).values())
        if (first := list(inspect.signature(function).parameters)[:1])
        if _needed(function) in ([], first) and "add_output" in _code(function).co_names
    ]


def _is_own(function: Any) -> bool:
    is_function = inspect.isfunction(function) and inspect.isfunction(inspect.unwrap(function))
    return is_function and _code(function).co_filename == userfile.running


def _code(function: Function) -> types.CodeType:
    return inspect.unwrap(function).__code__  # type: ignore[no-any-return]


def _names(function: Function) -> set[str]:
    """The globals and attributes that it uses, in nested functions too."""
    codes = [_code(function)]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return {name for code in codes for name in code.co_names}


def _needed(function: Function) -> list[str]:
    return [
        each.name
        for each in inspect.signature(function).parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
