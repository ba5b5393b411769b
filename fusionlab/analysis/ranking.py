"""Choosing and ordering what a report shows: variants, findings and cuts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from fusionlab.analysis.sweeps import case_key, segmentation_key
from fusionlab.analysis.times import known_us
from fusionlab.results.result import Cut, Finding, Result, Tensor

MAX_MESSAGE_LENGTH = 200  # on the first screen; errors that start alike this far are one
_MINOR_SHARE, _MINOR_US = 0.1, 1.0
_MINOR_STEP_SHARE = 0.005
_MAX_HEADLINES = 6  # besides misses; and so many misses of models
_MIN_REPEATS = 3
_MAX_SECTIONS, _MAX_FAILED_SECTIONS = 3, 5


@dataclass(frozen=True)
class Headline:
    """A finding for the first screen, from the variant where it costs most."""

    variant: int  # its index among the results
    finding: Finding  # with the savings and lines of those that are alike
    alike: int  # how many more of the variant's findings it stands for
    others: int = 0  # how many more variants of the case have it


@dataclass(frozen=True)
class ListedFailure:
    """An error or a missed expectation, for the first screen."""

    variant: int
    message: str
    others: int  # how many more variants of the case have it


def is_minor(finding: Finding, result: Result | None = None) -> bool:
    """Whether a finding saves too little for the first screen.

    A miss is never minor, and so neither is a finding that saves more than its variant's miss.
    """
    misses = result.horizontal_misses if result else ()
    beats_miss = any(0 < miss.stake_us < finding.stake_us for miss in misses)
    return _saves_little(finding, result) and not (finding.is_miss or beats_miss)


def step_share(finding: Finding, result: Result) -> float | None:
    """Return what a finding of a model could save of its whole step, over all calls."""
    model = result if result.directions else result.model
    step_us = known_us(model) if model else 0
    return finding.stake_us * (result.calls or 1) / step_us if step_us else None


def in_report_order(results: Sequence[Result]) -> tuple[Result, ...]:
    """Sort a script's many fusions, and a model's regions, by the time of all their calls."""
    if any(each.directions for each in results):
        return tuple(_with_regions_after_models(results))
    runs = {(r.file, r.gpu, r.toolchain, str(r.params.get("dtype"))) for r in results}
    if len(runs) > 1 or len(results) < 3 or not all(r.calls and not r.region for r in results):
        return tuple(results)
    return tuple(sorted(results, key=total_us, reverse=True))


def total_us(result: Result) -> float:
    return (result.calls or 1) * known_us(result)


def _with_regions_after_models(results: Sequence[Result]) -> Iterator[Result]:
    """Give each region its model. A model's regions follow it in the results."""
    groups: list[list[Result]] = []
    for each in results:
        model = groups[-1][0] if groups else each
        is_own = each.region and (each.region.model, each.params) == (model.case, model.params)
        if is_own and model.directions:
            groups[-1].append(replace(each, model=model))
        else:
            groups.append([each])
    for first, *regions in groups:
        yield first
        yield from sorted(regions, key=total_us, reverse=True)


def failures(results: Sequence[Result]) -> list[ListedFailure]:
    """Return the errors and the missed expectations, each once for a case."""
    occurrences: dict[object, list[tuple[int, str]]] = defaultdict(list)
    for index, result in enumerate(results):
        for message in filter(None, [result.error, *result.missed]):
            start = " ".join(message.split())[:MAX_MESSAGE_LENGTH]
            occurrences[case_key(result), start].append((index, message))
    return [ListedFailure(*alike[0], len(dict(alike)) - 1) for alike in occurrences.values()]


def headlines(results: Sequence[Result]) -> list[Headline]:
    """Return the findings that could save most and all misses, each once for a case.

    Overflows come first. The others are ranked by what they could save, and a model's by their
    share of its step.
    What a toggle changes is in its own table.
    """
    occurrences: dict[object, list[Headline]] = defaultdict(list)
    for index, result in enumerate(results):
        if result.toggle:
            continue
        for key, alike in _alike_findings(result).items():
            if not is_minor(finding := _summed(alike), result):
                occurrences[case_key(result), key].append(Headline(index, finding, len(alike) - 1))

    def priority(headline: Headline) -> tuple[bool, float, float]:
        result, finding = results[headline.variant], headline.finding
        return (
            finding.is_overflow,
            step_share(finding, result) or 0,
            (result.calls or 1) * finding.stake_us,
        )

    found = [
        replace(max(each, key=priority), others=len(each) - 1) for each in occurrences.values()
    ]
    found.sort(key=priority, reverse=True)
    others = [each for each in found if not (each.finding.is_miss or each.finding.is_overflow)]
    of_models = [each for each in found if each.finding.is_miss and results[each.variant].model]
    left_out = others[_MAX_HEADLINES:] + of_models[_MAX_HEADLINES:]
    return [each for each in found if each not in left_out]


