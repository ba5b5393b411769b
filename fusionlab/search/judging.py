"""Deciding whether a compiled rewrite is an improvement. These are pure functions of profiles."""

from collections.abc import Iterable, Iterator
from textwrap import shorten

from fusionlab.analysis.compare import compare
from fusionlab.analysis.metrics import GPU_TIME, LAUNCHES, WHOLE_CALL, gpu_time
from fusionlab.analysis.times import known_us, uncounted, with_host_us
from fusionlab.formatting import pluralize
from fusionlab.ir.ops import RANDOM, VIEWS
from fusionlab.results.repair import Candidate
from fusionlab.results.result import (
    HORIZONTAL_MISS,
    Finding,
    Layout,
    Profile,
    Segment,
    Tensor,
    program_of,
)
from fusionlab.transforms.randomness import seed_of
from fusionlab.transforms.rewrites.members import made_by, members_of
from fusionlab.transforms.sizes import with_static_sizes


def why_no_merge(before: Profile, after: Profile, miss: Finding, tried: Candidate) -> str | None:
    """Return why a rewrite does not remove a horizontal miss, or None if it does."""
    if why := _why_not_the_same(before, after, tried):
        return why
    if compare(before, after).trend(LAUNCHES) != "less":
        return _kernel_count(before, after)
    kernels = _kernels_of_miss(before, after, miss, tried)
    if len(kernels) >= len(miss.segments):
        return f"the miss is still {pluralize(len(kernels), 'generated kernel')}"
    if _has_path_between(kernels, after):
        return "its kernels have come to depend on each other"
    return why_slower(before, after)


def why_no_repair(
    before: Profile, after: Profile, finding: Finding, tried: Candidate
) -> str | None:
    """Return why a rewrite does nothing for a finding, or None if it does."""
    if why := _why_not_the_same(before, after, tried) or why_slower(before, after):
        return why
    delta = compare(before, after)
    if "less" not in (delta.trend(GPU_TIME), delta.trend(LAUNCHES)):
        return f"{_kernel_count(before, after)}, and no quicker"
    if _saving_us(after, finding.kind) >= _saving_us(before, finding.kind):
        return f"the {finding.kind} finding costs no less"
    return None


def why_call_is_slower(
    before: Profile, after: Profile, before_host_us: float, after_host_us: float
) -> str | None:
    """Compare whole calls, given the host's times as they were taken in turns."""
    delta = compare(with_host_us(before, before_host_us), with_host_us(after, after_host_us))
    if delta.trend(WHOLE_CALL) != "more":
        return None
    shorter, longer = delta.texts(WHOLE_CALL)
    return f"a call takes {longer} against {shorter}, as the host needs longer to issue it"


def cost(profile: Profile, original: Profile, kind: str) -> tuple[float, ...]:
    """Rank by kernels and time, then by what stays of the contract, then by the fewest ops."""
    program, us = program_of(profile), round(known_us(profile), 1)
    first = (profile.kernels, us) if kind == HORIZONTAL_MISS else (us, profile.kernels)
    changes_layouts = profile.outputs != original.outputs
    return (*first, -len(program.symbolic_inputs), changes_layouts, len(program.ops))


def obstacles(profile: Profile) -> Iterator[str]:
    """Yield what is known to stand in the way of merging a profile's misses."""
    program = program_of(profile)
    updated = {program.outputs[position].value for position in program.updates}
    for miss in profile.horizontal_misses:
        segments = [profile.segments[index] for index in miss.segments]
        outputs = [tensor for segment in segments for tensor in segment.outputs]
        if any(tensor.value in updated for tensor in outputs):
            yield (
                "The outputs are written in place, and nvFuser cannot write a slice of one result "
                "into an input. Updates of different shapes share a kernel only in flat buffers, "
                "and those need the same arithmetic."
            )
        if any(map(_is_permuted, outputs)):
            yield (
                "The outputs are transposed or channels-last, and a `cat` of such tensors can cost "
                "a copy of each."
            )
        if with_static_sizes(program, made_by(members_of(program, segments))) is None:
            yield "A scalar input decides sizes, so no rewrite that fixes sizes could be tried."


