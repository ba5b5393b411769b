"""Tensors whose elements are all made alike, such as `randn(...) * 0.02`, kept as how to make them.

Any first part of one is cheap, however large the whole is.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch

_CHUNK_ELEMENTS = 1 << 18
_MAX_OPS = 32
# For each factory: the method that fills a tensor in that way, and its arguments or their names.
_FACTORIES: dict[str, tuple[Any, ...]] = {
    "randn": ("normal_",),
    "rand": ("uniform_",),
    "randint": ("random_", "low", "high"),
    "zeros": ("zero_",),
    "ones": ("fill_", 1),
    "full": ("fill_", "fill_value"),
}
_RANDOM_FILLS = {"normal_", "uniform_", "random_"}
_FILLS = {*_RANDOM_FILLS, "zero_", "fill_"}


@dataclass(frozen=True)
class Draw:
    """A whole storage, as a fill or as an elementwise op of ATen's on numbers and other draws."""

    function: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dtype: Any
    length: int
    seed: int = 0
    ops: int = 1

    @property
    def bounds(self) -> tuple[int, int] | None:
        """The least and the greatest value, if it is a plain `randint`."""
        is_known = self.function == "random_" and len(self.args) == 2 and self.args[1] is not None
        return (self.args[0], self.args[1] - 1) if is_known else None

    def fill(self, vector: Any) -> Any:
        """Give a vector on the CPU the first values, and return it."""

        def fill_chunk(start: int) -> None:
            with torch.inference_mode():
                part = vector[start : start + _CHUNK_ELEMENTS]
                part.copy_(self._chunk(start)[: len(part)])

        starts = range(0, len(vector), _CHUNK_ELEMENTS)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # a generator uses one core
            list((pool.map if len(starts) > 1 else map)(fill_chunk, starts))
        return vector

    def _chunk(self, start: int) -> Any:
        if self.function not in _FILLS:
            args = [each._chunk(start) if isinstance(each, Draw) else each for each in self.args]
            return attrgetter(self.function)(torch.ops.aten)(*args, **self.kwargs).to(self.dtype)
        is_narrow_normal = self.function == "normal_" and self.dtype.itemsize < 4
        dtype = torch.float if is_narrow_normal else self.dtype  # which is several times as fast
        chunk = torch.empty(min(self.length - start, _CHUNK_ELEMENTS), dtype=dtype, device="cpu")
        kwargs = dict(self.kwargs)
        if self.function in _RANDOM_FILLS:
            kwargs["generator"] = torch.Generator().manual_seed(hash((self.seed, start)) % 2**32)
        return getattr(chunk, self.function)(*self.args, **kwargs).to(self.dtype)


def is_whole(tensor: Any) -> bool:
    """Whether a tensor is all of its storage, in order."""
    size = tensor.numel() * tensor.element_size()
    is_plain = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
    return bool(is_plain and size == tensor.untyped_storage().nbytes())


def of_op(op: Any, args: Any, kwargs: dict[str, Any], result: Any, seed: int) -> Draw | None:
    """Return the draw that an op makes, if it makes one. Its tensors come as draws, if they are."""
    name, made = op.__name__.partition(".")[0], (result.dtype, result.numel(), seed)
    plain = {key: each for key, each in kwargs.items() if key != "generator"}
    if factory := _FACTORIES.get(name.removesuffix("_like")):
        given = {"low": 0} | dict(zip((a.name for a in op._schema.arguments), args, strict=False))
        function, *names = factory
        args, plain = [given.get(each, each) for each in names], {}
    elif name in _FILLS:
        function, args = name, args[1:]
    elif name == "_to_copy" and isinstance(args[0], Draw):
        if args[0].dtype.is_floating_point and not result.is_floating_point():
            return None  # a GPU saturates
        function, plain = "alias.default", {}
    elif torch.Tag.pointwise in op.tags and torch.Tag.nondeterministic_seeded not in op.tags:
        if any(isinstance(each, Draw) and each.dtype != result.dtype for each in args):
            return None  # the default dtype, as it is now, may have decided
        function = op.__name__
    else:
        return None
    operands = [each for each in args if isinstance(each, Draw)]
    others = [each for each in (*args, *plain.values()) if not isinstance(each, Draw)]
    count = 1 + sum(each.ops for each in operands)
    if not all(isinstance(each, int | float | complex | str | None) for each in others):
        return None
    if count > _MAX_OPS or any(each.length != result.numel() for each in operands):
        return None
    if operands and function in _FILLS:
        return None
    return Draw(function, tuple(args), plain, *made, count)
