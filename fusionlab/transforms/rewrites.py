"""Ways to write a horizontal miss so that nvFuser may make one kernel of it.

None can be trusted to help: each has to be tried on the compiler.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, zip_longest
from math import prod

from fusionlab.model.program import DType, Program, Ref, Value
from fusionlab.model.result import Segment
from fusionlab.model.words import numbered
from fusionlab.transforms import stacking
from fusionlab.transforms.editing import Builder, substituted
from fusionlab.transforms.members import Member, members_of

_HOLDS = {
    "float": {"half", "bfloat16", "float"},
    "int64": {"int32", "int64"},
    "double": {"half", "bfloat16", "float", "double", "int32"},
}


@dataclass(frozen=True)
class Rewrite:
    title: str
    program: Program


def rewrites(program: Program, segments: Sequence[Segment]) -> Iterator[Rewrite]:
    """One of each kind in turn, so that a bounded search sees every kind."""
    members = members_of(program, segments)
    groups = [members, *_alike(program, members)]
    kinds = [
        kind(program, group)
        for group in groups
        for kind in (_shared, _ties, _stack, _flatten)
        if len(group) > 1
    ]
    return filter(None, chain.from_iterable(zip_longest(*kinds)))


def _alike(program: Program, members: list[Member]) -> list[list[Member]]:
    """Where not all can be merged, those with equal outputs may be, or those of one dtype."""
    groups: dict[object, list[Member]] = defaultdict(list)
    for member in members:
        likes = tuple(program.values[value] for value in member.outputs)
        groups[likes].append(member)
        groups[frozenset(like.dtype for like in likes)].append(member)
    distinct = dict.fromkeys(map(tuple, groups.values()))
    return [list(group) for group in distinct if len(group) < len(members)]


def _shared(program: Program, members: list[Member]) -> Iterator[Rewrite]:
    """The segmenter merges consumers with their producer, so give them one."""
    for value in sorted(set.intersection(*(set(member.inputs) for member in members))):
        builder = Builder(program)
        copy = builder.add("set", Ref(value), like=program.values[value])
        inside = {index for member in members for index in member.ops}
        builder.ops += [
            substituted(op, {value: copy.id}) if i in inside else op
            for i, op in enumerate(program.ops)
        ]
        yield Rewrite(f"read {_name(program, [value])} through one shared `set`", builder.build())


def _ties(program: Program, members: list[Member]) -> Iterator[Rewrite]:
    """Connect tensors of one shape by a `where` that always picks its own: last ones first."""
    by_shape = [_by_shape(program, member) for member in members]
    choices = [
        [each[shape][-min(depth, len(each[shape]))] for each in by_shape]
        for shape in by_shape[0]
        if all(shape in each for each in by_shape)
        for depth in range(1, max(len(each[shape]) for each in by_shape) + 1)
    ]
    for values in sorted(choices, key=lambda values: -values[0]):
        if len(set(values)) > 1:
            yield Rewrite(
                f"tie {_name(program, values)} with `where`", _tied(program, members, values)
            )


def _by_shape(program: Program, member: Member) -> dict[tuple[int, ...], list[int]]:
    found = defaultdict(list)
    for value in [*member.inputs, *member.made]:
        if (shape := program.values[value].shape) is not None:
            found[shape].append(value)
    return found


def _tied(program: Program, members: list[Member], values: list[int]) -> Program:
    builder = Builder(program)
    always = builder.add("define_scalar", True, dtype=DType("bool"), like=Value(is_tensor=False))
    own: dict[int, dict[int, int]] = {}  # an op's index: what it gets in place of a shared input
    for member, value, neighbour in zip(members, values, [*values[1:], values[0]], strict=True):
        like, other = program.values[value], Ref(neighbour)
        if program.values[neighbour].dtype != like.dtype:
            other = builder.add("cast", other, DType(like.dtype or "float"), like=like)
        tied = builder.add("where", always, Ref(value), other, like=like)
        if value in member.made:
            builder.stand_ins[value] = tied.id
        else:
            own |= {index: {value: tied.id} for index in member.ops}
    for index, op in enumerate(program.ops):
        builder.keep(substituted(op, own.get(index, {})))
    return builder.build()


def _stack(program: Program, members: list[Member]) -> Iterator[Rewrite]:
    for stacked, title in stacking.stackings(program, members):
        yield Rewrite(title, stacked)


def _flatten(program: Program, members: list[Member]) -> Iterator[Rewrite]:
    """Write all results into one flat tensor, and hand out views of it."""
    values = [value for member in members for value in member.outputs]
    likes = [program.values[value] for value in values]
    common = _holding({like.dtype for like in likes})
    if common is None or any(like.shape is None for like in likes):
        return
    builder = Builder(program)
    sizes = [prod(like.shape or ()) for like in likes]
    flat = []
    for value, like, size in zip(values, likes, sizes, strict=True):
        wide = (
            Ref(value) if like.dtype == common else builder.add("cast", Ref(value), DType(common))
        )
        flat.append(wide if like.shape == (size,) else builder.add("reshape", wide, (size,)))
    # Each dtype gets a cast of the whole: one of a slice would be a kernel of its own again.
    whole = {common: builder.add("cat", tuple(flat), 0)}
    for value, like, size, end in zip(values, likes, sizes, accumulate(sizes), strict=True):
        if (dtype := like.dtype or common) not in whole:
            whole[dtype] = builder.add("cast", whole[common], DType(dtype))
        part = builder.add("slice", whole[dtype], (end - size,), (end,))
        builder.stand_ins[value] = (
            part if like.shape == (size,) else builder.add("reshape", part, like.shape)
        ).id
    inside = {index for member in members for index in member.ops}
    builder.ops += [
        op if i in inside else builder.redirected(op) for i, op in enumerate(program.ops)
    ]
    title = f"flatten {len(values)} results, `cat` them and slice them apart"
    yield Rewrite(title, builder.build())


def _holding(types: set[str | None]) -> str | None:
    """A dtype that holds every value of these exactly."""
    types = types - {"bool"} or types
    if len(types) == 1:
        return types.pop()
    return next((name for name, held in _HOLDS.items() if types <= held), None)


def _name(program: Program, values: list[int]) -> str:
    made_by = program.producers()
    ops = [made_by[value] for value in values]
    if all(op.is_input for op in ops):
        return numbered("input", (program.input_ops.index(op) for op in ops))
    names = " and ".join(dict.fromkeys(f"`{op.name}`" for op in ops if not op.is_input))
    lines = [op.line for op in ops if op.line and not op.is_input]
    return f"the result{'s' * (len(values) > 1)} of {names}" + (
        f" ({numbered('line', lines)})" if lines else ""
    )
