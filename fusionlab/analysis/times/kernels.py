"""Estimating a kernel: its launch, plus the greatest of its memory time, issue time and latency."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from fusionlab.analysis.times import l2, peaks
from fusionlab.analysis.times.architectures import Estimate, Speeds, greatest
from fusionlab.results.hardware import SECTOR_BYTES, Work
from fusionlab.results.result import MANUAL, Bound, Launch, Segment, Tensor

# Of the bandwidth that a pointwise kernel reaches. The others load nothing while they reduce.
_SCHEDULER_SHARE = {
    **dict.fromkeys(["pointwise", "transpose", "resize"], 1.0),
    "inner_persistent": 0.9,
    **dict.fromkeys(["outer_persistent", "inner_outer_persistent"], 0.7),
}
_OTHER_SCHEDULER_SHARE = 0.8
_SCALAR_SHARE = 0.85  # for a tensor that is moved one element at a time
# What one SM does in a cycle. Its four schedulers find an instruction in three cycles of four.
_SLOTS_PER_CYCLE, _BYTES_PER_CYCLE = 3, 64
_BLOCKS_PER_CYCLE = 0.75  # that the whole GPU starts
_CYCLES_PER_SLOT, _CYCLES_PER_BARRIER = 3, 30  # as one warp sees them
_TRIPS_PER_GRID_SYNC = 5  # a fence, an atomic, and polling for the last block
_L2_SHARE_OF_LATENCY = 0.5
_BYTES_PER_TRIP = 128  # the most that a thread of ATen's has under way
# The ranges, as multiples of the estimate
_USUAL, _FOR_LATENCY, _UNCOUNTED = (0.8, 1.55), (0.6, 1.7), (0.7, 3.0)
# A launch's time includes the gap between two kernels, which a profiler's duration leaves out.
_LAUNCH_WITHOUT_GAP = 0.7


def transfer_us(size: float, scheduler: str, speeds: Speeds) -> float:
    """Estimate the time that a kernel of this scheduler takes to move `size` bytes."""
    share = _SCHEDULER_SHARE.get(scheduler, _OTHER_SCHEDULER_SHARE)
    return speeds.at_peak_us(size) / speeds.architecture.memory_share / share


def from_bytes(
    size: float, scheduler: str, speeds: Speeds, threads: float = 0, in_l2: float = 0
) -> Estimate:
    """Estimate one of ATen's kernels from its bytes, and from its threads if those are known.

    `in_l2` is the share of the bytes that it finds there.
    """
    trips = size / threads / _BYTES_PER_TRIP if threads else 0
    times: dict[Bound, float] = {
        "memory": _memory_us(size, in_l2, scheduler, speeds),
        "latency": (trips - 1) * speeds.latency_us,
    }
    factors = _FOR_LATENCY if greatest(times) == "latency" else _USUAL
    warm = _warm_us(size, times["memory"], speeds)
    return _estimate(times, times | {"memory": warm}, speeds, factors)


def generated(segment: Segment, launch: Launch, speeds: Speeds) -> Estimate:
    """Estimate a segment's generated kernel, from its counts if it has them."""
    work, in_l2 = launch.work, l2.share_of_segment(segment, speeds)
    memory = _memory_us(_weighted_bytes(segment), in_l2, _kind(segment), speeds)
    warm = _warm_us(segment.bytes, memory, speeds)
    spills = spill_us(launch, speeds)
    if work is None:
        return _estimate({"memory": memory + spills}, {"memory": warm}, speeds, _UNCOUNTED)
    blocks = prod(launch.grid or (1,))
    sms = min(blocks, speeds.hardware.sms)
    l2_rate = min(speeds.l2_bytes_per_cycle, sms * _BYTES_PER_CYCLE)
    sectors = speeds.cycles_us(work.l2_sectors * SECTOR_BYTES / l2_rate)
    waves = max(1, blocks / max(work.resident_blocks, 1))
    times: dict[Bound, float] = {
        "memory": max(memory, sectors) + spills,
        "instructions": _issue_us(work, sms, speeds) + spills,
        # The first round trip is part of the launch's time.
        "latency": waves * _one_block_us(work, speeds) - speeds.latency_us + spills,
        "blocks": speeds.cycles_us(blocks / _BLOCKS_PER_CYCLE) + spills,
    }
    waiting = _synchronization_us(work, speeds)
    is_latency = greatest(times) == "latency" or waiting > max(times.values())
    factors = _FOR_LATENCY if is_latency else _USUAL
    return _estimate(times, times | {"memory": max(warm, sectors)}, speeds, factors, waiting)


@dataclass(frozen=True)
class MemberCost:
    """What one member of a merged kernel takes."""

    alone: Estimate  # if only its blocks were launched
    filling_us: float  # for how long it would keep the whole GPU busy


