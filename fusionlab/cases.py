"""The `@case`, `@torch_case` and `@expect` decorators."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from fusionlab.results.answers import Expectation

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Case:
    function: Callable[..., Any]
    params: dict[str, list[Any]]
    is_model: bool = False  # it is a @torch_case
    backward: bool = False


declared: list[Case] = []  # in the order of their definitions; the worker collects them here
expected: dict[Callable[..., Any], list[Expectation]] = {}


@overload
def case(function: Function, /) -> Function: ...
@overload
def case(**params: Any) -> Callable[[Function], Function]: ...
def case(function: Any = None, /, **params: Any) -> Any:
    """Mark a function that takes `fd`, defines a fusion on `fd`, and returns the fusion's inputs.

    Each keyword gives the values of one of the function's parameters. Each item of a list gives
    a variant. Anything else is a single value, so write shapes as tuples. A `dtype` such as
    "half" reaches the function as a `torch.dtype`.
    """
    return _decorate(function, params, is_model=False, backward=False)


@overload
def torch_case(function: Function, /) -> Function: ...
@overload
def torch_case(*, backward: bool = False, **params: Any) -> Callable[[Function], Function]: ...
def torch_case(function: Any = None, /, *, backward: bool = False, **params: Any) -> Any:
    """Mark a function that returns a PyTorch module or function, and its inputs.

    fusionlab runs the model under Thunder, and reports on each region that nvFuser gets. The
    inputs are a list, one tensor, or a dict of keyword arguments. `backward=True` adds the
    backward pass. The other keywords are parameters to sweep, as in `case`.
    """
    if type(backward) is not bool:
        raise TypeError(f"@torch_case's backward must be True or False, not {backward!r}")
    return _decorate(function, params, is_model=True, backward=backward)


def _decorate(function: Any, params: dict[str, Any], is_model: bool, backward: bool) -> Any:
    def declare(function: Function) -> Function:
        if not callable(function):
            mark = "@torch_case" if is_model else "@case"
            raise TypeError(f"{mark} takes its parameters by name, as in {mark}(dtype='half')")
        sweeps = {name: _sweep(value) for name, value in params.items()}
        declared.append(Case(function, sweeps, is_model, backward))
        return function

    return declare if function is None else declare(function)


def expect(
    *,
    kernels: int | None = None,
    segments: int | None = None,
    schedulers: Sequence[str] | None = None,
    miss: bool | None = None,
    when: Mapping[str, Any] | None = None,
    unless: Mapping[str, Any] | None = None,
) -> Callable[[Function], Function]:
    """State what a case must compile to. The run fails if a variant does not meet an expectation.

    `kernels` counts generated and ATen kernels, but not library calls. `segments` is the number
    of segments, and `schedulers` names each segment's scheduler, in any order. `miss` says whether
    there is a horizontal miss: independent kernels that could share one launch.

    `when` limits the expectation to matching variants, and `unless` skips matching variants.
    Their keys are parameter names, "gpu" and "toolchain". A list matches any of its values.
    """
    for name, value, kind in (
        ("kernels", kernels, int),
        ("segments", segments, int),
        ("miss", miss, bool),
    ):
        if value is not None and type(value) is not kind:
            raise TypeError(f"@expect's {name} must be of the type {kind.__name__}, not {value!r}")
    if all(value is None for value in (kernels, segments, schedulers, miss)):
        raise TypeError("@expect needs kernels, segments, schedulers or miss")
    names = [schedulers] if isinstance(schedulers, str) else schedulers
    expectation = Expectation(
        kernels=kernels,
        segments=segments,
        schedulers=None if names is None else tuple(names),
        miss=miss,
        when={name: tuple(_sweep(value)) for name, value in (when or {}).items()},
        unless={name: tuple(_sweep(value)) for name, value in (unless or {}).items()},
    )

    def attach(function: Function) -> Function:
        expected.setdefault(function, []).insert(0, expectation)
        return function

    return attach


def _sweep(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
