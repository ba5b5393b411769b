"""A fusion and its inputs, as plain data in today's spelling of nvFuser's API."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from fusionlab.model import dtypes


@dataclass(frozen=True)
class Ref:
    """An argument that is one of the program's values."""

    id: int


@dataclass(frozen=True)
class DType:
    """An argument that is a `DataType`, by its name in `dtypes`."""

    name: str


# None, bool, int, float, complex, str, Ref, DType, or a tuple of these.
Arg = Any


@dataclass(frozen=True)
class Op:
    """A call of `fd.ops.NAME`, or of `fd.define_tensor` or `fd.define_scalar`."""

    name: str
    args: tuple[Arg, ...] = ()
    kwargs: dict[str, Arg] = field(default_factory=dict)
    results: tuple[int | None, ...] = ()
    returns_sequence: bool = False
    line: int | None = None

    @property
    def is_input(self) -> bool:
        scalar_input = self.name == "define_scalar" and self.args[0] is None
        return scalar_input or self.name == "define_tensor"

    @property
    def operands(self) -> list[int]:
        return list(_refs((*self.args, *self.kwargs.values())))

    @property
    def defines(self) -> list[int]:
        return [result for result in self.results if result is not None]

    def arg(self, position: int, *names: str, default: Arg = None) -> Arg:
        """An argument, whether it was passed by position or by one of these names."""
        if position < len(self.args):
            return self.args[position]
        return next((self.kwargs[name] for name in names if name in self.kwargs), default)

    def map_args(self, change: Callable[[Arg], Arg]) -> "Op":
        """This op with `change` applied to every argument, and to the items of nested tuples."""

        def deep(arg: Arg) -> Arg:
            return tuple(map(deep, arg)) if isinstance(arg, tuple) else change(arg)

        kwargs = {name: deep(arg) for name, arg in self.kwargs.items()}
        return replace(self, args=deep(self.args), kwargs=kwargs)


@dataclass(frozen=True)
class Value:
    """A tensor or a scalar. Shape and dtype are None until nvFuser has told them."""

    is_tensor: bool
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Output:
    value: int
    alias: int | None = None  # the input that it overwrites; such an output is not returned


@dataclass(frozen=True)
class TensorInput:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    offset: int = 0
    device: str = "cuda"
    storage: int | None = None  # inputs with the same number share their memory
    bounds: tuple[int, int] | None = None  # of integers, both included, where they are known
    values: tuple[int, ...] | None = None  # of a grouped product's offsets, which cannot be random

    @property
    def span(self) -> int:
        """How many elements its storage must hold."""
        return self.offset + span(self.shape, self.strides)

    @property
    def bytes(self) -> int:
        return span(self.shape, self.strides) * dtypes.BY_NAME[self.dtype].bits // 8


@dataclass(frozen=True)
class ScalarInput:
    value: Arg


@dataclass(frozen=True)
class Program:
    ops: tuple[Op, ...]
    values: tuple[Value, ...]  # a Ref's id is an index here
    outputs: tuple[Output, ...]
    inputs: tuple[TensorInput | ScalarInput, ...]  # one for each op that is an input, in order
    enable: tuple[str, ...] = ()  # NVFUSER_ENABLE
    disable: tuple[str, ...] = ()  # NVFUSER_DISABLE

    @property
    def input_ops(self) -> list[Op]:
        return [op for op in self.ops if op.is_input]

    @property
    def returned(self) -> list[int]:
        return [output.value for output in self.outputs if output.alias is None]

    def producers(self) -> dict[int, Op]:
        return {value: op for op in self.ops for value in op.defines}

    def storage_span(self, tensor: TensorInput) -> int:
        """How many elements hold this input and all that share its storage."""
        if tensor.storage is None:
            return tensor.span
        tensors = (other for other in self.inputs if isinstance(other, TensorInput))
        return max(other.span for other in tensors if other.storage == tensor.storage)


def span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The distance from a strided tensor's first element to just past its last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(max(size, 1) for size in shape[dim + 1 :]) for dim in range(len(shape)))


def _refs(arg: Arg) -> Iterator[int]:
    if isinstance(arg, Ref):
        yield arg.id
    elif isinstance(arg, tuple):
        for item in arg:
            yield from _refs(item)
