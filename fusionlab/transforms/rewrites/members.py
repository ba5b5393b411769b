"""What rewrites share: segments as the user's ops and values, and building a candidate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fusionlab.formatting import format_ranges
from fusionlab.ir.places import format_lines
from fusionlab.ir.program import Output, Program
from fusionlab.results.repair import Candidate
from fusionlab.results.result import Segment
from fusionlab.transforms.editing import Builder


@dataclass(frozen=True)
class Member:
    """One segment of a horizontal miss."""

    ops: tuple[int, ...]  # their indices in the program
    inputs: tuple[int, ...]  # the tensors that its ops take from outside, by first use
    made: tuple[int, ...]
    outputs: tuple[int, ...]  # those of `made` that are used outside
    strides: tuple[tuple[int, ...] | None, ...]  # of each output, where they are known


def members_of(program: Program, segments: Sequence[Segment]) -> list[Member]:
    """Describe each segment. An op that nvFuser copied into several belongs to none of them."""
    owned = [{op.index for op in segment.ops if op.index is not None} for segment in segments]
    users: dict[int, set[int]] = {output.value: {-1} for output in program.outputs}
    for index, op in enumerate(program.ops):
        for value in op.operands:
            users.setdefault(value, set()).add(index)
    members = []
    for segment, own in zip(segments, owned, strict=True):
        alone = own.difference(*(other for other in owned if other is not own))
        indices = sorted(_with_ops_between(program, alone))
        ops = [program.ops[index] for index in indices]
        made = [value for op in ops for value in op.defines if program.values[value].is_tensor]
        used = dict.fromkeys(v for op in ops for v in op.operands if program.values[v].is_tensor)
        inputs = tuple(value for value in used if value not in made)
        outputs = tuple(value for value in made if not users.get(value, set()) <= set(indices))
        if outputs:
            written = {tensor.value: tensor.strides for tensor in segment.outputs}
            strides = tuple(map(written.get, outputs))
            members.append(Member(tuple(indices), inputs, tuple(made), outputs, strides))
    return members


def made_by(members: Sequence[Member]) -> set[int]:
    return {value for member in members for value in member.made}


def counterparts(members: Sequence[Member]) -> list[tuple[int, ...]]:
    """Return the members' first outputs, their second ones and so on, if all have as many."""
    if len({len(member.outputs) for member in members}) > 1:
        return []
    return list(zip(*(member.outputs for member in members), strict=True))


def crossing_values(segments: Sequence[Segment]) -> list[int]:
    """Return the values that the first of these segments writes for the others."""
    read = {tensor.base for segment in segments[1:] for tensor in segment.inputs}
    written = (tensor for tensor in segments[0].outputs if tensor.base in read)
    return [tensor.value for tensor in written if tensor.value is not None]


def _with_ops_between(program: Program, indices: set[int]) -> set[int]:
    """Add the ops between these, which nvFuser has rewritten past recognition."""
    inside = range(min(indices, default=0), max(indices, default=-1) + 1)
    made: set[int] = set()
    later = []
    for index in inside:
        if index in indices or not made.isdisjoint(program.ops[index].operands):
            made.update(program.ops[index].defines)
            later.append(index)
    used: set[int] = set()
    found = set()
    for index in reversed(later):
        if index in indices or not used.isdisjoint(program.ops[index].defines):
            used.update(program.ops[index].operands)
            found.add(index)
    return found


def candidate(
    title: str, builder: Builder, changed: Iterable[int], outputs: Sequence[Output] | None = None
) -> Candidate:
    """Build a candidate. `changed` are the old program's values that the rewrite is about."""
    program, origins = builder.build_with_origins(outputs)
    return Candidate(title, program, origins, builder.program.lines_that_make(changed))


def name_values(program: Program, values: Sequence[int]) -> str:
    """Name values for a title, such as "inputs 0 and 2" or "the result of `exp` (line 4)"."""
    producers = program.producers()
    computed = [producers[value] for value in values if not producers[value].is_input]
    if not computed:
        return format_ranges("input", map(program.input_values.index, values))
    names = " and ".join(dict.fromkeys(f"`{op.name}`" for op in computed))
    phrase = f"the {'result' if len(values) == 1 else 'results'} of {names}"
    return f"{phrase} ({lines})" if (lines := format_lines(computed)) else phrase
