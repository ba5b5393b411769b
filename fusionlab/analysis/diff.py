"""Comparing two runs, variant by variant."""

import difflib
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from fusionlab.analysis import ranking
from fusionlab.model.result import Result, Time

_TOLERANCE = 0.02  # medians that are closer than this are the same
_NOISY = 0.05  # an interquartile range beyond this share of the median hides small changes
_MIN_SAMPLES = 5
_MORE_BYTES = 1.01

# From the strictest way of telling that two results are the same variant to the loosest.
_KEYS: tuple[Callable[[Result], Any], ...] = (
    lambda r: (r.file, r.label, r.gpu.name, r.toolchain.name),
    lambda r: (r.file, r.label, r.gpu.name),
    lambda r: (r.file, r.label, r.toolchain.name),
    lambda r: (PurePath(r.file).name, r.label),
    lambda r: r.label,
)


@dataclass(frozen=True)
class Pair:
    before: Result | None
    after: Result | None

    def regressions(self) -> list[str]:
        return list(_regressions(self.before, self.after)) if self.before and self.after else []


def pairs(before: Sequence[Result], after: Sequence[Result]) -> list[Pair]:
    """Pair the variants of two runs, in the order of `after`, then those only in `before`."""
    partners: dict[int, int] = {}
    unpaired = list(range(len(before)))
    for key in _KEYS:
        by_key: dict[Any, list[int]] = {}
        for index in unpaired:
            by_key.setdefault(key(before[index]), []).append(index)
        for index, result in enumerate(after):
            if index not in partners and by_key.get(key(result)):
                partners[index] = by_key[key(result)].pop(0)
        unpaired = sorted(index for indices in by_key.values() for index in indices)
    # Where a case has one variant on each side, or each run has just one, those two are a pair.
    for index, result in enumerate(after):
        if index in partners:
            continue
        same = [
            i
            for i, other in enumerate(before)
            if other.case == result.case or len(before) == len(after) == 1
        ]
        is_alone = sum(other.case == result.case for other in after) == 1
        if is_alone and len(same) == 1 and same[0] in unpaired:
            partners[index] = same[0]
            unpaired.remove(same[0])
    matched = [Pair(before[partners[i]] if i in partners else None, r) for i, r in enumerate(after)]
    return matched + [Pair(before[index], None) for index in unpaired]


def time_verdict(before: Time | None, after: Time | None) -> str:
    """Return "faster", "slower", "same" or "ambiguous", or else why the times have no verdict."""
    if before is None or after is None or before.us is None or after.us is None:
        return "unknown"
    if before.kind != after.kind:
        return "not compared"
    if before.kind == "estimated":
        return "estimates"
    if min(len(before.samples_us), len(after.samples_us)) < _MIN_SAMPLES:
        return "ambiguous"
    (low, old, high), (new_low, new, new_high) = (
        statistics.quantiles(t.samples_us) for t in (before, after)
    )
    if abs(new - old) <= _TOLERANCE * old:
        return "same" if max(high - low, new_high - new_low) <= _NOISY * old else "ambiguous"
    if new_high < low:
        return "faster"
    return "slower" if new_low > high else "ambiguous"


def cuda_diff(before: Result, after: Result) -> str:
    old, new = (_normalised(each) for each in (before, after))
    return "\n".join(difflib.unified_diff(old, new, "before", "after", lineterm=""))


def _normalised(result: Result) -> list[str]:
    """Return the CUDA without the numbers in generated names, which any change would shift."""
    code = "\n".join(segment.cuda for segment in result.segments if segment.cuda)
    code = re.sub(r"\b(nvfuser_\w+?_f\d+_c\d+_r\d+_g\d+|kernel\d+)\b", "kernel", code)
    return re.sub(r"(?<![\w.])(T|[abcdfis]|ptr)\d+\b", r"\1#", code).splitlines()


def _regressions(before: Result, after: Result) -> Iterator[str]:
    if before.status == "ok" and after.status != "ok":
        yield after.status
    if before.status != "ok" or after.status != "ok":
        return
    if after.kernels > before.kernels:
        yield "more kernels"
    if after.bytes > before.bytes * _MORE_BYTES:
        yield "more bytes"
    if time_verdict(before.time, after.time) == "slower":
        yield "slower"
    old = {finding.kind for finding in before.findings}
    major = (finding.kind for finding in after.findings if not ranking.is_minor(finding))
    yield from (f"new {kind}" for kind in dict.fromkeys(major) if kind not in old)
