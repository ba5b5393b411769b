"""The parameters of nvFuser's functions. Its bindings tell them only in a TypeError."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_OVERLOAD = re.compile(r"^\s*\d+\. \((.*)\) -> ", re.M)
_PARAMETER = re.compile(r"(?:^|, )(\w+): ")
_SCALAR = re.compile(r"[\w.:]*\b(Val|Scalar)\b")


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    optional: bool


def overloads(function: Callable[..., Any]) -> list[list[Parameter]]:
    with contextlib.suppress(RuntimeError):
        try:
            function(no_such_parameter=None)
        except TypeError as error:
            return [_parameters(text) for text in _OVERLOAD.findall(str(error))]
    return []


def usage(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Such as `(arg, dims, [keepdim])` for each distinct overload, with a hint for this call."""
    every = overloads(function)
    forms = (", ".join(f"[{p.name}]" if p.optional else p.name for p in each) for each in every)
    listed = " or ".join(f"({form})" for form in dict.fromkeys(forms))
    given = dict(zip((p.name for p in every[0]), args, strict=False)) if every else {}
    for name, arg in (given | dict(kwargs)).items():
        types = [p.type for each in every for p in each if p.name == name]
        if isinstance(arg, int | float) and types and all(map(_SCALAR.match, types)):
            return f"{listed}, and {name} must come from fd.define_scalar"
    return listed


def _parameters(text: str) -> list[Parameter]:
    _, *parts = _PARAMETER.split(text)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [Parameter(name, kind, " = " in kind) for name, kind in pairs if name != "self"]
