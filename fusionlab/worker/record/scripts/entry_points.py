"""Finding the functions that a script never calls itself: bare definitions, and tests."""

import inspect
import types
from collections.abc import Callable
from typing import Any

from fusionlab.sources.blocks import EXECUTE_METHODS
from fusionlab.worker.record import user_file
from fusionlab.worker.record.scripts import harness

Function = Callable[..., Any]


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
    return set(_required_parameters(test)) <= set(harness.PARAMETERS)


def call(test: Function) -> None:
    test(**dict.fromkeys(_required_parameters(test), harness.Harness()))


def definitions(module: types.ModuleType) -> list[Function]:
    """Return the functions that need only `fd`, and add outputs to it."""
    found = []
    for function in filter(_is_users, vars(module).values()):
        parameters = list(inspect.signature(function).parameters)
        takes_one = bool(parameters) and _required_parameters(function) in ([], parameters[:1])
        names = _code(function).co_names
        if takes_one and "add_output" in names and "FusionDefinition" not in names:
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
