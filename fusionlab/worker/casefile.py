"""The cases of a case file, and recording one variant of one."""

import inspect
from dataclasses import replace
from typing import Any

import torch

from fusionlab import cases
from fusionlab.cases import Case
from fusionlab.errors import UsageError, unknown
from fusionlab.model import dtypes
from fusionlab.model.messages import CaseInfo, Expectation, Recording
from fusionlab.worker import frontend, inputs, one_gpu, shims, userfile
from fusionlab.worker.failures import Refusal
from fusionlab.worker.recorder import Recorder

_MODULE = "fusionlab_case_file"


def list_cases(file: str, source: str) -> list[CaseInfo]:
    found = _load(file, source)
    for function in cases.expected.keys() - {case.function for case in cases.declared}:
        if function.__module__ == _MODULE:
            line = _line(Case(function, {}))
            raise Refusal(f"{function.__name__} has @expect, but is not marked @case", line)
    return [
        CaseInfo(
            name=case.function.__name__,
            line=_line(case),
            doc=inspect.getdoc(case.function) or "",
            params={name: tuple(map(_shown, values)) for name, values in _sweeps(case).items()},
            expectations=tuple(
                _checked(each, case) for each in cases.expected.get(case.function, ())
            ),
        )
        for case in found
    ]


def record_case(
    file: str, source: str, index: int, chosen: dict[str, int], given: dict[str, Any]
) -> Recording:
    """Record a case with the values that are `chosen` from its own, or `given` in their place."""
    case = _load(file, source)[index]
    sweeps = _sweeps(case)
    params = {name: sweeps[name][choice] for name, choice in chosen.items()}
    params |= {name: _tuples(value) for name, value in given.items()}
    if "dtype" in params:
        params["dtype"] = inputs.torch_dtype(params["dtype"])
    with Recorder() as fd:
        returned = case.function(fd, **params)
    if isinstance(returned, torch.Tensor):
        returned = [returned]
    if not isinstance(returned, list | tuple):
        raise Refusal("a case must return the list of its inputs", _line(case))
    one_gpu.require_one(returned)
    return fd._recording(fd._program(returned))


def _load(file: str, source: str) -> list[Case]:
    shims.install(frontend.load().module.FusionDefinition)
    userfile.run(userfile.prepare(file, source, _MODULE, {}), source)
    return [case for case in cases.declared if case.function.__module__ == _MODULE]


def _line(case: Case) -> int:
    return int(inspect.unwrap(case.function).__code__.co_firstlineno)


def _sweeps(case: Case) -> dict[str, list[Any]]:
    """The values of every parameter: the decorator's, or else the function's default."""
    name = case.function.__name__
    parameters = list(inspect.signature(case.function).parameters.values())
    if not parameters:
        raise Refusal(f"{name} must take fd as its first parameter", _line(case))
    named = [p for p in parameters[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_any = parameters[-1].kind is inspect.Parameter.VAR_KEYWORD
    sweeps = dict(case.params)
    for key in sweeps.keys() - {p.name for p in named}:
        if not takes_any:
            raise Refusal(f"@case gives {key}, but {name} has no such parameter", _line(case))
    for parameter in named:
        if parameter.default is not parameter.empty:
            sweeps.setdefault(parameter.name, [parameter.default])
        elif parameter.name == "dtype":
            sweeps.setdefault("dtype", ["float"])
        elif parameter.name not in sweeps:
            raise Refusal(f"give {name}'s parameter {parameter.name} a value in @case", _line(case))
    for key, values in sweeps.items():
        if not values:
            raise Refusal(f"{name} sweeps {key} over an empty list", _line(case))
    if "dtype" in sweeps:
        try:
            sweeps["dtype"] = [dtypes.parse(str(value)) for value in sweeps["dtype"]]
        except UsageError as error:
            raise Refusal(str(error), _line(case)) from None
    return sweeps


def _checked(expectation: Expectation, case: Case) -> Expectation:
    """With its conditions as results show them. One that names no parameter could never apply."""
    own = [name for name in _sweeps(case) if name != "dtype"]
    known = [*own, "dtype", "gpu", "toolchain"]

    def shown(conditions: dict[str, tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
        for name in conditions.keys() - set(known):
            raise Refusal(f"@expect: {unknown('parameter', name, known)}", _line(case))
        return {
            name: tuple(_shown(v) if name in own else _as_named(name, v) for v in values)
            for name, values in conditions.items()
        }

    return replace(expectation, when=shown(expectation.when), unless=shown(expectation.unless))


def _as_named(name: str, value: Any) -> Any:
    return dtypes.parse(str(value)) if name == "dtype" else str(value).lower()


def _shown(value: Any) -> Any:
    """The value as plain data, or failing that, a name for it."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(_shown, value))
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    text = getattr(value, "__name__", None) or str(value)
    return type(value).__name__ if " at 0x" in text or len(text) > 60 else text


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
