"""All that is worth saying about a result, ranked by the time at stake."""

from dataclasses import replace

from fusionlab.analysis import costs, misses
from fusionlab.model.result import Finding, Result

KINDS = {
    misses.KIND: misses.find,
    "large-intermediate": costs.large_intermediates,
    "repeated-read": costs.repeated_reads,
    "view-copy": costs.view_copies,
    "aten-fallback": costs.aten_fallbacks,
    "not-vectorized": costs.unvectorized,
    "register-spill": costs.register_spills,
    "wide-output": costs.wide_outputs,
}
BETWEEN_SEGMENTS = {misses.KIND, "large-intermediate", "repeated-read"}
OF_UNKNOWN_COST = {"not-vectorized", "register-spill"}  # their stake is the kernels' whole time
_TRIFLE_SHARE, _TRIFLE_US = 0.1, 1.0


def find(result: Result) -> tuple[Finding, ...]:
    found = [_priced(finding, result) for look in KINDS.values() for finding in look(result)]
    return tuple(sorted(found, key=lambda finding: -finding.stake_us))


def is_trifle(finding: Finding) -> bool:
    """A miss never is: that it costs little is an answer too."""
    is_small = finding.stake_us < _TRIFLE_US or (finding.share or 1) < _TRIFLE_SHARE
    return is_small and finding.kind != misses.KIND


def _priced(finding: Finding, result: Result) -> Finding:
    total = result.time.us if result.time else None
    stake = min(finding.stake_us, total) if total else finding.stake_us
    return replace(
        finding, stake_us=round(stake, 2), share=round(stake / total, 4) if total else None
    )
