"""Following dimensions through ops, and replacing symbolic sizes by numbers.

With numbers for sizes, ops can move away from the tensors that they measure.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from operator import mul

from fusionlab.ir import ops
from fusionlab.ir.program import Arg, DType, Op, Program, Ref, memory_order
from fusionlab.transforms.editing import ops_needed_for

Shape = tuple[int, ...]
Dim = tuple[int, int]  # a value, and one of its dimensions

SHAPE_PARAMETERS = {"reshape": "new_shape", "expand": "shape", "broadcast_in_dim": "shape"}


def with_static_sizes(program: Program, values: Iterable[int]) -> Program | None:
    """Fix the sizes of these values, so that nvFuser refuses inputs that would give others.

    Every op keeps its index. It returns None if a scalar input decides one of the sizes.
    """
    needed = ops_needed_for(program.ops, values)
    if _takes_size_from_scalar_input(program, needed):
        return None
    fixed = {value for op in needed for value in op.defines}
    declared = [
        _declared_static(op, program.values[op.defines[0]].shape)
        if op.name == "define_tensor" and op.defines[0] in fixed
        else op
        for op in program.ops
    ]
    return with_constant_sizes(replace(program, ops=tuple(declared)), of=fixed)


def _takes_size_from_scalar_input(program: Program, needed: Iterable[Op]) -> bool:
    given: set[int] = set()  # the scalars that depend on one
    for op in needed:
        sizes = [arg for arg in op.arguments.values() if isinstance(arg, tuple)]
        sizes.append((op.arguments.get("length"), op.arguments.get("k")))
        if any(isinstance(size, Ref) and size.id in given for each in sizes for size in each):
            return True
        if op.is_input or not given.isdisjoint(op.operands):
            given.update(value for value in op.defines if not program.values[value].is_tensor)
    return False


def _declared_static(op: Op, shape: tuple[int, ...] | None) -> Op:
    if shape is None:
        return op
    dims = memory_order(len(shape), op.arguments.get("stride_order", ()))
    declared = zip(dims, op.arguments["contiguity"], strict=True)
    contiguity = tuple(None if shape[dim] == 1 else flag for dim, flag in declared)
    return op.with_arguments(shape=shape, contiguity=contiguity)


def with_constant_sizes(program: Program, of: Collection[int] | None = None) -> Program:
    """Turn each `size` op into a constant, and inline integer constants in lists.

    With `of`, only those that measure these values. Every op keeps its index.
    """
    integers: dict[int, int] = {}
    new_ops = []
    for op in program.ops:
        is_fixed = op.name == "size" and (of is None or op.operands[0] in of)
        shape = program.values[op.operands[0]].shape if is_fixed else None
        if shape is None:
            new = op.with_arguments(**{n: _inline(a, integers) for n, a in op.arguments.items()})
        else:
            size = shape[op.arguments["dim"]]
            new = Op("define_scalar", (size,), {"dtype": DType("int64")}, op.results, line=op.line)
        if new.is_constant and type(new.arguments["value"]) is int:
            integers[new.defines[0]] = new.arguments["value"]
        new_ops.append(new)
    return replace(program, ops=tuple(new_ops))


def _inline(arg: Arg, integers: dict[int, int]) -> Arg:
    if not isinstance(arg, tuple):
        return arg
    return tuple(integers.get(item.id, item) if isinstance(item, Ref) else item for item in arg)


def shape_of(program: Program, value: int) -> Shape:
    return program.values[value].shape or ()


def linked_dims(links: Iterable[tuple[Dim, Dim]]) -> Iterator[set[Dim]]:
    """Yield each group of dimensions that the links connect, in the order of their first links."""
    linked: dict[Dim, set[Dim]] = defaultdict(set)
    for first, second in links:
        linked[first].add(second)
        linked[second].add(first)
    while linked:
        found, pending = set(), [next(iter(linked))]
        while pending:
            found.add(dim := pending.pop())
            pending += linked.pop(dim, ())
        yield found


def dimension_pairs(op: Op, before: Shape, after: Shape) -> list[tuple[int, int]]:
    """Return each dimension of an operand with the one that it becomes in a result."""
    if op.name not in ops.NOT_POINTWISE or op.name in ("expand", "segment_set", "stride_order"):
        shared = range(1, min(len(before), len(after)) + 1)
        return [(len(before) - back, len(after) - back) for back in shared]
    if op.name == "permute":
        return [(old % len(before), new) for new, old in enumerate(op.arguments["dims"])]
    if op.name == "broadcast_in_dim":
        return [(old, new % len(after)) for old, new in enumerate(op.arguments["broadcast_dims"])]
    if op.name == "broadcast":
        flags = op.arguments["is_broadcast_dim"]
        return list(enumerate(dim for dim, is_new in enumerate(flags) if not is_new))
    if op.name == "reshape":
        outer, new_outer = (list(accumulate(each, mul)) for each in (before, after))
        return [(old, new_outer.index(n)) for old, n in enumerate(outer) if n in new_outer]
    if op.name in ops.REDUCTIONS or op.name == "squeeze":
        kept = [dim for dim in range(len(before)) if dim not in removed_dims(op, len(before))]
        return list(
            zip(kept, kept if len(after) == len(before) else range(len(after)), strict=False)
        )
    return []


def removed_dims(op: Op, rank: int) -> set[int]:
    """Return the dimensions that a reduction or a `squeeze` takes away."""
    dims = op.arguments.get("dims", range(rank))
    return {dim % rank for dim in ([dims] if isinstance(dims, int) else dims)}
