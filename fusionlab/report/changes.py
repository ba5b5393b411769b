"""Saying in a few words how two results differ: for `--watch`, and for `--toggle`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fusionlab.analysis import diff, metrics, pairing
from fusionlab.analysis.compare import Delta, compare
from fusionlab.analysis.metrics import (
    GPU_TIME,
    KERNEL_SCHEDULERS,
    KERNELS,
    MOVED,
    REGISTERS,
    VALUES,
    VECTOR_WIDTH,
)
from fusionlab.formatting import join_with_and
from fusionlab.ir.program import definition_key
from fusionlab.report import phrases
from fusionlab.report.overview import Cell, Table
from fusionlab.results.result import Launch, Result
from fusionlab.results.saved import Run

NOTHING = "nothing changed in the kernels"

_METRICS = (KERNELS, MOVED, REGISTERS, VECTOR_WIDTH, VALUES, KERNEL_SCHEDULERS)


def since_last_run(before: Run, after: Run) -> list[str]:
    """Return a line for each variant that has changed, come or gone, and for each new failure."""
    pairs = pairing.edited(before.results, after.results)
    labels = phrases.labels(list(filter(None, (pair.after or pair.before for pair in pairs))))
    lines = [f"new failure: {note}" for note in diff.new_failures(before, after)]
    if before.failures and not after.failures:
        lines.append("no script or test fails any more")
    for pair, label in zip(pairs, labels, strict=True):
        if not (pair.before and pair.after):
            lines.append(f"{label}: {'new' if pair.after else 'gone'}")
        elif (change := describe(pair.before, pair.after)) != NOTHING:
            lines.append(f"{label}: {change}")
    return lines


def toggled(results: Sequence[Result], labels: Sequence[str]) -> Table:
    """Return the table that sets each variant without a toggle beside the same with it."""
    rows = []
    for without, with_it in pairing.toggled(results):
        before, after = results[without], results[with_it]
        change = describe(before, after, leave_out=(KERNELS.name, GPU_TIME.name))
        if change == NOTHING and after.status != "ok":
            change = "the same error"
        elif change == NOTHING and after.directions:
            change = "see its regions"
        rows.append(
            [
                Cell(labels[without], "name"),
                Cell(after.toggle or "", "name"),
                *(Cell(_outcome(each)) for each in (before, after)),
                Cell(change),
            ]
        )
    return Table(["Variant", "Toggle", "Without", "With", "Change"], rows)


def describe(before: Result, after: Result, leave_out: Sequence[str] = ()) -> str:
    """Return what differs. The host's time, which varies from run to run, is not compared."""
    return "; ".join(_changes(before, after, leave_out)) or NOTHING


def _outcome(result: Result) -> str:
    if result.status != "ok":
        return result.status
    return f"{metrics.launches_of(result)}, {metrics.gpu_time(result.time)}"


def _changes(before: Result, after: Result, leave_out: Sequence[str]) -> Iterator[str]:
    if before.status != after.status:
        yield f"{before.status} → {after.status}"
    elif _error(before) != _error(after):
        yield "another error"
    if before.missed != after.missed:
        yield "an expectation is not met" if after.missed else "the expectations are met"
    if not all(each.segments or each.directions for each in (before, after)):
        return
    changed = _changed_figures(compare(before, after))
    if shown := [name for name in changed if name not in leave_out]:
        yield from (f"{name} {' → '.join(changed[name])}" for name in shown)
    elif changed:
        yield f"only the {join_with_and(list(changed))}"
    elif _cuda(before) != _cuda(after):
        yield "other CUDA, with the same figures"
    elif _launches(before) != _launches(after):
        yield "the same CUDA, but compiled or launched differently"
    elif _ops(before) != _ops(after):
        yield "other ops, with the same figures"
    for words, delta in (("no more", compare(after, before)), ("new", compare(before, after))):
        if kinds := sorted({finding.kind for finding in delta.new_findings}):
            yield f"{words} {join_with_and(kinds)}"


def _changed_figures(delta: Delta) -> dict[str, tuple[str, str]]:
    # Lists of other lengths say little.
    lists = () if delta.trend(KERNELS) == "same" else (REGISTERS, VECTOR_WIDTH)
    shown = {metric.name: delta.texts(metric) for metric in _METRICS if metric not in lists}
    is_noise = delta.verdict == "ambiguous" and delta.after.gpu.time_kind == "measured"
    if delta.verdict != "same" and not is_noise:
        shown[GPU_TIME.name] = (
            metrics.gpu_time(delta.before.time),
            metrics.gpu_time(delta.after.time),
        )
    return {name: (old, new) for name, (old, new) in shown.items() if old != new}


def _error(result: Result) -> str:
    """Return its message without line numbers, which move with the code."""
    return re.sub(r"\blines? \d+(?:(?:–|, | and )\d+)*", "", result.error or "")


def _ops(result: Result) -> object:
    """Return a fusion's definition, or the ops that a model leaves to ATen."""
    outside = [(op.op, op.calls) for each in result.directions for op in each.outside]
    return definition_key(result.program) if result.program else outside


def _cuda(result: Result) -> list[str]:
    return [segment.cuda for segment in result.segments if segment.cuda]


def _launches(result: Result) -> list[Launch]:
    return [replace(each, us=None) for each in result.launches]
