"""Reading the parameters of nvFuser's functions, which its bindings show only in a TypeError."""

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
    """Describe each overload, such as `(arg, dims, [keepdim])`, with a hint for this call."""
    signatures = overloads(function)
    forms = (
        ", ".join(f"[{p.name}]" if p.optional else p.name for p in each) for each in signatures
    )
    text = " or ".join(f"({form})" for form in dict.fromkeys(forms))
    by_name = dict(zip((p.name for p in signatures[0]), args, strict=False)) if signatures else {}
    for name, arg in (by_name | dict(kwargs)).items():
        types = [p.type for each in signatures for p in each if p.name == name]
        if isinstance(arg, int | float) and types and all(map(_SCALAR.match, types)):
            return f"{text}, and {name} must come from fd.define_scalar"
    return text


def _parameters(text: str) -> list[Parameter]:
    _, *parts = _PARAMETER.split(text)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [Parameter(name, kind, " = " in kind) for name, kind in pairs if name != "self"]
