"""Listing the ATen ops that some PyTorch code runs, each with its launches and its bytes."""

import contextlib
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from fusionlab.dumps.capture import Activity
from fusionlab.dumps.launches import origin, total_us
from fusionlab.ir.program import span
from fusionlab.results.answers import BaselineOp
from fusionlab.results.hardware import Attention, Product, count_threads, scattered_bytes
from fusionlab.worker.execution.aten import name_of
from fusionlab.worker.execution.patches import hide_from_dynamo
from fusionlab.worker.gpu.cupti import Cupti
from fusionlab.worker.gpu.tensors import dtype_name

OTHER_KERNELS = BaselineOp("other kernels", 0, 0, 0)
_BETWEEN_OPS = -1  # in place of an op's position
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_OF_SLICES, _OF_ELEMENTS = ("embedding", "index_select"), ("gather", "index", "nll_loss_forward")
_ONLY_WRITTEN = {"copy_", "fill_", "zero_"}  # these do not read their first argument


class AtenLog(TorchDispatchMode):  # type: ignore[misc]
    """Watches PyTorch code. A process has one, as CUPTI takes one subscriber."""

    def __init__(self) -> None:
        super().__init__()
        self._ops: dict[int, BaselineOp] = {}
        self._position: int | None = None  # of the op that is running
        self._cupti: Cupti | None = None

    def watch(self, work: Callable[[], Any]) -> tuple[list[BaselineOp], float | None]:
        """Return the ops that launched something, and the measured µs of all launches."""
        self._ops = {}
        activities = self.activities(work)
        ops = self._ops | {_BETWEEN_OPS: OTHER_KERNELS}
        return list(with_launches(ops, activities).values()), total_us(activities)

    def activities(self, work: Callable[[], Any]) -> list[Activity]:
        """Return all launches, each with the position of its op."""
        self._cupti = self._cupti or Cupti(
            lambda: self.position_between_ops() if self._position is None else self._position
        )
        hide_from_dynamo(Cupti._on_call, Cupti._on_request, Cupti._on_complete)
        with self.logging():
            return self._cupti.watch(work)

    def logging(self) -> "AtenLog":
        """Return a context in which ops are noted. This needs no CUPTI."""
        hide_from_dynamo(inspect.unwrap(type(self).__torch_dispatch__))
        return self

    def next_position(self) -> int:
        return len(self._ops)

    def position_between_ops(self) -> int:
        return _BETWEEN_OPS

    def note(self, position: int, described: BaselineOp, op: Any, given: Any, results: Any) -> None:
        """Take an op that has run. `given` has its args and kwargs."""
        self._ops[position] = described

    @contextlib.contextmanager
    def at(self, position: int) -> Iterator[None]:
        """Give all that the block launches this position."""
        self._position = position
        try:
            yield
        finally:
            self._position = None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let compiled code run under this mode, which torch would otherwise run eagerly."""
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._position is not None or getattr(op, "is_view", False):
            return op(*args, **kwargs)
        with self.at(position := self.next_position()):
            results = op(*args, **kwargs)
        name = name_of(op)
        given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
        described = BaselineOp(name, _bytes(name, given, results), 0, 0, shape=_shape(name, given))
        self.note(position, described, op, (args, kwargs), results)
        return results


def with_launches(
    ops: Mapping[int, BaselineOp], activities: Sequence[Activity]
) -> dict[int, BaselineOp]:
    """Return the ops that launched something, with their launches. Each is under its position."""
    launches = defaultdict(list)
    for each in activities:
        launches[_BETWEEN_OPS if each.position is None else each.position].append(each)
    return {at: _counted(op, launches[at]) for at, op in ops.items() if launches[at]}


def _counted(op: BaselineOp, launches: Sequence[Activity]) -> BaselineOp:
    calls = sum(origin(each.name) == "library" for each in launches)
    threads = tuple(count_threads(each.grid, each.block) for each in launches)
    kernels, us = len(launches) - calls, total_us(launches)
    return replace(op, kernels=kernels, library_calls=calls, threads=threads, us=us)


def _tensors(values: Any) -> list[Any]:
    return [each for each in tree_flatten(values)[0] if isinstance(each, torch.Tensor)]


def _bytes(name: str, given: dict[str, Any], results: Any) -> int:
    read, written = _tensors([v for key, v in given.items() if key != "out"]), _tensors(results)
    looked_up = 0
    if name in _ONLY_WRITTEN or name.endswith("_like"):
        read = read[1:]
    elif name in (*_OF_SLICES, *_OF_ELEMENTS):
        axis = given.get("dim", 0) if name in _OF_SLICES else None
        looked_up = looked_up_bytes(read.pop(0), written[0], axis)
    return looked_up + sum(tensor_bytes(each) for each in (*read, *written) if each.is_cuda)


def _shape(name: str, given: dict[str, Any]) -> Product | Attention | None:
    if name in _PRODUCTS:
        first, second = _tensors([v for key, v in given.items() if key != "out"])[-2:]
        *batch, m, k = first.shape
        return Product(dtype_name(first.dtype), prod(batch), m, second.shape[-1], k)
    if name.startswith("_scaled_dot_product"):
        return Attention.of(
            dtype_name(given["query"].dtype),
            given["query"].shape,
            given["key"].shape,
            is_causal=bool(given.get("is_causal")),
            is_backward=name.endswith("backward"),
        )
    return None


def looked_up_bytes(table: torch.Tensor, result: torch.Tensor, axis: int | None) -> int:
    """Return what a lookup reads of its table: slices along `axis`, or else single elements."""
    piece = result.element_size() * (1 if axis is None else prod(table.shape[axis:][1:]))
    return scattered_bytes(tensor_bytes(result), piece, tensor_bytes(table))


def tensor_bytes(value: Any) -> int:
    """Return the bytes of the sectors that hold a tensor's elements."""
    if not isinstance(value, torch.Tensor):
        return 0
    axes = sorted(each for each in zip(value.stride(), value.shape, strict=True) if each[0])
    adjacent = 1
    for stride, size in axes:
        adjacent *= size if stride == adjacent else 1
    whole = span(tuple(value.shape), value.stride())
    elements = min(value.numel(), prod(size for _, size in axes), whole)
    return scattered_bytes(*(each * value.element_size() for each in (elements, adjacent, whole)))
