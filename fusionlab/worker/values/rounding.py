"""Disturbing the torch reference as another order or width of rounding might.

How far an output then moves is how far a right kernel's may lie from it. docs/values.md has the
reasoning. The figures are in units of the last place, and are meant to err on the large side.
"""

from collections.abc import Callable
from math import sqrt
from random import Random
from typing import Any

import torch
from torch.utils._pytree import tree_map

from fusionlab.ir import ops
from fusionlab.ir.program import Op, Program
from fusionlab.transforms.sizes import removed_dims
from fusionlab.worker.gpu.tensors import chunks
from fusionlab.worker.values import scans

_OP_UNITS = 32  # for any inexact op: CUDA's worst functions are off by about 10
_SERIAL_UNITS = 4  # times the root of the terms that are taken one after another
_MIN_THREADS, _MIN_SERIAL = 16_384, 64  # a sum is spread over threads, so each has few terms
_CANCELLING_UNITS = 256  # of the terms' norm, which a sum may be far below
_PARTIAL_SUM_UNITS = 2  # of the sum of the terms' magnitudes, which a partial sum may reach
_RANDOM_SUM_UNITS = 16  # of the terms' norm, for a plain sum whose signs are mixed
_COARSE_OPTIONS = {"fast_math": 2.0**-11, "io_to_lower_precision": 2.0**-8}
_LARGEST_DIVISOR = 2.0**126  # `fast_math` takes the reciprocal of a larger one for 0
_NOISE_LENGTH = 1 << 19

_EXACT = {
    *(*ops.VIEWS, *ops.LOOKUPS, "cast", "cat", "pad", "triu", "scatter", "full", "where", "abs"),
    *("neg", "sign", "relu", "clamp", "threshold", "max", "min", "maximum", "minimum", "cummax"),
    *("cummin", "ceil", "floor", "round", "trunc", "real", "imag", "complex", "nextafter"),
    *("topk", "argsort"),
}
_SUMS = {"sum", "cumsum", "matmul", "linear"}
_COMPOUND = {"addcmul": 1, "lerp": 2}  # so many of their first operands may cancel
_MOMENTS = {"var", "var_mean", "welford"}

Apply = Callable[[list[Any]], list[Any]]  # the op, on other tensors in place of its own


