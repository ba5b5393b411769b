"""The rounding of a 16-bit `cumsum` or `cumprod` on a GPU, where every partial result has 16 bits.

The order is that of ATen's CUDA kernels, in ATen/native/cuda/ScanUtils.cuh.
"""

from math import prod
from typing import Any

import torch

from fusionlab.ir.program import Op

COMBINE = {"cumsum": torch.Tensor.add_, "cumprod": torch.Tensor.mul_}
NARROW = (torch.half, torch.bfloat16)


def in_16_bits(op: Op, operand: Any, exact: Any) -> tuple[Any, Any]:
    """Return the scan as ATen rounds it, and how far another order typically moves each element.

    CUB, which scans a single row and nvFuser's own kernels, has such another order.
    """
    dim = op.arguments["dim"] % operand.dim()
    length, width = operand.shape[dim], _chunk_width(operand.shape, dim)
    rounded = _scanned(operand.movedim(dim, 0), width, COMBINE[op.name]).movedim(0, dim)
    if op.name == "cumsum":
        # A chunk's total is rounded once for each level of its tree, and so is each element.
        levels, squares = width.bit_length(), exact.double().square()
        spread = (squares.cumsum(dim) * levels / width + squares.cummax(dim)[0] * levels).sqrt()
    else:
        factors = torch.arange(length).view(-1, *[1] * (operand.dim() - 1 - dim))
        spread = exact.abs() * factors.sqrt()
    return rounded.to(exact.dtype), spread.to(exact.dtype) * torch.finfo(operand.dtype).eps / 4


def _chunk_width(shape: tuple[int, ...], dim: int) -> int:
    """Return how many elements are scanned at once. Along an outer dimension that is one."""
    length, rows = shape[dim], prod(shape) // shape[dim]
    if rows > 1 and dim < len(shape) - 1:
        return 1
    log_threads = (9 + (length - 1).bit_length() - (rows - 1).bit_length()) // 2
    return 2 << min(max(log_threads, 4), 9)


def _scanned(operand: Any, width: int, combine: Any) -> Any:
    """Scan the first dimension: chunk after chunk, and within a chunk by Sklansky's tree."""
    length, rest = len(operand), operand.shape[1:]
    result = torch.cat([operand, operand.new_zeros(-length % width, *rest)]).contiguous()
    for start in range(0, length, width):
        if start:
            combine(result[start], result[start - 1])
        for level in range(width.bit_length() - 1):
            halves = result[start : start + width].view(-1, 2, 1 << level, *rest)
            combine(halves[:, 1], halves[:, 0, -1:])
    return result[:length]
