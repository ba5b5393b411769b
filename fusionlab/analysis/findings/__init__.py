"""The findings: what is worth saying about a profile, each with the time that it could save."""

from collections.abc import Mapping
from dataclasses import replace

from fusionlab.analysis.findings import copies, kernels, misses, overflow, savings, traffic, vectors
from fusionlab.analysis.findings.savings import FindingKind
from fusionlab.results.result import HORIZONTAL_MISS, NVFUSER, OVERFLOW, Finding, Profile, Reason

_TABLE = (
    FindingKind(HORIZONTAL_MISS, misses.horizontal_misses, needs_several_segments=True),
    FindingKind("large-intermediate", traffic.large_intermediates, needs_several_segments=True),
    FindingKind("repeated-read", traffic.repeated_reads, needs_several_segments=True),
    FindingKind("view-copy", copies.view_copies),
    FindingKind("update-copy", copies.update_copies, needs_several_segments=True),
    FindingKind("aten-fallback", kernels.aten_fallbacks),
    FindingKind("not-vectorized", vectors.unvectorized),
    FindingKind("register-spill", kernels.register_spills),
    FindingKind("wide-output", traffic.wide_outputs),
    FindingKind(OVERFLOW, overflow.overflows, is_about_time=False),
)
KINDS = {kind.name: kind for kind in _TABLE}
ABOUT_TIME = [kind.name for kind in _TABLE if kind.is_about_time]  # what searches can work on


def find(
    profile: Profile, refused: Mapping[tuple[int, ...], Reason | None] | None = None
) -> tuple[Finding, ...]:
    """Return an overflow, then the others by their savings. `refused` has nvFuser's reasons."""
    # The findings about time are advice on a definition under nvFuser's own schedules.
    kinds = [kind for kind in _TABLE if profile.plan == NVFUSER or not kind.is_about_time]
    claims = [claim for kind in kinds for claim in kind.find(profile, kind)]
    findings = [
        replace(each, reason=refused.get(each.segments)) if refused and each.relation else each
        for each in savings.without_overlap(claims, profile)
    ]
    shared = [_with_share(each, profile) for each in findings]
    return tuple(sorted(shared, key=lambda each: (not each.is_overflow, -each.stake_us)))


def _with_share(finding: Finding, profile: Profile) -> Finding:
    """Cap the finding's saving at the whole time, and add its share of that time."""
    total = profile.time.us if profile.time else None
    if not total or finding.kind == OVERFLOW:
        return replace(finding, stake_us=round(finding.stake_us, 2))
    saving = min(finding.stake_us, total)
    return replace(finding, stake_us=round(saving, 2), share=round(saving / total, 4))
