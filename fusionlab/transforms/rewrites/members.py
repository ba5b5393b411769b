"""The segments of a horizontal miss, as ops and values of the user's program."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusionlab.model.program import Program
from fusionlab.model.result import Segment


@dataclass(frozen=True)
class Member:
    """One segment of a horizontal miss."""

    ops: tuple[int, ...]  # their indices in the program
    inputs: tuple[int, ...]  # the tensors that its ops take from outside, by first use
    made: tuple[int, ...]
    outputs: tuple[int, ...]  # those of `made` that are used outside


def members_of(program: Program, segments: Sequence[Segment]) -> list[Member]:
    """Describe each segment. An op that nvFuser copied into several belongs to none of them."""
    owned = [{op.index for op in segment.ops if op.index is not None} for segment in segments]
    users: dict[int, set[int]] = {output.value: {-1} for output in program.outputs}
    for index, op in enumerate(program.ops):
        for value in op.operands:
            users.setdefault(value, set()).add(index)
    members = []
    for own in owned:
        indices = sorted(own.difference(*(other for other in owned if other is not own)))
        ops = [program.ops[index] for index in indices]
        made = [value for op in ops for value in op.defines if program.values[value].is_tensor]
        used = dict.fromkeys(v for op in ops for v in op.operands if program.values[v].is_tensor)
        inputs = tuple(value for value in used if value not in made)
        outputs = tuple(value for value in made if not users.get(value, set()) <= set(indices))
        if outputs:
            members.append(Member(tuple(indices), inputs, tuple(made), outputs))
    return members