def as_member(segment: Segment, launch: Launch, speeds: Speeds) -> MemberCost:
    """Estimate a member, given its blocks of the merged kernel as a launch."""
    in_l2 = l2.share_of_segment(segment, speeds)
    times = [_memory_us(_weighted_bytes(segment), in_l2, segment.scheduler, speeds)]
    if work := launch.work:
        blocks = prod(launch.grid or (1,))
        times += [
            speeds.l2_us(work.l2_sectors * SECTOR_BYTES),
            _issue_us(work, speeds.hardware.sms, speeds),
            _one_block_us(work, speeds) * blocks / max(work.resident_blocks, 1),
            speeds.cycles_us(blocks / _BLOCKS_PER_CYCLE),
        ]
    alone = generated(segment, launch, speeds)
    return MemberCost(
        alone, min(max(times) + spill_us(launch, speeds), alone.us - speeds.launch_us)
    )


def merged(members: Sequence[MemberCost], speeds: Speeds) -> Estimate:
    """Estimate a merged kernel. Its members overlap only where they leave the GPU partly idle."""
    longest = max((each.alone for each in members), key=lambda each: each.us)
    us = max(longest.us, speeds.launch_us + sum(each.filling_us for each in members))
    ratio = us / longest.us
    return Estimate(us, longest.low_us * ratio, longest.high_us * ratio, longest.bound)


def spill_us(launch: Launch, speeds: Speeds) -> float:
    """Estimate the time of a kernel's spills, which are written through to L2."""
    threads = prod(launch.grid or (1,)) * prod(launch.block or (1,))
    passes = launch.work.passes if launch.work else 1
    spilled = (launch.spill_bytes or 0) * threads * passes
    return speeds.l2_us(spilled)


def vectorized_us(segment: Segment, launch: Launch, speeds: Speeds) -> float:
    """Estimate the least time for a kernel if all its accesses were wide. Its arithmetic stays."""
    arithmetic = waiting = 0.0
    if launch.work:
        arithmetic = peaks.units_us([launch.work], speeds)
        waiting = _synchronization_us(launch.work, speeds)
    in_l2 = l2.share_of_segment(segment, speeds)
    memory = _memory_us(segment.bytes, in_l2, segment.scheduler, speeds)
    return speeds.launch_us + max(memory, arithmetic) + spill_us(launch, speeds) + waiting


def _kind(segment: Segment) -> str:
    """Return a segment's scheduler. A hand schedule that reduces nothing counts as pointwise."""
    return (
        "pointwise" if segment.scheduler == MANUAL and not segment.reductions else segment.scheduler
    )


def _estimate(
    times: dict[Bound, float],
    with_warm_l2: dict[Bound, float],
    speeds: Speeds,
    factors: tuple[float, float],
    waiting_us: float = 0.0,
) -> Estimate:
    longest = greatest(times)
    us = speeds.launch_us + waiting_us + times[longest]
    low = speeds.launch_us * min(factors[0], _LAUNCH_WITHOUT_GAP)
    low += (waiting_us + max(with_warm_l2.values())) * factors[0]
    parts: dict[Bound, float] = {"launch": speeds.launch_us, "latency": waiting_us}
    parts[longest] = parts.get(longest, 0) + times[longest]
    return Estimate(us, low, us * factors[1], greatest(parts))


def _weighted_bytes(segment: Segment) -> float:
    """Return a segment's bytes, plus what unused parts of sectors and narrow accesses cost."""
    tensors = (*segment.inputs, *segment.outputs)
    bases = Counter(each.base for each in tensors)

    def weighted(tensor: Tensor) -> float:
        size = tensor.sector_bytes or tensor.bytes
        if bases[tensor.base] > 1:  # views of one tensor may use up each other's sectors
            size = min(size, max(tensor.bytes, tensor.base_bytes // bases[tensor.base]))
        return size / (_SCALAR_SHARE if tensor.vector_width == 1 else 1)

    plain = sum(each.bytes for each in tensors)
    return segment.bytes * sum(map(weighted, tensors)) / plain if plain else segment.bytes


def _memory_us(size: float, in_l2: float, scheduler: str, speeds: Speeds) -> float:
    """Return the time of the bytes that are not in L2. All of them still pass through L2."""
    cold = transfer_us(size, scheduler, speeds)
    return max(cold * (1 - in_l2), min(cold, speeds.l2_us(size)))


def _warm_us(size: float, cold_us: float, speeds: Speeds) -> float:
    """Return the memory time if L2 holds the data already, as it may if the data fits."""
    if size > speeds.hardware.l2_bytes:
        return cold_us
    return min(cold_us, speeds.l2_us(size))


def _issue_us(work: Work, sms: int, speeds: Speeds) -> float:
    """Return the time to issue the instructions. L1 serves four sectors in a cycle."""
    issued = speeds.cycles_us(max(work.slots / _SLOTS_PER_CYCLE, work.sectors / 4))
    return max(issued, peaks.units_us([work], speeds) * speeds.hardware.sms) / sms


def _one_block_us(work: Work, speeds: Speeds) -> float:
    """Return the time of a block that no other slows."""
    cycles = work.warp_slots * _CYCLES_PER_SLOT + work.barriers * _CYCLES_PER_BARRIER
    return work.round_trips * speeds.latency_us + speeds.cycles_us(cycles)


def _synchronization_us(work: Work, speeds: Speeds) -> float:
    """Return the time in which blocks wait for each other, and a few sum up the others' parts."""
    trips = work.grid_syncs * _TRIPS_PER_GRID_SYNC + work.final_trips * _L2_SHARE_OF_LATENCY
    return trips * speeds.latency_us
