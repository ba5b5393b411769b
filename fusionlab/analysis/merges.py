"""Choosing the generated kernels that share a launch, from their blocks and registers.

`run` reckons a miss with this, and `merge` builds what it chooses. docs/merge.md has the rules.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod

from fusionlab.analysis import occupancy
from fusionlab.analysis.dependencies import Reachability, needs_of
from fusionlab.analysis.occupancy import REGISTER_STEP, divided_up, rounded_up
from fusionlab.analysis.times import kernels
from fusionlab.analysis.times.architectures import Speeds, speeds_of
from fusionlab.analysis.times.segments import is_library
from fusionlab.formatting import format_ranges, join_with_and
from fusionlab.ir.ops import RANDOM
from fusionlab.ir.places import format_lines
from fusionlab.ir.program import Op, Program, Ref, ScalarInput, TensorInput
from fusionlab.results.hardware import WARP_SIZE
from fusionlab.results.merged import SHARED_ALIGNMENT, Merge
from fusionlab.results.result import Launch, Profile, Segment

_OLDEST_TORCH = (2, 4)  # the first with `torch.library.register_fake`
_BARRIERS = 16  # of a block
_PLAIN_SHARED_BYTES = 48 * 1024
_MAX_PARAMETERS = 32764 // 8
_MAX_THREADS = 1024
_MAX_MORE_REGISTERS = 40  # than a member needs alone; each step towards that costs a compile
# The instructions in which a warp finds its kernel, and its indices there.
_DISPATCH_SLOTS, _SLOTS_PER_HALVING, _SLOTS_TO_PACK = 2, 6, 6
# What a kernel's CUDA may show. With the first kind, no module can be written at all.
_OBSTACLES = {
    r"\bTensorMap\b": "uses TMA, whose descriptors only nvFuser makes",
    r"\b(argsort|topk|scan)::": "sorts or scans with CUB, whose headers the module would lack",
}
COOPERATIVE = "is a cooperative launch, whose blocks must all be resident at once"
CLUSTERED = "is launched in clusters"
_ALONE = {
    r"ParallelReduce|grid_sync::sync|grid_broadcast::": COOPERATIVE,
    r"\bcluster::|__cluster_dims__": CLUSTERED,
    r"__launch_bounds__": "has launch bounds of its own",
}


@dataclass(frozen=True)
class Evidence:
    """What `merge` has learned by tracing and compiling, which a profile does not tell."""

    needs: Mapping[int, Collection[int]] = field(default_factory=dict)  # earlier segments
    registers: Mapping[int, int] = field(default_factory=dict)  # that a segment needs if merged
    alone: Mapping[int, str] = field(default_factory=dict)  # why, as a clause after its name


@dataclass(frozen=True)
class Choice:
    merges: tuple[Merge, ...]
    declined: tuple[str, ...]  # sentences on why independent kernels stay apart


def obstacle(profile: Profile) -> str | None:
    """Return why no module can compute this fusion, as a clause."""
    if tuple(map(int, re.findall(r"\d+", profile.toolchain.torch)[:2])) < _OLDEST_TORCH:
        return "the module needs torch 2.4 or later"
    if profile.program and (why := _obstacle_in(profile.program)):
        return why
    for index, segment in enumerate(profile.segments):
        if why := _shown_by(segment, _OBSTACLES):
            return f"the kernel of segment {index} {why}"
    return None


def _obstacle_in(program: Program) -> str | None:
    if random := [op for op in program.ops if op.name in RANDOM or _has_dropout(op, program)]:
        names = join_with_and(list(dict.fromkeys(f"`{op.name}`" for op in random)))
        where = f" ({lines})" if (lines := format_lines(random)) else ""
        return f"it has random ops, {names}{where}, whose seeds only nvFuser can draw"
    tensors = {i: each for i, each in enumerate(program.inputs) if isinstance(each, TensorInput)}
    if not tensors:
        return "no input is a tensor, from which a module would learn its GPU"
    for position, given in enumerate(program.inputs):
        if isinstance(given, ScalarInput) and isinstance(given.value, complex):
            return f"input {position} is a complex number, which a module cannot pass"
        if isinstance(given, TensorInput) and given.device == "cpu":
            return f"input {position} is a tensor on the CPU; pass a number or a CUDA tensor"
    shared = {i: each for i, each in tensors.items() if each.storage is not None}
    for updated in shared.keys() & program.updates.values():
        own = shared[updated]
        for position, other in shared.items():
            is_near = other.offset < own.span and own.offset < other.span
            if position != updated and other.storage == own.storage and is_near:
                return f"input {updated} is updated, and input {position} lies in the same memory"
    return None


def _has_dropout(op: Op, program: Program) -> bool:
    if not isinstance(rate := op.arguments.get("dropout_p"), Ref):
        return bool(rate)
    given = dict(zip(program.input_values, program.inputs, strict=True)).get(rate.id)
    return bool(getattr(given, "value", program.producers()[rate.id].arguments.get("value")))


def generated_launch(segment: Segment) -> Launch:
    return next(each for each in segment.launches if each.origin == "generated")


def merged_segment(merge: Merge, separate: Profile, after: Profile) -> Segment:
    """Return the module's segment that does a merge."""
    wanted = separate.segments[merge.members[0]].cuda
    return next(each for each in after.segments if each.members and each.members[0].cuda == wanted)


