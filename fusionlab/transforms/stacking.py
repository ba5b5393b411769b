"""Equal chains of ops as one chain over their stacked inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fusionlab.model import ops as kinds
from fusionlab.model.program import Arg, Op, Program, Ref
from fusionlab.transforms.editing import Builder, substituted
from fusionlab.transforms.members import Member
from fusionlab.transforms.sizes import with_constant_sizes


class _Cannot(Exception):
    pass


def stackings(program: Program, members: Sequence[Member]) -> Iterator[tuple[Program, str]]:
    program = with_constant_sizes(program)
    if not members[0].inputs or len({_form(program, member) for member in members}) != 1:
        return
    try:
        yield (
            _stacked(program, members),
            "stack: `cat` the inputs, run one chain, slice its results",
        )
    except _Cannot:
        return


def _form(program: Program, member: Member) -> str:
    """Equal for members that do the same to tensors of the same types."""
    places = {value: ~i for i, value in enumerate([*member.inputs, *member.made])}
    made_by = program.producers()

    def neutral(arg: Arg) -> Arg:
        if not isinstance(arg, Ref) or arg.id in places:
            return Ref(places[arg.id]) if isinstance(arg, Ref) else arg
        source = made_by[arg.id]
        is_constant = source.name == "define_scalar" and not source.is_input
        return (source.args, source.kwargs) if is_constant else arg

    ops = [replace(program.ops[i].map_args(neutral), results=(), line=None) for i in member.ops]
    return repr((ops, [program.values[v] for v in places], [places[v] for v in member.outputs]))


def _stacked(program: Program, members: Sequence[Member]) -> Program:
    """Stack along the first axis, which every op of the chain must leave first and whole."""
    builder, first, times = Builder(program), members[0], len(members)

    def shape(value: int) -> tuple[int, ...]:
        if not (known := program.values[value].shape) or known[0] == 1:
            raise _Cannot
        return known

    stacked = {}
    for values in zip(*(member.inputs for member in members), strict=True):
        shape(values[0])
        stacked[values[0]] = builder.add("cat", tuple(map(Ref, values)), 0).id
    for op in (program.ops[index] for index in first.ops):
        tensors = [value for value in op.operands if program.values[value].is_tensor]
        if len(op.defines) != 1 or not tensors:
            raise _Cannot
        taller = _taller(op, [shape(value) for value in tensors], shape(op.defines[0]), times)
        taller = substituted(taller, stacked)
        stacked[op.defines[0]] = builder.add(op.name, *taller.args, **taller.kwargs).id
    for place, member in enumerate(members):
        for value, ours in zip(member.outputs, first.outputs, strict=True):
            rows, *rest = shape(value)
            bounds = (place * rows, *[0] * len(rest)), ((place + 1) * rows, *rest)
            builder.stand_ins[value] = builder.add("slice", Ref(stacked[ours]), *bounds).id
    for op in program.ops:
        builder.keep(op)
    return builder.build()


def _taller(op: Op, operands: list[tuple[int, ...]], result: tuple[int, ...], times: int) -> Op:
    """The op for operands that are `times` as long in their first axis."""
    source, tall = op.arg(0, "arg"), (result[0] * times, *result[1:])
    if op.name == "reshape":
        return replace(op, args=(source, tall), kwargs={})
    rank = len(operands[0])
    if op.name == "broadcast_in_dim" and op.arg(2, "broadcast_dims")[0] == 0:
        return replace(op, args=(source, tall, op.arg(2, "broadcast_dims")), kwargs={})
    dims = op.arg(1, "dims", "dim", "is_broadcast_dim") if op.name in kinds.NOT_POINTWISE else None
    dims = dims if isinstance(dims, tuple) else (dims,)
    spares_first = all(type(dim) is int and dim % rank for dim in dims)
    if (
        (op.name == "permute" and dims[0] % rank == 0)
        or (op.name == "broadcast" and not dims[0])
        or (op.name in {"squeeze", *kinds.REDUCTIONS} and spares_first)
    ):
        return op
    if op.name not in kinds.NOT_POINTWISE and all(len(each) == len(result) for each in operands):
        return op
    raise _Cannot
