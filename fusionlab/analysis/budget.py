"""The budget for checking values. It is counted in work, so every machine checks the same.

A unit of work is one element of one tensor that is read or made. It takes a few nanoseconds.
"""

from math import prod

from fusionlab.ir import ops
from fusionlab.ir.program import Op, Program, TensorInput

AT_FULL_SIZE = 1 << 26  # for each kernel: up to this, compiling a smaller one takes longer
WANTED = 1 << 24  # what a larger one is made smaller to, if nvFuser's kernels stay the same
MOST = 1 << 30  # for a check that cannot be made smaller
FOR_INPUTS = 1 << 28  # for computing the inputs of one variant
FOR_BOUNDS = 1 << 22  # for computing an integer input, only to learn its range
LONG_CHAIN = 1 << 36  # for steps that wait for a read, when no more of them can wait

PRODUCTS_PER_UNIT = 32  # a matrix product does so many multiplications in the time of one unit
_PER_KERNEL = 1 << 22


def of_kernel(tensor_bytes: int) -> int:
    return _PER_KERNEL + 2 * tensor_bytes


def of_check(program: Program) -> int:
    """Return the work of executing a program and of its references."""
    inputs = sum(each.span for each in program.inputs if isinstance(each, TensorInput))
    outputs = sum(_elements(program, output.value) for output in program.outputs)
    return inputs + 2 * outputs + sum(_of_op(program, op) for op in program.ops if not op.is_input)


def _elements(program: Program, value: int) -> int:
    return prod(program.values[value].shape or ())


def _of_op(program: Program, op: Op) -> int:
    if op.name in ops.VIEWS or op.name == "size":
        return 0
    made = sum(_elements(program, value) for value in op.defines)
    if op.name in ops.REDUCTIONS:
        return _elements(program, op.operands[0])
    if op.name in ops.PRODUCTS:
        first, second = (program.values[value].shape or (1,) for value in op.operands[:2])
        terms = 4 * second[-2] if op.name.startswith("sdpfa") else first[-1]
        return made + made * terms // PRODUCTS_PER_UNIT
    return made
