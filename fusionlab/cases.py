"""The `@case` decorator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Case:
    function: Callable[..., Any]
    params: dict[str, list[Any]]


declared: list[Case] = []  # in the order of their definitions; the worker collects them here


@overload
def case(function: Function, /) -> Function: ...
@overload
def case(**params: Any) -> Callable[[Function], Function]: ...
def case(function: Any = None, /, **params: Any) -> Any:
    """Mark a function that defines a fusion on `fd` and returns its inputs.

    Each keyword is a parameter of the function. A list is swept; anything else is one value.
    """

    def declare(function: Function) -> Function:
        if not callable(function):
            raise TypeError("@case takes its parameters by name, as in @case(dtype='half')")
        sweeps = {name: v if isinstance(v, list) else [v] for name, v in params.items()}
        declared.append(Case(function, sweeps))
        return function

    return declare if function is None else declare(function)
