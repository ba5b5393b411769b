"""The tensors and scalars that users' code gets, with the methods of every version of the API."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from fusionlab.errors import FusionError
from fusionlab.worker.nvfuser.loading import old_version

_QUERIES = {"ndim", "dtype", "is_tensor", "is_symbolic", "has_root", "index"}
# Of a tensor in `nvfuser_direct`
_SCHEDULING_METHODS = re.compile(
    r"(inner_|outer_)?split|merge|reorder|swizzle|rfactor|axis|domain|definition|uses"
    r"|(cache|get|set)_\w+"
)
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


def require_one_gpu_api(name: str, line: int | None = None) -> None:
    """Refuse a function or a class that is for several GPUs."""
    if any(word in name.lower() for word in _MULTI_GPU):
        refused.add(
            message := f"{name} makes this a multi-GPU fusion, and fusionlab runs on one GPU"
        )
        raise FusionError(message, line)


class Ignored:
    """Stands in for a part of the scheduling API that this toolchain lacks, so a script goes on.

    Its attributes and results are ignored too. A call for several GPUs is an error.
    """

    def __init__(
        self, name: str, subject: Any = None, on_call: Callable[[], None] | None = None
    ) -> None:
        self._name, self._subject, self._on_call = name, subject, on_call

    def __getattr__(self, name: str) -> "Ignored":
        if name.startswith("__"):
            raise AttributeError(name)
        return Ignored(f"{self._name}.{name}", self._subject, self._on_call)

    def __call__(self, *args: Any, **kwargs: Any) -> "Ignored":
        require_one_gpu_api(self._name)
        for each in (self, *args):
            if isinstance(each, Ignored) and each._on_call:
                each._on_call()
        return self

    def __getitem__(self, index: Any) -> "Ignored":
        return self

    def __iter__(self) -> Iterator["Ignored"]:
        return iter(())

    def __len__(self) -> int:
        """Refuse, for a truth value too: the script would take any answer for nvFuser's."""
        why = self._subject and self._subject.why_ignored
        raise FusionError(why or f"this nvFuser has no `{self._name}`")


class Proxy:
    """Stands in for one of nvFuser's values. Its operators and methods call the recorder."""

    def __init__(self, recorder: Any, value_id: int, real: Any) -> None:
        self._recorder, self._id, self._real = recorder, value_id, real

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in _QUERIES and hasattr(self._recorder.ops, name):  # as a method, in 2023
            return partial(getattr(self._recorder.ops, name), self)
        if name in _QUERIES:
            return getattr(self._real, name)
        require_one_gpu_api(name)
        scheduling = self._recorder._scheduling
        if old_version() and _SCHEDULING_METHODS.fullmatch(name):
            return scheduling.lacking(name)
        return getattr(self._for_scheduling(), name)

    def __repr__(self) -> str:
        return str(self._recorder._scheduling.definition.values[self._id])

    def _for_scheduling(self) -> Any:
        """Return nvFuser's own value, in the IR that is being scheduled."""
        return self._recorder._scheduling.real(self._id)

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
        # Outside a definition, in its schedule, and beside None, == is Python's own.
        is_defining = self._recorder._is_open and not self._recorder._scheduling.is_used
        if op in ("eq", "ne") and not (is_defining and isinstance(other[0], Proxy)):
            return NotImplemented
        operands = (*other, self) if reflected else (self, *other)
        return getattr(self._recorder.ops, op)(*operands)

    return apply


for _method, _op in (_UNARY | _COMPARISONS | _ARITHMETIC).items():
    setattr(Proxy, f"__{_method}__", _operator(_op))
for _method, _op in _ARITHMETIC.items():
    setattr(Proxy, f"__r{_method}__", _operator(_op, reflected=True))
