"""Replacing symbolic sizes by numbers, so that ops can move away from the tensors they measure."""

from dataclasses import replace

from fusionlab.model.program import Arg, DType, Op, Program, Ref


def is_symbolic(program: Program) -> bool:
    """Whether any input is declared with a symbolic size."""
    return any(-1 in op.arguments.get("shape", ()) for op in program.input_ops)


def with_constant_sizes(program: Program) -> Program:
    """Turn each `size` op into a constant, and inline integer constants in lists.

    Every op keeps its index.
    """
    integers: dict[int, int] = {}
    ops = []
    for op in program.ops:
        shape = program.values[op.operands[0]].shape if op.name == "size" else None
        if shape is None:
            new = op.with_arguments(**{n: _inline(a, integers) for n, a in op.arguments.items()})
        else:
            size = shape[op.arguments["dim"]]
            new = Op("define_scalar", (size,), {"dtype": DType("int64")}, op.results, line=op.line)
        if new.is_constant and type(new.arguments["value"]) is int:
            integers[new.defines[0]] = new.arguments["value"]
        ops.append(new)
    return replace(program, ops=tuple(ops))


def _inline(arg: Arg, integers: dict[int, int]) -> Arg:
    if not isinstance(arg, tuple):
        return arg
    return tuple(integers.get(item.id, item) if isinstance(item, Ref) else item for item in arg)