def choose(profile: Profile, evidence: Evidence | None = None) -> Choice:
    """Grow groups in running order. A kernel joins the first group to which it adds a gain."""
    evidence, speeds = evidence or Evidence(), speeds_of(profile.gpu)
    needs = enumerate(needs_of(profile.segments))
    paths = Reachability([{*own, *evidence.needs.get(index, ())} for index, own in needs])
    left = [
        _Member(index, each, evidence, speeds)
        for index, each in enumerate(profile.segments)
        if each.is_generated and not is_library(each)
    ]
    merges: list[Merge] = []
    declined: dict[str, set[int]] = defaultdict(set)
    while left:
        group, best = [left.pop(0)], None
        for other in list(left):
            if not paths.is_independent(other.index, (each.index for each in group)):
                continue
            tried = _best_block([*group, other], speeds)
            if isinstance(tried, _Block) and tried.gain_us > (best.gain_us if best else 0):
                group, best = [*group, other], tried
                left.remove(other)
            else:
                why = tried if isinstance(tried, str) else tried.why_no_gain
                declined[why] |= {group[0].index, other.index}
        if best:
            merges.append(best.as_merge())
            paths.join(merges[-1].members)
    sentences = (f"{format_ranges('Segment', i)} stay apart: {why}." for why, i in declined.items())
    return Choice(tuple(merges), tuple(sentences))


def _shown_by(segment: Segment, signs: Mapping[str, str]) -> str | None:
    return next((why for sign, why in signs.items() if re.search(sign, segment.cuda or "")), None)


