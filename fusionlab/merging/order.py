"""The order in which a trace's steps must run, with the members of each merge as one."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from graphlib import TopologicalSorter

from fusionlab.results.merged import Merge, Step


def conflicts(steps: Sequence[Step]) -> list[set[int]]:
    """Return, for each step, the earlier ones that it must wait for because they share a buffer."""
    writer: dict[int, int] = {}
    readers: dict[int, set[int]] = defaultdict(set)
    found = []
    for index, step in enumerate(steps):
        waits = {writer[buffer] for buffer in step.reads | step.writes if buffer in writer}
        for buffer in step.writes:
            waits |= readers.pop(buffer, set())
            writer[buffer] = index
        for buffer in step.reads - step.writes:
            readers[buffer].add(index)
        found.append(waits)
    return found


def needs_of_segments(steps: Sequence[Step], segments: dict[int, int]) -> dict[int, set[int]]:
    """Return the kernels that each waits for, through ATen's ops too. `segments` is by step."""
    needs: list[set[int]] = []
    for waits in conflicts(steps):
        needs.append({n for i in waits for n in ([segments[i]] if i in segments else needs[i])})
    return {segment: needs[step] for step, segment in segments.items()}


def launch_order(
    steps: Sequence[Step], segments: dict[int, int], merges: Sequence[Merge]
) -> list[list[int]]:
    """Return the steps of each launch or op, as near to nvFuser's order as the merges allow."""
    step_of = {segment: step for step, segment in segments.items()}
    first = {step_of[each]: step_of[merge.members[0]] for merge in merges for each in merge.members}
    groups, order = defaultdict(list), TopologicalSorter[int]()
    for index, waits in enumerate(conflicts(steps)):
        groups[first.get(index, index)].append(index)
        order.add(first.get(index, index), *(first.get(each, each) for each in waits))
    order.prepare()
    ready: list[int] = []
    found = []
    while order.is_active():
        for each in order.get_ready():
            heapq.heappush(ready, each)
        found.append(groups[ready[0]])
        order.done(heapq.heappop(ready))
    return found
