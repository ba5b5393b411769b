"""Phrases on the baselines: eager PyTorch, and torch.compile without and with combo kernels."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from fusionlab.analysis import metrics
from fusionlab.formatting import join_with_and, pluralize
from fusionlab.results.result import COMPILED, COMPILED_WITH_COMBOS, Baseline, Finding, Result

HEADERS = {COMPILED: "torch.compile", COMPILED_WITH_COMBOS: "With combo kernels"}
_NAMES = {COMPILED: "torch.compile", COMPILED_WITH_COMBOS: "torch.compile's combo kernels"}
_WHERE = {
    COMPILED: "in torch.compile",
    COMPILED_WITH_COMBOS: "with its combo kernels",
}


def cell(baselines: Sequence[Baseline], name: str, own_calls: int) -> str:
    """Format a baseline as "2 kernels, ~27 µs", with its library calls unless they are as many."""
    found = next((each for each in baselines if each.name == name), None)
    if found is None:
        return "–"
    if found.not_run:
        return "not compared"
    if found.library_calls == own_calls:
        found = replace(found, library_calls=0)
    time = metrics.gpu_time(found.time) if found.time else ""
    return ", ".join(filter(None, [_launches(found), time]))


def eager(baseline: Baseline) -> str:
    if baseline.not_run or baseline.time is None:
        return f"It was not run in eager PyTorch: {baseline.not_run}."
    caveat = ", estimated from bytes alone" if _is_estimated(baseline) else ""
    return f"Op by op in eager PyTorch, it takes {_cost(baseline)}{caveat}."


def compiled(baselines: Sequence[Baseline]) -> str:
    """Say what torch.compile launches and takes, or why that is not known."""
    ran = [each for each in baselines if not each.not_run]
    costs = [f"{_cost(each)} {_WHERE[each.name]}" for each in ran if each.name in _WHERE]
    sentences = [f"It takes {', and '.join(costs)}."] if costs else []
    reasons = dict.fromkeys(each.not_timed for each in ran if each.not_timed)
    sentences += [f"There is no time, as {why}." for why in reasons]
    return " ".join([*sentences, *not_compared(baselines)])


def not_compared(baselines: Sequence[Baseline]) -> list[str]:
    """Return a sentence for each reason why a baseline is missing."""
    sentences = []
    for why in dict.fromkeys(each.not_run for each in baselines if each.not_run):
        names = [each.name for each in baselines if each.not_run == why]
        sentences.append(f"Not compared with {_NAMES.get(names[0], names[0])}: {why.rstrip('.!')}.")
    return sentences


def merged_by(miss: Finding, result: Result) -> str:
    """Name the setting in which torch.compile does not have this miss, if there is one."""
    launches = {
        each.name: each.kernels + (each.library_calls or 0)
        for each in miss.against
        if each.kernels is not None
    }
    if launches.get(COMPILED, inf) <= 1:
        return _NAMES[COMPILED]
    plain, combos = launches.get(COMPILED, 0), launches.get(COMPILED_WITH_COMBOS, inf)
    # A reduction that is split takes two kernels, however many others join it.
    is_like_one_part = combos * len(miss.segments) <= plain and combos < _kernels(miss, result)
    return _NAMES[COMPILED_WITH_COMBOS] if combos <= 1 or is_like_one_part else ""


def of_miss(miss: Finding, result: Result) -> str:
    """Count the kernels of a miss in nvFuser and in torch.compile, if those were compared."""
    counts = [
        f"{each.kernels} {_WHERE[each.name]}"
        for each in miss.against
        if each.kernels is not None and each.name in _WHERE
    ]
    own = f"{pluralize(_kernels(miss, result), 'kernel')} in nvFuser"
    return f"These ops are {join_with_and([own, *counts])}." if counts else ""


def caveat(results: Sequence[Result]) -> str:
    """Say how little the estimates for torch.compile rest on, if there are any."""
    if not any(_is_estimated(each) for result in results for each in result.against):
        return ""
    return (
        "torch.compile's kernels are estimated from bytes alone: a small gap in time means nothing."
    )


def unavailable(results: Sequence[Result], labels: Sequence[str]) -> list[tuple[str, str]]:
    """Return the label of each variant that was not compared, with why."""
    return [
        (label, sentence)
        for result, label in zip(results, labels, strict=True)
        for sentence in not_compared(result.against)
    ]


def _launches(baseline: Baseline) -> str:
    if baseline.kernels is None:
        return ""
    return metrics.launch_count(baseline.kernels, baseline.library_calls or 0)


def _cost(baseline: Baseline) -> str:
    time = ""
    if baseline.time:
        time = "an unknown time" if baseline.time.us is None else metrics.gpu_time(baseline.time)
        time += " (the host's time included)" if baseline.time.includes_host else ""
    return " and ".join(filter(None, [_launches(baseline), time]))


def _is_estimated(baseline: Baseline) -> bool:
    time = baseline.time
    return bool(baseline.kernels and time and time.us and time.kind == "estimated")


def _kernels(miss: Finding, result: Result) -> int:
    return sum(len(result.segments[index].launches) for index in miss.segments)
