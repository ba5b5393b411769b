"""The share of a kernel's bytes that is in L2, because an earlier kernel has just written them."""

from collections.abc import Sequence
from math import prod

from fusionlab.analysis.times.architectures import Speeds
from fusionlab.ir import dtypes
from fusionlab.ir.program import Program, Value
from fusionlab.results.answers import BaselineOp
from fusionlab.results.result import Segment

_ONE_OPERAND = 1 / 3  # of an add's bytes


def share_of_segment(segment: Segment, speeds: Speeds) -> float:
    """Count what other segments wrote. A view is left out, as it may be of the fusion's input."""
    written = (t.bytes for t in segment.inputs if t.role != "input" and t.base == t.name)
    return _share(sum(written), segment.bytes, speeds) if segment.needs else 0


def shares_of_ops(
    ops: Sequence[BaselineOp], program: Program | None, speeds: Speeds
) -> list[float]:
    """Return the share for each op that torch runs.

    Only a program tells which tensors an op reads. Any other op of ATen's is in a model, and is
    taken to get one operand from the op before it. Triton's kernels start cold, as regions do.
    """
    known = _written_operands(program, {op.index for op in ops}) if program else {}

    def written(op: BaselineOp) -> float:
        if op.index is not None:
            return known.get(op.index, 0)
        return 0 if op.scheduler else op.bytes * _ONE_OPERAND

    return [_share(written(op), op.bytes, speeds) for op in ops]


def _written_operands(program: Program, launching: set[int | None]) -> dict[int, float]:
    """Return, by each op's index, the bytes of its operands that a kernel wrote."""
    of_value: dict[int, float] = {}
    of_op = {}
    for index, op in enumerate(program.ops):
        of_op[index] = read = sum(of_value.get(each, 0) for each in op.operands)
        for value in op.defines:  # an op that launches nothing gives a view of its operand
            size = _bytes(program.values[value])
            of_value[value] = size if index in launching else min(size, read)
    return of_op


def _bytes(value: Value) -> float:
    return prod(value.shape) * dtypes.bits(value.dtype) / 8 if value.shape else 0


def _share(written: float, size: float, speeds: Speeds) -> float:
    """Count what fits in L2 beside the other traffic of its writer, and beside the reader's.

    The writer is taken to have read as much as it wrote.
    """
    others = max(written, size - written)
    kept = min(written, size, max(speeds.hardware.l2_bytes - others, 0))
    return kept / size if size else 0
