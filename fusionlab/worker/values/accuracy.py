"""How far a fusion's outputs are from the same arithmetic in float64, and where it overflows."""

import cmath
import math
from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from fusionlab.ir import ops
from fusionlab.ir.program import Op, Program, TensorInput
from fusionlab.results.result import ALL_RIGHT_ERROR, Check, Overflow
from fusionlab.worker.gpu.tensors import chunks, dtype_name, make_inputs, saved_dtype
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
        if not cmath.isfinite(stored.sum().item()):  # which is much quicker than counting
            repeats = tensor.numel() // stored.numel()
            self.all[index] += repeats * int((~stored.isfinite()).count_nonzero())
            self.negative[index] += repeats * int(stored.real.isneginf().count_nonzero())


def with_accuracy(
    check: Check,
    program: Program,
    got: list[Any],
    inputs: list[Any],
    where: str,
    seen: NonFinite,
    on_op: reference.OnOp,
) -> Check:
    """Add each output's error and the first overflow. `seen` is of the reference that rounds."""
    exact_seen, exact_inputs = NonFinite(), _before_retyping(program, inputs, where)
    is_retyped = False
    input_ops = (index for index, op in enumerate(program.ops) if op.is_input)
    for index, given, exact in zip(input_ops, inputs, exact_inputs, strict=True):
        if exact is not given:
            is_retyped = True
            seen.add(index, given)
            exact_seen.add(index, exact)
    has_non_finite = bool(seen.all.total())
    distances = [_Distance(has_non_finite) if _is_float(each) else None for each in got]

    computed = set(range(len(got))) if is_retyped else _computed_outputs(program)
    other_integers: set[int] = set()  # the integer and bool outputs that are not float64's

    def on_part(position: int, index: tuple[Any, ...], exact: Any) -> None:
        if position not in computed or exact is None or not torch.is_tensor(got[position]):
            return
        if distance := distances[position]:
            distance.add(got[position][index].to(exact.device), exact)
        elif has_non_finite and (got[position][index].to(exact.device) != exact).any():
            other_integers.add(position)

    def after_op(op: Op, operands: list[Any], results: list[Any]) -> None:
        on_op(op, operands, results)
        if has_non_finite:
            exact_seen.count(op, operands, results)

    if computed:
        reference.run_in_float64(program, exact_inputs, where, on_part, after_op)
    errors = tuple(each.error if each else None for each in distances)
    error = max((each for each in errors if each is not None), default=None)
    is_near = all(each.is_near_everywhere for each in distances if each)
    is_harmless = is_near and not other_integers and all(map(torch.is_tensor, got))
    overflow = None
    for index, count in sorted((seen.all - exact_seen.all).items()):
        is_mask = is_harmless and count <= seen.negative[index] - exact_seen.negative[index]
        if not is_mask:
            overflow = Overflow(index, count, is_harmless)
            break
    return replace(check, error=error, errors=errors, overflow=overflow)


def _computed_outputs(program: Program) -> set[int]:
    """Return the positions of the outputs that can have an error: all but moved inputs."""
    computed: set[int] = set()
    for op in program.ops:
        if op.name not in _ONLY_MOVE or not computed.isdisjoint(op.operands):
            computed.update(op.defines)
    return {position for position, each in enumerate(program.outputs) if each.value in computed}


def _before_retyping(program: Program, inputs: list[Any], where: str) -> list[Any]:
    """Return the inputs, with the user's own numbers for those that `--dtype` has cast."""
    own = [
        replace(given, dtype=dtype_name(saved_dtype(given)))
        if isinstance(given, TensorInput) and given.saved
        else given
        for given in program.inputs
    ]
    if tuple(own) == program.inputs:
        return inputs
    made = make_inputs(replace(program, inputs=tuple(own)), where)
    pairs = zip(inputs, made, own, program.inputs, strict=True)
    return [given if before == after else new for given, new, before, after in pairs]


class _Distance:
    """The norm of an output's error as a share of its own, where float64 is finite."""

    def __init__(self, watches_elements: bool) -> None:
        self._watches_elements = watches_elements
        self._off = self._size = self._worst = 0.0
        self._elements = 0
        self._has_lost_elements = False

    def add(self, found: Any, exact: Any) -> None:
        for index in chunks(exact.shape):
            wanted = exact[index].to(torch.complex128 if exact.is_complex() else torch.double)
            gaps = found[index].to(wanted.dtype, copy=True).sub_(wanted)
            if not math.isfinite(off := _norm(gaps)):
                is_finite = wanted.isfinite()
                self._has_lost_elements |= bool((is_finite & ~gaps.isfinite()).any())
                wanted, off = wanted.where(is_finite, 0), _norm(gaps.where(gaps.isfinite(), 0))
            self._off = math.hypot(self._off, off)
            self._size = math.hypot(self._size, _norm(wanted))
            self._elements += wanted.numel()
            if self._watches_elements and wanted.numel():
                excess = gaps.abs().nan_to_num_(0, 0, 0) - ALL_RIGHT_ERROR * wanted.abs()
                self._worst = max(self._worst, float(excess.max()))

    @property
    def is_near_everywhere(self) -> bool:
        """Whether no element is off by more than a small share of itself and of a typical one."""
        typical = self._size / math.sqrt(self._elements or 1)
        return not self._has_lost_elements and self._worst <= ALL_RIGHT_ERROR * typical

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
