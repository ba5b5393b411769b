"""Stack: equal chains of ops become one chain over their concatenated inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fusionlab.model.ops import NOT_POINTWISE, REDUCTIONS
from fusionlab.model.program import Arg, Op, Program, Ref
from fusionlab.transforms.editing import Builder, substitute
from fusionlab.transforms.rewrites.candidate import Candidate
from fusionlab.transforms.rewrites.members import Member
from fusionlab.transforms.sizes import with_constant_sizes


class _CannotStack(Exception):
    pass


def stack(program: Program, members: Sequence[Member]) -> Iterator[Candidate]:
    """Yield one candidate, if all members do the same and leave their first dimension alone."""
    program = with_constant_sizes(program)
    if not members[0].inputs or len({_structure(program, member) for member in members}) != 1:
        return
    try:
        stacked = _stacked(program, members)
    except _CannotStack:
        return
    yield Candidate("stack: `cat` the inputs, run one chain, slice its results", stacked)


def _structure(program: Program, member: Member) -> str:
    """Return a key that is equal for members that apply the same ops to the same types."""
    # Negative, to differ from the numbers of the values that members share.
    local = {value: -1 - i for i, value in enumerate([*member.inputs, *member.made])}
    producers = program.producers()

    def normalize(arg: Arg) -> Arg:
        if not isinstance(arg, Ref):
            return arg
        if arg.id in local:
            return Ref(local[arg.id])
        return producers[arg.id].arguments if producers[arg.id].is_constant else arg

    ops = [replace(program.ops[i].map_args(normalize), results=(), line=None) for i in member.ops]
    return repr((ops, [program.values[v] for v in local], [local[v] for v in member.outputs]))


def _stacked(program: Program, members: Sequence[Member]) -> Program:
    builder, first = Builder(program), members[0]
    stacked = {}  # each of the first member's values: its stacked counterpart
    for values in zip(*(member.inputs for member in members), strict=True):
        _stackable_shape(program, values[0])
        stacked[values[0]] = builder.add("cat", tuple(map(Ref, values)), 0).id
    for index in first.ops:
        op = substitute(_on_stacked(program, program.ops[index], len(members)), stacked)
        stacked[op.defines[0]] = builder.add(op.name, *op.args, **op.kwargs).id
    for position, member in enumerate(members):
        for value, counterpart in zip(member.outputs, first.outputs, strict=True):
            rows, *rest = _stackable_shape(program, value)
            start, end = (position * rows, *[0] * len(rest)), ((position + 1) * rows, *rest)
            part = builder.add("slice", Ref(stacked[counterpart]), start, end)
            builder.replacements[value] = part.id
    for op in program.ops:
        builder.keep(op)
    return builder.build()


def _on_stacked(program: Program, op: Op, count: int) -> Op:
    """Return the op for operands that are `count` times as long in their first dimension."""
    tensors = [value for value in op.operands if program.values[value].is_tensor]
    if len(op.defines) != 1 or not tensors:
        raise _CannotStack
    ranks = [len(_stackable_shape(program, value)) for value in tensors]
    rows, *rest = _stackable_shape(program, op.defines[0])
    if op.name == "reshape":
        return op.with_arguments(new_shape=(rows * count, *rest))
    if op.name == "broadcast_in_dim" and op.arguments["broadcast_dims"][0] == 0:
        return op.with_arguments(shape=(rows * count, *rest))
    is_pointwise = op.name not in NOT_POINTWISE and set(ranks) == {1 + len(rest)}
    if is_pointwise or _keeps_first_dimension(op, ranks[0]):
        return op
    raise _CannotStack


def _keeps_first_dimension(op: Op, rank: int) -> bool:
    if op.name == "permute":
        return bool(op.arguments["dims"][0] % rank == 0)
    if op.name == "broadcast":
        return not op.arguments["is_broadcast_dim"][0]
    if op.name == "squeeze" or op.name in REDUCTIONS:
        dims = op.arguments.get("dims")
        dims = dims if isinstance(dims, tuple) else (dims,)
        return all(type(dim) is int and dim % rank != 0 for dim in dims)
    return False


def _stackable_shape(program: Program, value: int) -> tuple[int, ...]:
    shape = program.values[value].shape
    if not shape or shape[0] == 1:  # a first dimension of 1 may be broadcast
        raise _CannotStack
    return shape