class Rounding:
    """One disturbed run. Runs 2n and 2n + 1 are disturbed in opposite directions."""

    def __init__(self, program: Program, run: int) -> None:
        self._random, generator = Random(run // 2), torch.Generator().manual_seed(run // 2)
        uniform = torch.rand(_NOISE_LENGTH, generator=generator, device="cpu") * 2 - 1
        self._noise = (uniform + uniform.sign() / 2) * (-1) ** run  # from 0.5 to 1.5 in size
        self._least = max([0, *(_COARSE_OPTIONS.get(option, 0) for option in program.enable)])
        self._is_even = run % 2 == 0
        self._flushes = "fast_math" in program.enable and self._is_even

    def flushed(self, op: Op, arguments: Any) -> Any:
        """Return an op's arguments without subnormal floats, as `fast_math` takes them."""
        return (
            tree_map(_flushed, arguments)
            if self._flushes and op.name not in ops.VIEWS
            else arguments
        )

    def disturb(
        self, op: Op, tensors: list[Any], results: list[Any], types: list[Any], apply: Apply
    ) -> None:
        """Change an op's results in place, before they are rounded to their `types`."""
        if op.name == "cast" and tensors and types[0] in (torch.int32, torch.int64):
            # C does not define NaN as an integer, and a GPU gives one of these.
            undefined = 0 if self._is_even else torch.iinfo(types[0]).min
            results[0] = results[0].masked_fill(tensors[0].isnan(), undefined)
        if op.name in _EXACT:
            return
        if op.name in scans.COMBINE and types[0] in scans.NARROW and _is_inexact(results[0]):
            results[0], spread = scans.in_16_bits(op, tensors[0].to(types[0]), results[0])
            self._add_noise(results[0], 0, spread)
            return
        if self._flushes and op.name in ("div", "truediv") and len(tensors) == 2:
            results[0] = results[0].where(~(tensors[1].abs() > _LARGEST_DIVISOR), tensors[0] * 0)
        sizes = apply([each.abs() for each in tensors]) if op.name in _SUMS else None
        own = {each.untyped_storage().data_ptr() for each in tensors}
        for index, result in enumerate(results):
            if not _is_inexact(result) or result.untyped_storage().data_ptr() in own:
                continue
            unit = torch.finfo(result.dtype).eps / 2
            terms = _terms(op, tensors, result)
            serial = terms
            if op.name in ("sum", *_MOMENTS):
                serial = min(terms, _MIN_SERIAL + tensors[0].numel() // _MIN_THREADS)
            relative = max(unit * (_OP_UNITS + _SERIAL_UNITS * sqrt(serial - 1)), self._least)
            # A GPU's 16-bit products round partial results, and its attention the weights, too.
            narrow = torch.finfo(types[index]).eps / 2 if op.name in ops.PRODUCTS else 0
            absolute = None
            if sizes and op.name == "sum" and terms > 1:
                # Terms of one sign drift, and those of mixed signs only wander.
                partial_sums = _partial_sums(op, tensors[0]).view(result.shape)
                drift = (partial_sums / sizes[index].real).nan_to_num(0, 0, 0)
                absolute = drift * (
                    partial_sums * unit * _PARTIAL_SUM_UNITS + result.abs() * relative
                )
                wandering = unit * (_RANDOM_SUM_UNITS + sqrt(serial)) / sqrt(terms)
                absolute, relative = (
                    absolute + sizes[index].real * wandering,
                    max(unit, self._least),
                )
            elif sizes:
                cancelling = (unit * _CANCELLING_UNITS + narrow) / sqrt(terms)
                absolute = sizes[index].real.mul_(unit * _PARTIAL_SUM_UNITS + cancelling)
            elif op.name in _MOMENTS:
                absolute = _of_moment(op, index, tensors[0], result, terms) * relative
            elif op.name in _COMPOUND:
                cancelled = (each.abs() * relative for each in tensors[: _COMPOUND[op.name]])
                absolute = sum(cancelled, torch.zeros_like(result.real))
            elif narrow:
                absolute = result.abs().mean(-1, keepdim=True).expand_as(result) * 2 * narrow
            self._add_noise(result, relative + narrow, absolute)
            if op.name in ops.REDUCTIONS and not result.isfinite().all():
                _in_another_order(op, index, tensors, result, apply)

    def _add_noise(self, result: Any, relative: float, absolute: Any) -> None:
        for index in chunks(result.shape):
            part = result[index]
            size = part.abs() * relative + (0 if absolute is None else absolute[index])
            start = self._random.randrange(_NOISE_LENGTH - part.numel())
            noise = self._noise[start : start + part.numel()].view(part.shape).to(part.device)
            part += size.nan_to_num(0, 0, 0) * noise * (1 + 1j if part.is_complex() else 1)


def _flushed(value: Any) -> Any:
    if not (isinstance(value, torch.Tensor) and value.dtype in (torch.float, torch.bfloat16)):
        return value
    return value.where(~(value.abs() < torch.finfo(torch.float).tiny), value * 0)


def _partial_sums(op: Op, operand: Any) -> Any:
    """Return the total size of a sum's partial sums, of adjacent or of strided terms."""
    dims = sorted(removed_dims(op, operand.dim()))
    terms = operand.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))
    width = 1 << terms.shape[-1].bit_length() // 2
    whole = terms.shape[-1] // width * width
    table, rest = terms[..., :whole].unflatten(-1, (-1, width)), terms[..., whole:].abs().sum(-1)
    return torch.maximum(table.sum(-1).abs().sum(-1), table.sum(-2).abs().sum(-1)) + rest


def _in_another_order(op: Op, index: int, tensors: list[Any], result: Any, apply: Apply) -> None:
    """Change the infinities and NaNs of a reduction to what another order may give."""
    if op.name in _MOMENTS:  # Welford's method subtracts an infinity from itself
        result.masked_fill_(result.isinf(), torch.nan)
    else:  # from finite terms, it may be only a partial result that overflowed
        has_finite_terms = apply([tensors[0] * 0])[index].isfinite()
        result.masked_fill_(has_finite_terms & ~result.isfinite(), 0)


def _is_inexact(result: Any) -> bool:
    is_tensor = isinstance(result, torch.Tensor)
    return is_tensor and result.numel() and (result.is_floating_point() or result.is_complex())


def _terms(op: Op, tensors: list[Any], result: Any) -> int:
    """Return how many terms or factors go into one element of a result, at most."""
    if op.name in ("matmul", "linear"):
        return max(int(tensors[0].shape[-1]), 1)
    if op.name in ops.SCANS:
        return int(result.shape[op.arguments["dim"]])
    return max(int(tensors[0].numel() // result.numel()), 1) if op.name in ops.REDUCTIONS else 1


def _of_moment(op: Op, index: int, operand: Any, result: Any, terms: int) -> Any:
    """Return the size that a mean's or a variance's error is in proportion to."""
    dims = list(op.arguments["dims"])
    magnitude = operand.abs().mean(dims).view(result.shape)
    if index == (0 if op.name == "welford" else 1):
        return magnitude
    return magnitude * (result.abs() * (terms if op.name == "welford" else 1)).sqrt()
