"""Horizontal misses: generated kernels that do not depend on each other, and could be one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from fusionlab.analysis import times
from fusionlab.model.result import HORIZONTAL_MISS, Finding, Result, Segment, Tensor

KIND = HORIZONTAL_MISS


@dataclass(frozen=True)
class Group:
    members: tuple[int, ...]
    relation: Literal["siblings", "independent"]


def find(result: Result) -> Iterator[Finding]:
    for group in groups(result.segments):
        members = [result.segments[index] for index in group.members]
        launches, size = (
            len(members) - 1,
            read_again(t for member in members for t in member.inputs),
        )
        saving = launches * times.LAUNCH_US
        saving += times.moving_us(size, members[0].scheduler, result.gpu.peak_gb_s)
        if group.relation == "siblings":
            summary = f"{len(members)} kernels read the same tensor, and none depends on another"
        else:
            summary = f"{len(members)} {members[0].scheduler} kernels do not depend on each other"
        yield Finding(
            KIND,
            group.members,
            summary,
            lines=result.lines(group.members),
            relation=group.relation,
            launches_saved=launches,
            bytes_saved=size,
            stake_us=saving,
        )


def groups(segments: Sequence[Segment]) -> list[Group]:
    """Disjoint groups, chosen in running order, that make no cycle when all are merged."""
    paths = _Paths(segments)
    reads = [{tensor.base for tensor in s.inputs if tensor.bytes} for s in segments]
    free = [i for i, s in enumerate(segments) if s.is_generated and not times.is_library(s)]
    found = []
    while free:
        first, *others = free
        options = [
            Group(
                _grow(first, [i for i in others if base in reads[i]], segments, paths), "siblings"
            )
            for base in sorted(reads[first])
        ]
        alike = [i for i in others if segments[i].scheduler == segments[first].scheduler]
        options.append(Group(_grow(first, alike, segments, paths), "independent"))
        best = max(options, key=lambda group: len(group.members))  # siblings win a tie
        if len(best.members) > 1:
            found.append(best)
            paths.merge(best.members)
        free = [i for i in others if i not in best.members]
    return found


def _grow(
    first: int, candidates: list[int], segments: Sequence[Segment], paths: "_Paths"
) -> tuple[int, ...]:
    members, related, reductions = [first], paths.related(first), segments[first].reductions
    for index in candidates:
        theirs = segments[index].reductions
        if not related >> index & 1 and (not reductions or not theirs or reductions == theirs):
            members.append(index)
            related |= paths.related(index)
            reductions = reductions or theirs
    return tuple(members)


class _Paths:
    """Which segments come before and after each, as bit sets, with the merges made so far."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.before, self.after = [0] * len(segments), [0] * len(segments)
        for index, segment in enumerate(segments):
            for needed in segment.needs:
                self.before[index] |= self.before[needed] | 1 << needed
        for index in reversed(range(len(segments))):
            for needed in segments[index].needs:
                self.after[needed] |= self.after[index] | 1 << index

    def related(self, index: int) -> int:
        return self.before[index] | self.after[index]

    def merge(self, members: Sequence[int]) -> None:
        group = before = after = 0
        for index in members:
            group |= 1 << index
            before |= self.before[index]
            after |= self.after[index]
        for index in range(len(self.before)):
            if after >> index & 1:
                self.before[index] |= before | group
            if before >> index & 1:
                self.after[index] |= after | group


def read_again(reads: Iterable[Tensor]) -> int:
    """The bytes that one kernel would read once, where these reads take them several times."""
    parts: dict[tuple[str, int], dict[str, int]] = defaultdict(dict)
    total = 0
    for tensor in reads:
        read = parts[tensor.base, tensor.base_bytes]
        read[tensor.part] = max(read.get(tensor.part, 0), tensor.bytes)
        total += tensor.bytes
    return total - sum(min(size, sum(read.values())) for (_, size), read in parts.items())
