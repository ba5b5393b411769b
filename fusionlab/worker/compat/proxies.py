"""The tensors and scalars that users' code gets, with the methods of every version of the API."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from fusionlab.errors import FusionError

_QUERIES = {"ndim", "dtype", "is_tensor", "is_symbolic", "has_root", "index"}
_MULTI_GPU = ("mesh", "multidevice", "dtensor")
# The old `nvfuser` module's operators.
_UNARY = {"abs": "abs", "neg": "neg", "invert": "bitwise_not"}
_COMPARISONS = {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_ARITHMETIC = {
    **{name: name for name in ("add", "sub", "mul", "mod", "pow", "truediv")},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}

refused: set[str] = set()  # the messages are kept, as a user's code may catch the errors


def schedule_error(what: str, line: int | None = None) -> FusionError:
    """Return the error for a call that schedules by hand, or that needs several GPUs."""
    if any(word in what.lower() for word in _MULTI_GPU):
        message = f"{what} makes this a multi-GPU fusion, and fusionlab runs on one GPU"
    else:
        message = (
            f"{what} is a manual schedule, which fusionlab cannot honour: it reports on nvFuser's "
            "automatic one. Remove the schedule to see that."
        )
    refused.add(message)
    return FusionError(message, line)


def require_automatic_schedule(definition: object) -> None:
    """Refuse a definition that has a schedule, in its class or attached to the object."""
    for name in ("multidevice_schedule", "schedule"):
        is_users = name in vars(definition) or hasattr(type(definition), name)
        if is_users and callable(method := getattr(definition, name)):
            code = getattr(method, "__code__", None)
            raise schedule_error(f"{name}()", code.co_firstlineno if code else None)


class SchedulingApi:
    """Stands in for a part of the manual scheduling API. Calling anything in it is an error."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> "SchedulingApi":
        if name.startswith("__"):
            raise AttributeError(name)
        return SchedulingApi(f"{self._name}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise schedule_error(self._name)


class Proxy:
    """Stands in for one of nvFuser's values. Its operators and methods call the recorder."""

    def __init__(self, recorder: Any, value_id: int, real: Any) -> None:
        self._recorder, self._id, self._real = recorder, value_id, real

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in _QUERIES and hasattr(self._recorder.ops, name):  # as a method, in 2023
            return partial(getattr(self._recorder.ops, name), self)
        found = getattr(self._real, name)
        return found if name in _QUERIES else SchedulingApi(f"{name}()")

    def __repr__(self) -> str:
        return str(self._real)

    def _get_fusion_definition(self) -> Any:
        return self._recorder


class Scalar(Proxy):
    pass


class Tensor(Proxy):
    def size(self, dim: int) -> Any:
        return self._recorder.ops.size(self, dim)

    def shape(self) -> "Vector":
        return Vector(self.size(dim) for dim in range(self.ndim))


class Vector(list[Any]):
    @property
    def size(self) -> int:
        return len(self)


def _operator(op: str, reflected: bool = False) -> Callable[..., Any]:
    def apply(self: Proxy, *other: Any) -> Any:
        # Outside a definition, and beside None, == is Python's own.
        if op in ("eq", "ne") and not (self._recorder._is_open and isinstance(other[0], Proxy)):
            return NotImplemented
        operands = (*other, self) if reflected else (self, *other)
        return getattr(self._recorder.ops, op)(*operands)

    return apply


for _method, _op in (_UNARY | _COMPARISONS | _ARITHMETIC).items():
    setattr(Proxy, f"__{_method}__", _operator(_op))
for _method, _op in _ARITHMETIC.items():
    setattr(Proxy, f"__r{_method}__", _operator(_op, reflected=True))
