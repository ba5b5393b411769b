"""Horizontal misses: generated kernels that do not depend on each other, and could be one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import prod
from typing import Literal

from fusionlab.analysis import merges
from fusionlab.analysis.dependencies import Reachability
from fusionlab.analysis.findings import savings
from fusionlab.analysis.findings.copies import is_update_copy
from fusionlab.analysis.findings.savings import Claim, FindingKind, estimated_us
from fusionlab.analysis.times.architectures import speeds_of
from fusionlab.analysis.times.segments import is_library
from fusionlab.formatting import format_ranges
from fusionlab.results.repair import FLAT_INPUTS
from fusionlab.results.result import Finding, Profile, Segment, bytes_read_again

_MANY = 4


@dataclass(frozen=True)
class Group:
    """Independent kernels so alike that nvFuser itself might make one of them, after a rewrite."""

    members: tuple[int, ...]
    relation: Literal["siblings", "independent"]


def horizontal_misses(profile: Profile, kind: FindingKind) -> Iterator[Claim]:
    """Claim what each merge saves. Alike kernels that no merge takes are left to `fix`."""
    chosen, alike = merges.choose(profile).merges, groups(profile.segments)
    obstacle = merges.obstacle(profile) if chosen else None
    for merge in chosen:
        miss = _miss(merge.members, alike, profile, kind)
        if obstacle:
            miss = replace(miss, remedy=miss.remedy or f"`merge` cannot, as {obstacle}")
        else:
            miss = replace(miss, can_merge=True, remedy="")
        # A module keeps its semaphores, which nvFuser has ATen fill before each launch.
        fills = sum(len(profile.segments[index].launches) - 1 for index in merge.members)
        miss = replace(miss, launches_saved=miss.launches_saved + fills)
        saved_us = merge.saved_us + fills * speeds_of(profile.gpu).launch_us
        yield Claim(miss, _shared_out(saved_us, merge.members, profile))
    taken = {index for merge in chosen for index in merge.members}
    for group in alike:
        if len(left := tuple(index for index in group.members if index not in taken)) > 1:
            miss = _miss(left, alike, profile, kind)
            remedy = miss.remedy or "`merge` would lose here, but a rewrite may help"
            yield Claim(replace(miss, host_stake_us=0, remedy=remedy), {})


def rewritable(finding: Finding, profile: Profile) -> list[Finding]:
    """Return a finding as `fix` works on it. Of a miss, that is each group of alike kernels."""
    if not finding.is_miss:
        return [finding]
    alike = (group.members for group in groups(profile.segments))
    return [replace(finding, segments=each) for each in alike if {*each} & {*finding.segments}]


def _shared_out(us: float, members: Sequence[int], profile: Profile) -> dict[int, float]:
    """Give each member its part of a saving, by its time, so that none has more than it takes."""
    speeds = speeds_of(profile.gpu)
    times = {index: estimated_us(profile.segments[index], speeds) for index in members}
    total = sum(times.values())
    return {index: us * own / total for index, own in times.items()}


def _miss(
    indices: tuple[int, ...], alike: Sequence[Group], profile: Profile, kind: FindingKind
) -> Finding:
    members = [profile.segments[index] for index in indices]
    shared = ([index for index in group.members if index in indices] for group in alike)
    rewritable = [part for part in shared if len(part) > 1]
    reads = [{tensor.base for tensor in member.inputs if tensor.bytes} for member in members]
    are_siblings = bool(set.intersection(*reads))
    count, allowances = len(members), []
    kernels, remedy = _kernels(indices, profile), ""
    title = summary = f"{kernels} do not depend on each other"
    if _repeat_one_step(members):
        summary = title = f"{kernels} run the same ops on different tensors"
        remedy, allowances = "keep the tensors in flat buffers", [FLAT_INPUTS]
    elif are_siblings:
        common = (t for t in members[0].inputs if t.base in set.intersection(*reads))
        title = f"{kernels} {'both' if count == 2 else 'all'} read {savings.names(common, profile)}"
        summary = f"{title}, and none depends on another"
    elif sum(map(len, reads)) == len(set.union(*reads)):
        title = f"{kernels} have no tensor in common"
    host_us = (profile.time.host_us or 0) if profile.time else 0
    steps = sum(max(1, len(segment.launches)) for segment in profile.segments)
    return Finding(
        kind.name,
        indices,
        summary[0].upper() + summary[1:],
        profile.lines(indices),
        relation="siblings" if are_siblings else "independent",
        launches_saved=count - 1,
        bytes_saved=sum(
            bytes_read_again(tensor for index in part for tensor in profile.segments[index].inputs)
            for part in rewritable
        ),
        title=title,
        remedy=remedy,
        fix_with=kind.fix_options(*allowances) if rewritable else None,
        host_stake_us=round(host_us * (count - 1) / steps, 1),
    )


def _kernels(indices: Sequence[int], profile: Profile) -> str:
    """Name kernels by the variables of their largest inputs if those differ, or else by segment."""
    variables = profile.program.input_variables if profile.program else {}
    largest = (
        max(profile.segments[i].inputs, key=lambda t: t.bytes, default=None) for i in indices
    )
    named = [tensor for tensor in largest if tensor and tensor.value in variables]
    if len({tensor.value for tensor in named}) == len(indices) <= _MANY:
        return f"the kernels for {savings.names(named, profile)}"
    return f"the kernels of {format_ranges('segment', indices)}"


def _repeat_one_step(members: Sequence[Segment]) -> bool:
    """Whether many do the same pointwise ops, each on inputs of its own, as an optimizer does."""
    steps = Counter(
        tuple(op.op for op in member.ops)
        for member in members
        if member.scheduler == "pointwise"
        and all(each.role == "input" for each in member.inputs if prod(each.shape or ()) > 1)
    )
    readers = Counter(t.base for m in members for t in m.inputs if prod(t.shape or ()) > 1)
    is_many = max(steps.values(), default=0) >= _MANY and steps.total() == len(members)
    return is_many and max(readers.values(), default=0) == 1


def groups(segments: Sequence[Segment]) -> list[Group]:
    """Return disjoint groups, chosen in running order, that make no cycle when all are joined."""
    paths = Reachability([segment.needs for segment in segments])
    reads = [{tensor.base for tensor in s.inputs if tensor.bytes} for s in segments]
    ungrouped = [i for i, s in enumerate(segments) if _can_rewrite(s)]
    found = []
    while ungrouped:
        first, *others = ungrouped
        options = []
        for base in sorted(reads[first]):
            siblings = [index for index in others if base in reads[index]]
            options.append(Group(_grow(first, siblings, segments, paths), "siblings"))
        same_scheduler = [i for i in others if segments[i].scheduler == segments[first].scheduler]
        options.append(Group(_grow(first, same_scheduler, segments, paths), "independent"))
        best = max(options, key=lambda group: len(group.members))  # siblings win a tie
        if len(best.members) > 1:
            found.append(best)
            paths.join(best.members)
        ungrouped = [index for index in others if index not in best.members]
    return found


def _can_rewrite(segment: Segment) -> bool:
    """Whether it is a generated kernel, and neither a product nor the copy of an update."""
    return segment.is_generated and not is_library(segment) and not is_update_copy(segment)


def _extents(segment: Segment) -> frozenset[tuple[int | str, ...]]:
    """Return what each reduction reduces, whatever the number of results.

    Adjacent reduced sizes count as their product. Kept axes count only as lying between or after.
    """
    found = set()
    for reduction in segment.reductions:
        axes = [axis for axis in reduction.split() if axis != "1"]
        runs: list[int | str] = []
        for is_reduced, run in groupby(axes, key=lambda axis: axis.startswith("r")):
            sizes = [axis.removeprefix("r") for axis in run]
            if is_reduced:
                runs.append(prod(map(int, sizes)) if "".join(sizes).isdigit() else reduction)
            elif runs:
                runs.append("kept")
        found.add(tuple(runs))
    return frozenset(found)


def _grow(
    first: int, candidates: list[int], segments: Sequence[Segment], paths: Reachability
) -> tuple[int, ...]:
    """Add each candidate that has no path to or from a member, and no other reductions."""
    members, reductions = [first], _extents(segments[first])
    for index in candidates:
        own = _extents(segments[index])
        reductions_agree = not reductions or not own or reductions == own
        if reductions_agree and paths.is_independent(index, members):
            members.append(index)
            reductions = reductions or own
    return tuple(members)
