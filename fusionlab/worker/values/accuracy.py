"""How far a fusion's outputs are from the same arithmetic in float64, and where it overflows."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from fusionlab.ir import dtypes, ops
from fusionlab.ir.program import Op, Program, TensorInput
from fusionlab.results.result import ALL_RIGHT_ERROR, Check, Overflow
from fusionlab.worker.gpu.tensors import chunks, make_inputs
from fusionlab.worker.values import reference

_ONLY_MOVE = {*ops.VIEWS, "define_tensor", "define_scalar", "size"}


class NonFinite:
    """Counts the infinities and NaNs that each op of a reference's run gives, by its index."""

    def __init__(self) -> None:
        self.all: Counter[int] = Counter()
        self.negative: Counter[int] = Counter()  # those that are -inf

    def clear(self) -> None:
        self.all.clear()
        self.negative.clear()

    def count(self, op: Op, operands: list[Any], results: list[Any]) -> None:
        if op.line is not None and op.name not in ops.VIEWS:
            for result in results:
                self.add(op.line, result)

    def add(self, index: int, tensor: Any) -> None:
        if not (_is_float(tensor) and tensor.element_size() > 1):  # casts to 8 bits saturate
            return
        stored = reference.stored(tensor)
        if stored.numel() and (
            stored.is_complex() or not all(map(math.isfinite, stored.aminmax()))
        ):
            repeats = tensor.numel() // stored.numel()
            self.all[index] += repeats * int((~stored.isfinite()).count_nonzero())
            self.negative[index] += repeats * int(stored.real.isneginf().count_nonzero())


def with_accuracy(
    check: Check, program: Program, got: list[Any], inputs: list[Any], where: str, seen: NonFinite
) -> Check:
    """Add each output's error and the first overflow. `seen` is of the reference that rounds."""
    exact_seen = NonFinite()
    exact_inputs = _before_retyping(program, inputs, where, seen, exact_seen)
    distances = [_Distance() if _is_float(each) else None for each in got]

    def on_part(position: int, index: tuple[Any, ...], exact: Any) -> None:
        if (distance := distances[position]) and exact is not None:
            distance.add(got[position][index].to(exact.device), exact)

    is_same = all(a is b for a, b in zip(inputs, exact_inputs, strict=True))
    if not (is_same and all(op.name in _ONLY_MOVE for op in program.ops)):
        on_op = exact_seen.count if seen.all.total() else None
        reference.run_in_float64(program, exact_inputs, where, on_part, on_op)
    errors = tuple(each.error if each else None for each in distances)
    error = max((each for each in errors if each is not None), default=None)
    is_harmless = (error or 0) <= ALL_RIGHT_ERROR
    overflow = None
    for index, count in sorted((seen.all - exact_seen.all).items()):
        is_mask = is_harmless and count <= seen.negative[index] - exact_seen.negative[index]
        if not is_mask:
            overflow = Overflow(index, count)
            break
    return replace(check, error=error, errors=errors, overflow=overflow)


def _before_retyping(
    program: Program, inputs: list[Any], where: str, seen: NonFinite, exact_seen: NonFinite
) -> list[Any]:
    """Return the inputs, with the user's own numbers where `--dtype` has made them infinite."""
    exact = list(inputs)
    indices = [index for index, op in enumerate(program.ops) if op.is_input]
    for position, (index, given) in enumerate(zip(indices, program.inputs, strict=True)):
        if isinstance(given, TensorInput) and given.saved and given.dtype in dtypes.FLOATING:
            seen.add(index, inputs[position])
            if index in seen.all:
                wide = replace(program, inputs=(replace(given, dtype="double", storage=None),))
                (own,) = make_inputs(wide, where)
                exact[position] = inputs[position].double().where(inputs[position].isfinite(), own)
                exact_seen.add(index, exact[position])
    return exact


class _Distance:
    """The norm of an output's error as a share of its own, where float64 is finite."""

    def __init__(self) -> None:
        self._off = self._size = 0.0
        self._has_lost_elements = False

    def add(self, found: Any, exact: Any) -> None:
        for index in chunks(exact.shape):
            wanted = exact[index].to(torch.complex128 if exact.is_complex() else torch.double)
            gaps = found[index].to(wanted.dtype, copy=True).sub_(wanted)
            if not math.isfinite(off := _norm(gaps)):
                is_finite = wanted.isfinite()
                self._has_lost_elements |= bool((is_finite & ~gaps.isfinite()).any())
                wanted, off = wanted.where(is_finite, 0), _norm(gaps.where(gaps.isfinite(), 0))
            self._off, self._size = (
                math.hypot(self._off, off),
                math.hypot(self._size, _norm(wanted)),
            )

    @property
    def error(self) -> float:
        """It is at least 1 if the output has inf or NaN where float64 has a number."""
        ratio = self._off / self._size if self._size else float(self._off > 0)
        ratio = min(ratio, 1e30) if math.isfinite(self._off) else 1e30
        return float(f"{max(ratio, self._has_lost_elements):.3g}")


def _norm(tensor: Any) -> float:
    flat = tensor.reshape(-1)
    return math.sqrt(abs(torch.vdot(flat, flat).item()))


def _is_float(value: Any) -> bool:
    return bool(torch.is_tensor(value) and (value.is_floating_point() or value.is_complex()))
