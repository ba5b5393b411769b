"""Two runs, variant by variant."""

import difflib
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from fusionlab.analysis import findings
from fusionlab.model.result import Result, Time

_TOLERANCE = 0.02  # medians that are closer than this are the same
_NOISY = 0.05  # an interquartile range beyond this share of the median hides small changes
_FEWEST_SAMPLES = 5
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
    """In the order of `after`, then what only `before` has."""
    partners: dict[int, int] = {}
    free = list(range(len(before)))
    for key in _KEYS:
        waiting: dict[Any, list[int]] = {}
        for index in free:
            waiting.setdefault(key(before[index]), []).append(index)
        for index, result in enumerate(after):
            if index not in partners and waiting.get(key(result)):
                partners[index] = waiting[key(result)].pop(0)
        free = sorted(index for indices in waiting.values() for index in indices)
    # Where a case has one variant on each side, or each run has just one, those two are meant.
    for index, result in enumerate(after):
        if index in partners:
            continue
        same = [
            i
            for i, other in enumerate(before)
            if other.case == result.case or len(before) == len(after) == 1
        ]
        is_alone = sum(other.case == result.case for other in after) == 1
        if is_alone and len(same) == 1 and same[0] in free:
            partners[index] = same[0]
            free.remove(same[0])
    matched = [Pair(before[partners[i]] if i in partners else None, r) for i, r in enumerate(after)]
    return matched + [Pair(before[index], None) for index in free]


def time_verdict(before: Time | None, after: Time | None) -> str:
    """Faster, slower, same or ambiguous for two measurements; otherwise why there is no verdict."""
    if before is None or after is None or before.us is None or after.us is None:
        return "unknown"
    if before.kind != after.kind:
        return "not compared"
    if before.kind == "estimated":
        return "estimates"
    if min(len(before.samples_us), len(after.samples_us)) < _FEWEST_SAMPLES:
        return "ambiguous"
    (low, old, high), (new_low, new, new_high) = (
        statistics.quantiles(t.samples_us) for t in (before, after)
    )
    if abs(new - old) <= _TOLERANCE * old:
        return "same" if max(high - low, new_high - new_low) <= _NOISY * old else "ambiguous"
    return "faster" if new_high < low else "slower" if new_low > high else "ambiguous"


def cuda_diff(before: Result, after: Result) -> str:
    old, new = (_normalised(each) for each in (before, after))
    return "\n".join(difflib.unified_diff(old, new, "before", "after", lineterm=""))


def _normalised(result: Result) -> list[str]:
    """Generated names lose their numbers, which one more variable would shift throughout."""
    code = "\n".join(segment.cuda for segment in result.segments if segment.cuda)
    code = re.sub(r"\b(nvfuser_\w+?_f\d+_c\d+_r\d+_g\d+|kernel\d+)\b", "kernel", code)
    return re.sub(r"(?<![\w.])(T|[abcdfis]|ptr)\d+\b", r"\1#", code).splitlines()


def _regressions(before: Result, after: Result) -> Iterator[str]:
    if before.status == "ok" != after.status:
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
    weighty = (finding.kind for finding in after.findings if not findings.is_trifle(finding))
    yield from (f"new {kind}" for kind in dict.fromkeys(weighty) if kind not in old)