def equal_segments(result: Result, among: Iterable[int] | None = None) -> list[list[int]]:
    """Group the segments that run the same lines in the same way, where there are several."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index in range(len(result.segments)) if among is None else among:
        segment = result.segments[index]
        ops = tuple((op.op, op.line) for op in segment.ops)
        groups[segment.scheduler, ops, tuple(each.origin for each in segment.launches)].append(
            index
        )
    repeats = [group for group in groups.values() if len(group) >= _MIN_REPEATS]
    return sorted([*repeats, *([i] for g in groups.values() if g not in repeats for i in g)])


def equally_segmented(results: Sequence[Result]) -> list[list[int]]:
    """Group the indices of a case's variants that were cut the same way and did not fail."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index, result in enumerate(results):
        is_alone = result.directions or result.is_manual or not result.passed
        key = index if is_alone else (case_key(result), segmentation_key(result))
        groups[key].append(index)
    return list(groups.values())


def for_the_page(results: Sequence[Result]) -> set[int]:
    """Return the variants whose sections the short report has.

    Those are the models, the first failures, and a few others: first those with a headline.
    """
    first_of = {index: group[0] for group in equally_segmented(results) for index in group}
    firsts = sorted(set(first_of.values()))
    models = [index for index in firsts if results[index].directions]
    failed = [index for index in firsts if not results[index].passed]
    manual = [index for index in firsts if results[index].is_manual]
    notable = [first_of[each.variant] for each in headlines(results)]
    taken = {*models, *failed}
    others = [index for index in dict.fromkeys([*notable, *manual, *firsts]) if index not in taken]
    return {*models[:_MAX_SECTIONS], *failed[:_MAX_FAILED_SECTIONS], *others[:_MAX_SECTIONS]}


def equal_cuts_by_cost(result: Result) -> list[tuple[list[Cut], int]]:
    """Group the cuts between repeated segments. Return each group with its bytes, the most first.

    A tensor that crosses costs nothing if it is only a view of an input.
    """
    inputs = {t.base for segment in result.segments for t in segment.inputs if t.role == "input"}
    first = {index: group[0] for group in equal_segments(result) for index in group}
    groups: dict[object, list[Cut]] = defaultdict(list)
    for cut in result.cuts:
        why = cut.reason and (cut.reason.source, cut.reason.text)
        groups[first[cut.producer], first[cut.consumer], why].append(cut)

    def cost(cuts: Sequence[Cut]) -> int:
        tensors = (tensor for cut in cuts for tensor in crossing_tensors(cut, result))
        return sum(tensor.bytes for tensor in tensors if tensor.base not in inputs)

    return sorted(((cuts, cost(cuts)) for cuts in groups.values()), key=lambda pair: -pair[1])


def crossing_tensors(cut: Cut, result: Result) -> list[Tensor]:
    return [t for t in result.segments[cut.consumer].inputs if t.name in cut.tensors]


def _saves_little(finding: Finding, result: Result | None) -> bool:
    is_small = finding.stake_us < _MINOR_US or (finding.share or 1) < _MINOR_SHARE
    if result and (share := step_share(finding, result)) is not None:
        is_small = share < _MINOR_STEP_SHARE
    return is_small and not finding.is_overflow


def _alike_findings(result: Result) -> dict[object, list[Finding]]:
    """Group a variant's findings by their kind and cause, and its misses by their lines."""
    groups: dict[object, list[Finding]] = defaultdict(list)
    for each in result.findings:
        groups[each.kind, each.cause, each.lines if each.is_miss else each.fix_with].append(each)
    return groups


def _summed(findings: Sequence[Finding]) -> Finding:
    return replace(
        findings[0],
        lines=tuple(sorted({line for each in findings for line in each.lines})),
        stake_us=sum(each.stake_us for each in findings),
        host_stake_us=sum(each.host_stake_us for each in findings),
        share=findings[0].share and min(1.0, sum(each.share or 0 for each in findings)),
    )
