"""The parameters of nvFuser's functions. Its bindings tell them only in a TypeError."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_OVERLOAD = re.compile(r"^\s*\d+\. \((.*)\) -> ", re.M)
_PARAMETER = re.compile(r"(?:^|, )(\w+): ")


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


def usage(function: Callable[..., Any]) -> str:
    """Such as `(arg, dims, [keepdim])`, for each distinct overload."""
    forms = (
        ", ".join(f"[{p.name}]" if p.optional else p.name for p in parameters)
        for parameters in overloads(function)
    )
    return " or ".join(f"({form})" for form in dict.fromkeys(forms))


def _parameters(text: str) -> list[Parameter]:
    _, *parts = _PARAMETER.split(text)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [Parameter(name, kind, " = " in kind) for name, kind in pairs if name != "self"]
