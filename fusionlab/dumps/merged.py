"""Making the segments of a merged module, from nvFuser's and from what the module launched."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from graphlib import TopologicalSorter
from itertools import pairwise

from fusionlab.dumps import launches
from fusionlab.dumps.capture import Capture
from fusionlab.dumps.kernels import ptxas_figures
from fusionlab.results.answers import Segmentation
from fusionlab.results.hardware import Sample, Work
from fusionlab.results.result import MERGED, Launch, Segment

_SUMMED = ("slots", "special_slots", "double_slots", "sectors", "l2_sectors")


@dataclass(frozen=True)
class ModuleKernel:
    name: str
    members: dict[str, tuple[int, int]]  # the first block and the blocks, by nvFuser's names
    grid: tuple[int, ...]
    block: tuple[int, ...]
    cuda: str
    ptxas: str


def read(
    separate: Sequence[Segment], kernels: Sequence[ModuleKernel], capture: Capture
) -> Segmentation:
    """Return a segment for each of a module's kernels, and nvFuser's others with their launches.

    A module that another nvFuser has cut otherwise gets no segments.
    """
    seen: dict[str, list[Launch]] = defaultdict(list)
    for activity in capture.activities or ():
        launch = launches.of_activity(activity)
        seen[launch.name].append(launch)
    own = [_launch(kernel, seen.pop(kernel.name, [])) for kernel in kernels]
    owners = {
        launch.name: index
        for index, segment in enumerate(separate)
        for launch in segment.launches
        if launch.origin == "generated"
    }
    if owners.keys() != {name for kernel in kernels for name in kernel.members}:
        return Segmentation(unattributed=(*own, *_all(seen.values())))
    segments = {i: _with_others(each, seen) for i, each in enumerate(separate)}
    first: dict[int, int] = {index: index for index in segments}
    for kernel, launch in zip(kernels, own, strict=True):
        indices = sorted(owners[name] for name in kernel.members)
        members = [segments.pop(index) for index in indices]
        segments[indices[0]] = _of_kernel(kernel, launch, members, capture.samples)
        first |= dict.fromkeys(indices, indices[0])
    launched = [first[owners[next(iter(kernel.members))]] for kernel in kernels]
    return Segmentation(_in_order(segments, first, launched), (), _all(seen.values()))


def _all(groups: Iterable[Iterable[Launch]]) -> tuple[Launch, ...]:
    return tuple(launch for group in groups for launch in group)


def _launch(kernel: ModuleKernel, seen: Sequence[Launch]) -> Launch:
    registers, spill_bytes = ptxas_figures(kernel.ptxas)
    launch = seen[0] if seen else Launch("generated", kernel.name, kernel.grid, kernel.block)
    return replace(launch, origin="generated", registers=registers, spill_bytes=spill_bytes)


def _with_others(segment: Segment, seen: dict[str, list[Launch]]) -> Segment:
    """Keep those of ATen's launches that the module makes too, and take them from `seen`."""
    kept = (
        each if each.origin == "generated" else seen[each.name].pop(0)
        for each in segment.launches
        if each.origin == "generated" or seen[each.name]
    )
    return replace(segment, launches=tuple(kept), compile_s=None)


def _of_kernel(
    kernel: ModuleKernel, launch: Launch, members: Sequence[Segment], samples: Mapping[str, Sample]
) -> Segment:
    others = _all((each for each in m.launches if each.origin != "generated") for m in members)
    generated = [next(each for each in m.launches if each.origin == "generated") for m in members]
    launch = replace(launch, vector_width=max(each.vector_width or 0 for each in generated) or None)
    if len(members) == 1:
        launch = replace(launch, instructions=generated[0].instructions, work=generated[0].work)
        return replace(members[0], launches=(*others, launch))
    parts = []
    for member, old in zip(members, generated, strict=True):
        part = replace(
            launch, grid=(kernel.members[old.name][1], 1, 1), spill_bytes=old.spill_bytes
        )
        if sample := samples.get(old.name):
            part = replace(part, instructions=sample.instructions, work=sample.work)
        parts.append(replace(member, launches=(part,)))
    if all(works := [each.launches[0].work for each in parts]):
        instructions = sum(each.launches[0].instructions or 0 for each in parts)
        launch = replace(launch, instructions=instructions, work=_sum(list(filter(None, works))))
    return Segment(
        MERGED,
        ops=tuple(dict.fromkeys(op for each in members for op in each.ops)),
        inputs=tuple(tensor for each in members for tensor in each.inputs),
        outputs=tuple(tensor for each in members for tensor in each.outputs),
        needs=tuple(index for each in members for index in each.needs),
        bytes=sum(each.bytes for each in members),
        launches=(*others, launch),
        cuda=kernel.cuda,
        members=tuple(parts),
    )


def _sum(works: Sequence[Work]) -> Work:
    """Add the counts over the grid. Of the others, the greatest stands for all."""
    counts = {each.name: [getattr(work, each.name) for work in works] for each in fields(Work)}
    return Work(**{name: (sum if name in _SUMMED else max)(n) for name, n in counts.items()})


def _in_order(
    segments: Mapping[int, Segment], first: Mapping[int, int], launched: Sequence[int]
) -> tuple[Segment, ...]:
    """Number the segments anew, with the generated ones in the order of their launches."""
    needs = {i: {first[each] for each in segments[i].needs} for i in sorted(segments)}
    sorter = TopologicalSorter(needs)
    for earlier, later in pairwise(launched):
        sorter.add(later, earlier)
    numbers = {old: new for new, old in enumerate(sorter.static_order())}
    return tuple(
        replace(segments[old], needs=tuple(sorted(numbers[each] for each in needs[old])))
        for old in numbers
    )
