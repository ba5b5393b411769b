"""Sizes as plain numbers, so that ops can be moved away from the tensors that they measured."""

from dataclasses import replace

from fusionlab.model.program import Arg, DType, Op, Program, Ref


def with_constant_sizes(program: Program) -> Program:
    """Each `size` becomes its number, which stands directly in lists. Ops keep their places."""
    numbers: dict[int, int] = {}
    ops = []
    for op in program.ops:
        shape = program.values[op.operands[0]].shape if op.name == "size" else None
        if shape is not None:
            constant = (shape[op.arg(1, "dim")],)
            ops.append(
                Op("define_scalar", constant, {"dtype": DType("int64")}, op.results, line=op.line)
            )
        else:
            kwargs = {name: _inlined(arg, numbers) for name, arg in op.kwargs.items()}
            ops.append(
                replace(op, args=tuple(_inlined(a, numbers) for a in op.args), kwargs=kwargs)
            )
        if ops[-1].name == "define_scalar" and type(ops[-1].args[0]) is int:
            numbers[op.defines[0]] = ops[-1].args[0]
    return replace(program, ops=tuple(ops))


def _inlined(arg: Arg, numbers: dict[int, int]) -> Arg:
    if not isinstance(arg, tuple):
        return arg
    return tuple(numbers.get(item.id, item) if isinstance(item, Ref) else item for item in arg)
