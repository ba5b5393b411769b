"""Moving a reshape to the end of its branch. Before a last op, it keeps a `cat` from fusing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fusionlab.ir.ops import NOT_POINTWISE, RANDOM
from fusionlab.ir.program import Program
from fusionlab.results.repair import Candidate
from fusionlab.transforms.editing import substitute
from fusionlab.transforms.rewrites.members import Member

Merge = Callable[[Program, Sequence[Member]], Iterator[Candidate]]


def with_reshapes_last(merge: Merge) -> Merge:
    """Return a rewrite that moves the members' reshapes first, and applies only if it moves any."""

    def propose(program: Program, members: Sequence[Member]) -> Iterator[Candidate]:
        changed, moved = program, [_with_late_casts(program, each) for each in members]
        for number in range(len(moved)):
            while chain := next(_tails(changed, moved[number]), None):
                changed, moved[number] = _moved(changed, moved[number], chain)
        if changed is not program:
            for each in merge(changed, moved):
                yield replace(
                    each, title=f"move each reshape to its branch's end, and {each.title}"
                )

    return propose


def _with_late_casts(program: Program, member: Member) -> Member:
    """Add each reshape and cast after an output. nvFuser does that cast first, in the member."""
    outputs = {each.value for each in program.outputs}

    def only_user(value: int, name: str) -> int | None:
        users = [index for index, op in enumerate(program.ops) if value in op.operands]
        is_only = len(users) == 1 and value not in outputs and program.ops[users[0]].name == name
        return users[0] if is_only else None

    for position, value in enumerate(member.outputs):
        reshape = only_user(value, "reshape")
        if reshape and (cast := only_user(program.ops[reshape].defines[0], "cast")):
            made = (*program.ops[reshape].defines, *program.ops[cast].defines)
            member = replace(
                member,
                ops=tuple(sorted((*member.ops, reshape, cast))),
                made=(*member.made, *made),
                outputs=(*member.outputs[:position], made[-1], *member.outputs[position + 1 :]),
            )
    return member


def _tails(program: Program, member: Member) -> Iterator[list[int]]:
    """Yield a reshape and all ops after it, if those are pointwise on it and end in one output."""
    for start in reversed(member.ops):
        if program.ops[start].name != "reshape":
            continue
        chain, made = [start], list(program.ops[start].defines)
        for index in member.ops:
            if index > start and not set(made).isdisjoint(program.ops[index].operands):
                chain.append(index)
                made += program.ops[index].defines
        later = [program.ops[index] for index in chain[1:]]
        tensors = {each for op in later for each in op.operands if program.values[each].is_tensor}
        is_pointwise = not any(op.name in NOT_POINTWISE or op.name in RANDOM for op in later)
        ends_once = [each for each in made if each in member.outputs] == made[-1:]
        if later and is_pointwise and tensors <= set(made) and ends_once:
            yield chain


def _moved(program: Program, member: Member, chain: list[int]) -> tuple[Program, Member]:
    """Move each later op one place up, with the value there, so that all other ops stay."""
    reshape, *later = (program.ops[index] for index in chain)
    source = reshape.operands[0]
    made = [program.ops[index].defines[0] for index in chain]
    earlier = dict(zip(made, [source, *made], strict=False))
    ops, values = list(program.ops), list(program.values)
    for index, value, op in zip(chain, made, later, strict=False):
        ops[index] = replace(substitute(op, earlier), results=(value,))
        values[value] = replace(program.values[op.defines[0]], shape=values[source].shape)
    ops[chain[-1]] = replace(substitute(reshape, {source: made[-2]}), results=(made[-1],))
    position = member.outputs.index(made[-1])
    shorter = Member(
        tuple(index for index in member.ops if index != chain[-1]),
        member.inputs,
        tuple(value for value in member.made if value != made[-1]),
        tuple(made[-2] if value == made[-1] else value for value in member.outputs),
        (*member.strides[:position], None, *member.strides[position + 1 :]),
    )
    return replace(program, ops=tuple(ops), values=tuple(values)), shorter