def _is_permuted(tensor: Tensor) -> bool:
    strides = Layout(tensor.shape or (), "", tensor.strides or ()).long_strides
    return list(strides) != sorted(strides, reverse=True)


def _why_not_the_same(before: Profile, after: Profile, tried: Candidate) -> str | None:
    if after.error:
        return f"nvFuser failed: {shorten(after.error.splitlines()[0], 400, placeholder=' …')}"
    if _mixes_seeds(before, after, tried):
        return "its random ops have different seeds, and in one kernel may get the same numbers"
    if tried.packing:  # the check of values takes its buffers apart
        return None

    def kind(layout: Layout) -> tuple[tuple[int, ...], str | None]:
        return layout.shape, None if tried.narrows_to else layout.dtype

    if list(map(kind, after.outputs)) != list(map(kind, before.outputs)):
        return "its outputs have other shapes or dtypes"
    program = program_of(before)
    producers = program.producers()
    updated = {f"input {position}" for position in program.updates.values()}
    pairs = zip(program.returned, before.outputs, after.outputs, strict=False)
    for position, (value, old, new) in enumerate(pairs):
        if old.long_strides != new.long_strides and producers[value].name == "stride_order":
            return f"output {position} would lose the layout that it asks for"
        if old.shares != new.shares and {old.shares, new.shares} & updated:
            return f"output {position} would start or stop sharing memory with an updated input"
    return None


def _mixes_seeds(before: Profile, after: Profile, tried: Candidate) -> bool:
    """nvFuser's kernels reuse their last random numbers at an equal offset, whatever the seed.

    Offsets may be inputs, so no check on today's values can rule that out.
    """
    program = program_of(before)

    def seeds(indices: Iterable[int | None]) -> set[object]:
        ops = (program.ops[index] for index in indices if index is not None)
        return {seed_of(op, program) for op in ops if op.name in RANDOM}

    old = [seeds(op.index for op in segment.ops) for segment in before.segments]
    new = [
        seeds(
            tried.origins[op.index] for op in each.ops if op.op in RANDOM and op.index is not None
        )
        for each in after.segments
    ]
    return any(len(each) > 1 and each not in old for each in new)


def _kernel_count(before: Profile, after: Profile) -> str:
    kernels = pluralize(after.kernels, "kernel")
    return f"{kernels}, which is more" if after.kernels > before.kernels else f"still {kernels}"


def _kernels_of_miss(before: Profile, after: Profile, miss: Finding, tried: Candidate) -> set[int]:
    """Return the generated kernels that do the miss's work after the rewrite."""
    others = (each for index, each in enumerate(before.segments) if index not in miss.segments)
    elsewhere = {op.index for segment in others for op in segment.ops}
    own = {op.index for i in miss.segments for op in before.segments[i].ops} - elsewhere - {None}

    def does_its_work(segment: Segment) -> bool:
        origins = [(op.op, tried.origins[op.index]) for op in segment.ops if op.index is not None]
        is_all_new = bool(origins) and all(origin is None for _, origin in origins)
        return is_all_new or any(
            origin in own or (origin is None and name not in VIEWS) for name, origin in origins
        )

    return {i for i, each in enumerate(after.segments) if each.is_generated and does_its_work(each)}


def _has_path_between(kernels: set[int], profile: Profile) -> bool:
    downstream: set[int] = set()
    for index, segment in enumerate(profile.segments):
        if not (kernels | downstream).isdisjoint(segment.needs):
            downstream.add(index)
    return not downstream.isdisjoint(kernels)


def _saving_us(profile: Profile, kind: str) -> float:
    return sum(finding.stake_us for finding in profile.findings if finding.kind == kind)


def why_slower(before: Profile, after: Profile) -> str | None:
    """Compare the GPU's times. A longer time counts even where the two ranges overlap."""
    if compare(before, after).trend(GPU_TIME) == "more":
        return f"slower: {gpu_time(after.time)} against {gpu_time(before.time)}"
    highest = after.time.high_us if after.time and after.time.kind == "estimated" else None
    if len(uncounted(after)) > len(uncounted(before)) and (highest or 0) > known_us(before):
        return "it may be slower, as its instructions could not be counted"
    return None