class _Member:
    """One generated kernel, as nvFuser launches it."""

    def __init__(self, index: int, segment: Segment, evidence: Evidence, speeds: Speeds) -> None:
        self.index, self._segment, self._speeds = index, segment, speeds
        self._launch = launch = generated_launch(segment)
        self.blocks, self.threads = prod(launch.grid or ()), prod(launch.block or ())
        self.registers = evidence.registers.get(index, launch.registers or 0)
        self.shared = rounded_up(launch.shared_bytes or 0, SHARED_ALIGNMENT)
        self.per_sm = occupancy.blocks_of(launch, speeds.hardware)
        self.us = kernels.generated(segment, launch, speeds).us
        self.busy_us = max(launch.us or 0, self.us) - speeds.launch_us
        self.alone = evidence.alone.get(index) or _shown_by(segment, _ALONE)
        head, _, body = (segment.cuda or "").partition(") {")
        self.parameters = len(re.findall(r", \D", head)) + 1
        self._can_pack = not (self.threads % WARP_SIZE or re.search(r"(?<!n )__shared__", body))
        self._costs: dict[tuple[int, ...], kernels.MemberCost] = {}

    def pack(self, threads: int) -> int:
        """Return how many of its blocks such a block holds. Each has whole warps, and a barrier."""
        most = min(threads // self.threads, _BARRIERS, _PLAIN_SHARED_BYTES // max(self.shared, 1))
        return max(most, 1) if self._can_pack else 1

    def cost(self, threads: int, per_sm: int, halvings: int) -> kernels.MemberCost:
        """Estimate its part of a merged kernel, where a warp finds it in so many halvings."""
        if (key := (threads, per_sm, halvings)) not in self._costs:
            pack, work = self.pack(threads), self._launch.work
            blocks = divided_up(self.blocks, pack)
            slots = _DISPATCH_SLOTS + _SLOTS_PER_HALVING * halvings
            slots += _SLOTS_TO_PACK * (threads != self.threads)
            work = work and replace(
                work,
                slots=work.slots + slots * blocks * threads // WARP_SIZE,
                warp_slots=work.warp_slots + slots,
                resident_blocks=per_sm * self._speeds.hardware.sms,
            )
            launch = replace(self._launch, grid=(blocks,), block=(threads,), work=work)
            self._costs[key] = kernels.as_member(self._segment, launch, self._speeds)
        return self._costs[key]

    def risk_us(self, per_sm: int) -> float:
        """Return the most that it loses with so many of its blocks on an SM."""
        sms = self._speeds.hardware.sms
        before, after = (min(self.blocks, each * sms) for each in (self.per_sm, per_sm))
        return self.busy_us * max(before / after - 1, 0)


class _Block:
    """A merged kernel whose blocks have so many threads."""

    def __init__(self, members: Sequence[_Member], threads: int, speeds: Speeds) -> None:
        self._members, self._threads, self._gpu = members, threads, speeds.hardware
        self._packs = {each: each.pack(threads) for each in members}
        self._shared = max(each.shared * pack for each, pack in self._packs.items())
        self._registers = max(each.registers for each in members)
        self._per_sm = per_sm = max(self._blocks_per_sm(self._registers), 1)
        halvings = (len(members) - 1).bit_length() - 1
        costs = [each.cost(threads, per_sm, halvings) for each in members]
        self._saved_us = sum(each.us for each in members) - kernels.merged(costs, speeds).us
        self._risks = {each: each.risk_us(per_sm * pack) for each, pack in self._packs.items()}
        self.gain_us = self._saved_us - sum(self._risks.values())

    @property
    def why_no_gain(self) -> str:
        loser = max(self._risks, key=self._risks.__getitem__)
        if not self._risks[loser]:
            return "choosing each block's code would cost more than the saved launch"
        warps = divided_up(loser.threads, WARP_SIZE)
        before, after = loser.per_sm * warps, self._per_sm * self._packs[loser] * warps
        return (
            f"segment {loser.index} would lose occupancy, from {before} warps on an SM to {after}"
        )

    def as_merge(self) -> Merge:
        """Allow as many registers as cost no occupancy that the grid could use."""
        blocks = sum(divided_up(each.blocks, pack) for each, pack in self._packs.items())
        wanted = min(self._per_sm, divided_up(blocks, self._gpu.sms))
        steps = range(occupancy.most_registers(self._threads), self._registers, -1)
        registers = next((n for n in steps if self._blocks_per_sm(n) >= wanted), self._registers)
        members, packs = (each.index for each in self._members), self._packs.values()
        return Merge(tuple(members), tuple(packs), self._threads, registers, self._saved_us)

    def _blocks_per_sm(self, registers: int) -> int:
        return occupancy.blocks_per_sm(self._threads, registers, self._shared, self._gpu)


def _best_block(members: Sequence[_Member], speeds: Speeds) -> _Block | str:
    """Return the merged kernel that gains most, or why there is none."""
    if alone := next((each for each in members if each.alone), None):
        return f"segment {alone.index} {alone.alone}"
    if sum(each.parameters for each in members) > _MAX_PARAMETERS:
        return "one launch cannot take so many arguments"
    heaviest = max(members, key=lambda each: each.registers)
    widest = rounded_up(max(each.threads for each in members), WARP_SIZE)
    # A block of 480 threads holds one of 256, and a block of 512 holds two.
    sizes = sorted({widest, min(1 << (widest - 1).bit_length(), _MAX_THREADS)})
    if not (sizes := [n for n in sizes if occupancy.most_registers(n) >= heaviest.registers]):
        return (
            f"segment {heaviest.index} would spill, as it needs {heaviest.registers} registers "
            f"and a block of {widest} threads leaves {occupancy.most_registers(widest)}"
        )
    return max((_Block(members, n, speeds) for n in sizes), key=lambda each: each.gain_us)


def after_spills(merge: Merge, profile: Profile, evidence: Evidence) -> Evidence:
    """Note that a merge needs more registers than it was given. Its heaviest member is blamed."""

    own = {i: generated_launch(profile.segments[i]).registers or 0 for i in merge.members}
    blamed = max(own, key=lambda index: evidence.registers.get(index, own[index]))
    more = merge.max_registers + REGISTER_STEP
    if more > own[blamed] + _MAX_MORE_REGISTERS:
        why = "would spill registers in a merged kernel"
        return replace(evidence, alone={**evidence.alone, blamed: why})
    return replace(evidence, registers={**evidence.registers, blamed: more})
