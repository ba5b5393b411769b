"""Choosing and ordering what a report shows: variants, findings and cuts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from fusionlab.analysis.sweeps import case_key, segmentation_key
from fusionlab.analysis.times import known_us
from fusionlab.model.result import HORIZONTAL_MISS, Cut, Finding, Result, Tensor

MAX_MESSAGE_LENGTH = 200  # in a headline; errors that start alike this far are one
_MINOR_SHARE, _MINOR_US = 0.1, 1.0
_CHEAP_MISS_SHARE = 0.15


@dataclass(frozen=True)
class Headline:
    """A failure or a finding for the first screen, from the variant where it costs most."""

    variant: int  # its index among the results
    subject: Finding | str  # an error or a missed expectation is its message
    others: int  # how many more variants of the case have it


def is_minor(finding: Finding) -> bool:
    """Whether a finding saves too little for the first screen. Misses are always shown."""
    is_small = finding.stake_us < _MINOR_US or (finding.share or 1) < _MINOR_SHARE
    return is_small and finding.kind != HORIZONTAL_MISS


def is_worth_merging(miss: Finding, result: Result) -> bool | None:
    """Whether a miss costs a notable share of the time. None if the whole time is not known."""
    if miss.share is None or (result.time and result.time.unknown_calls):
        return None
    return miss.share >= _CHEAP_MISS_SHARE


def in_report_order(results: Sequence[Result]) -> tuple[Result, ...]:
    """Sort the many fusions of one script by the time of all their calls. Leave others as is."""
    runs = {(r.file, r.gpu, r.toolchain, str(r.params.get("dtype"))) for r in results}
    if len(runs) > 1 or len(results) < 3 or not all(result.calls for result in results):
        return tuple(results)
    return tuple(sorted(results, key=lambda result: -(result.calls or 1) * known_us(result)))


def headlines(results: Sequence[Result]) -> list[Headline]:
    """Return failures, then misses, then other findings by their stake; each once for a case."""
    occurrences: dict[object, list[tuple[int, Finding | str]]] = defaultdict(list)
    for index, result in enumerate(results):
        for message in filter(None, [result.error, *result.missed]):
            start = " ".join(message.split())[:MAX_MESSAGE_LENGTH]
            occurrences[case_key(result), start].append((index, message))
        for finding in result.findings:
            if not is_minor(finding):
                occurrences[case_key(result), finding.kind].append((index, finding))
    found = []
    for alike in occurrences.values():
        index, subject = max(alike, key=lambda occurrence: _priority(occurrence[1]))
        variants = {variant for variant, _ in alike}
        found.append(Headline(index, subject, others=len(variants) - 1))
    return sorted(found, key=lambda headline: _priority(headline.subject), reverse=True)


def equally_segmented(results: Sequence[Result]) -> list[list[int]]:
    """Group the indices of a case's variants that were cut the same way and did not fail."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index, result in enumerate(results):
        key = (case_key(result), segmentation_key(result)) if result.passed else index
        groups[key].append(index)
    return list(groups.values())


def cuts_by_cost(result: Result) -> list[tuple[Cut, int]]:
    """Return each cut with the bytes that it costs, the most first.

    A tensor that crosses costs nothing if it is only a view of an input.
    """
    inputs = {t.base for segment in result.segments for t in segment.inputs if t.role == "input"}
    costs = [
        (cut, sum(t.bytes for t in crossing_tensors(cut, result) if t.base not in inputs))
        for cut in result.cuts
    ]
    return sorted(costs, key=lambda pair: -pair[1])


def crossing_tensors(cut: Cut, result: Result) -> list[Tensor]:
    return [t for t in result.segments[cut.consumer].inputs if t.name in cut.tensors]


def _priority(subject: Finding | str) -> tuple[int, float]:
    if isinstance(subject, str):
        return 2, 0
    return (1 if subject.kind == HORIZONTAL_MISS else 0), subject.stake_us
