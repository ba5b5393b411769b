"""Finding the functions that a script never calls itself: bare definitions, and tests."""

import contextlib
import inspect
import types
from collections.abc import Callable
from typing import Any

from fusionlab.sources.blocks import EXECUTE_METHODS
from fusionlab.worker.record import user_file

Function = Callable[..., Any]

_HARNESSES = {"self", "nvfuser_direct_test"}  # the parameters that nvFuser's own tests take


class _Harness:
    """The `self` that a test from nvFuser's suite expects. Its assertions do nothing."""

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
    """Return the functions and test methods that lead to an execution, and that nothing calls."""
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    methods = [m for each in classes for name, m in vars(each).items() if name.startswith("test")]
    used = {
        each: _names_used(each) for each in filter(_is_users, [*vars(module).values(), *methods])
    }
    executing = set(EXECUTE_METHODS)
    while callers := {f.__name__ for f, names in used.items() if names & executing} - executing:
        executing |= callers
    helpers = {name for each, names in used.items() for name in names - {each.__name__}}
    return [
        each for each, names in used.items() if names & executing and each.__name__ not in helpers
    ]


def can_call(test: Function) -> bool:
    return set(_required_parameters(test)) <= _HARNESSES


def call(test: Function, definition: type) -> None:
    test(**dict.fromkeys(_required_parameters(test), _Harness(definition)))


def definitions(module: types.ModuleType) -> list[Function]:
    """Return the functions that need only `fd`, and add outputs to it."""
    found = []
    for function in filter(_is_users, vars(module).values()):
        parameters = list(inspect.signature(function).parameters)
        takes_one = bool(parameters) and _required_parameters(function) in ([], parameters[:1])
        if takes_one and "add_output" in _code(function).co_names:
            found.append(function)
    return found


def _is_users(function: Any) -> bool:
    is_function = inspect.isfunction(function) and inspect.isfunction(inspect.unwrap(function))
    return is_function and _code(function).co_filename == user_file.path


def _code(function: Function) -> types.CodeType:
    return inspect.unwrap(function).__code__  # type: ignore[no-any-return]


def _names_used(function: Function) -> set[str]:
    """Return the globals and attributes that a function uses, in nested functions too."""
    names: set[str] = set()
    pending = [_code(function)]
    while pending:
        code = pending.pop()
        names.update(code.co_names)
        pending += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return names


def _required_parameters(function: Function) -> list[str]:
    return [
        each.name
        for each in inspect.signature(function).parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
