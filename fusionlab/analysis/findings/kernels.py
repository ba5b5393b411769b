"""Findings about ops that are left to ATen, and about kernels that spill."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fusionlab.analysis.findings import savings
from fusionlab.analysis.findings.copies import is_update_copy, only_copies
from fusionlab.analysis.findings.savings import Claim, FindingKind
from fusionlab.analysis.occupancy import MAX_REGISTERS
from fusionlab.analysis.times.architectures import Speeds
from fusionlab.analysis.times.kernels import transfer_us
from fusionlab.formatting import join_with_and, pluralize
from fusionlab.ir.ops import VIEWS
from fusionlab.results.result import Finding, Profile, Segment


def aten_fallbacks(profile: Profile, kind: FindingKind) -> Iterator[Claim]:
    """Find the ops that nvFuser leaves to ATen, other than products and copies."""
    fusible = savings.fusible_segments(profile)
    found = {i: s for i, s in fusible.items() if not s.is_generated and not only_copies(s)}
    found = {i: s for i, s in found.items() if not is_update_copy(s)}
    if found:
        names = sorted({f"`{op.op}`" for s in found.values() for op in s.ops if op.op not in VIEWS})
        kernels = pluralize(sum(len(segment.launches) for segment in found.values()), "kernel")
        summary = (
            f"nvFuser leaves {join_with_and(names)} to ATen, in {kernels} with which nothing "
            "can fuse"
        )
        title = f"{join_with_and(names)} in ATen, fused with nothing"
        remedy = "write it with other ops, or ask nvFuser's maintainers to generate it"
        finding = Finding(kind.name, tuple(found), summary, title=title, remedy=remedy)
        is_alone = len(fusible) == 1  # nvFuser leaves a lone op to ATen, whatever its sizes
        if allowances := [] if is_alone else savings.static_sizes_if_of_use(found, profile):
            remedy = "declare static sizes, with which nvFuser may generate it"
            finding = replace(finding, remedy=remedy, fix_with=kind.fix_options(*allowances))
        claim = savings.for_kernels(finding, profile, partial(_if_fused_us, is_alone))
        yield replace(claim, is_actionable=not is_alone)


def _if_fused_us(is_alone: bool, segment: Segment, speeds: Speeds) -> float:
    """Return the time of the fusion's own inputs and outputs, and the launch of a lone kernel."""
    kept = sum(t.bytes for t in (*segment.inputs, *segment.outputs) if t.role != "intermediate")
    return transfer_us(kept, "pointwise", speeds) + (speeds.launch_us if is_alone else 0)


def register_spills(profile: Profile, kind: FindingKind) -> Iterator[Claim]:
    """Find kernels for which ptxas reports spills."""
    found = {i: s for i, s in savings.fusible_segments(profile).items() if _spill_bytes(s)}
    if found:
        summary = (
            f"{savings.kernels_that(list(found), 'spills', 'spill')} registers to memory, "
            f"up to {max(map(_spill_bytes, found.values()))} bytes in each thread"
        )
        title, remedy = "registers spill to memory", "report it, with the scheduler's parameters"
        if any(0 < (k.registers or 0) < MAX_REGISTERS for s in found.values() for k in s.launches):
            remedy = f"try `--set maxrregcount={MAX_REGISTERS}`, and report it if that helps"
        finding = Finding(kind.name, tuple(found), summary, title=title, remedy=remedy)
        yield savings.for_kernels(finding, profile, _without_spills_us)


def _without_spills_us(segment: Segment, speeds: Speeds) -> float:
    launches = tuple(replace(launch, spill_bytes=0) for launch in segment.launches)
    return savings.estimated_us(replace(segment, launches=launches), speeds)


def _spill_bytes(segment: Segment) -> int:
    return max(launch.spill_bytes or 0 for launch in segment.launches)
