"""What a report says of a model: its whole step, the work outside nvFuser, and its graphs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fusionlab.analysis import metrics, ranking, times
from fusionlab.formatting import format_share, join_with_and, pluralize
from fusionlab.ir import places
from fusionlab.ir.places import Placed
from fusionlab.report import baselines, markup
from fusionlab.report.pages import ListLimit
from fusionlab.results.result import (
    IN_PLACE,
    Direction,
    Finding,
    OutsideOp,
    RegionEnd,
    Result,
    Time,
)


@dataclass(frozen=True)
class Outside:
    """All of a model's work outside nvFuser that has one op and one cause."""

    op: str
    executor: str | None
    option: str | None
    launches: int
    time: Time


def outside(model: Result) -> list[Outside]:
    """Return that work, the longest first, after any whose time is unknown."""
    groups: dict[tuple[str, str | None, str | None], list[OutsideOp]] = defaultdict(list)
    for op in (op for direction in model.directions for op in direction.outside):
        groups[op.thunder_op or op.op, op.executor, op.option].append(op)
    found = [
        Outside(*key, sum(op.kernels + op.library_calls for op in ops), time_of(ops, model))
        for key, ops in groups.items()
    ]
    return sorted(found, key=lambda each: (not each.time.unknown_calls, -(each.time.us or 0)))


def time_of(ops: Iterable[OutsideOp], model: Result) -> Time:
    return times.sum_of_times([each.time for each in ops], model.gpu.time_kind)


def share(us: float | None, model: Result | None) -> str:
    """Format a time as a share of the known time of a model's step."""
    if us is None or not (model and model.time and model.time.us):
        return "–"
    return format_share(us / model.time.us, model.time.kind == "estimated")


def of_the_step(model: Result) -> str:
    return "of the step's known time" if model.time and model.time.unknown_calls else "of the step"


def where(finding: Finding, result: Result) -> str:
    """Name the modules and lines of a region's finding."""
    if not result.region:
        return ""
    held = result.ops_of(finding.segments)
    ops: Sequence[Placed] = held or (result.program.ops if result.program else ())
    return places.describe((op for op in ops if op.line in finding.lines), result.file)


def overall(results: Sequence[Result], labels: Sequence[str]) -> list[str]:
    """Say for each model how it was traced, and how much of its step lies outside nvFuser."""
    return list(filter(None, map(_overall, results, labels)))


def _overall(model: Result, label: str) -> str:
    time = time_of((op for each in model.directions for op in each.outside), model)
    sentences = []
    if tracing := model.tracing:
        graphs = f", as {tracing.graphs} graphs" if tracing.graphs > 1 else ""
        why = ", since `thunder.jit` cannot trace it" if tracing.jit_error else ""
        sentences.append(f"`{label}` ran under `{tracing.tracer}`{graphs}{why}.")
    if time.us and model.time and model.time.us:
        subject = "" if sentences else f" of `{label}`"
        sentences.append(
            f"Work outside nvFuser is {share(time.us, model)} {of_the_step(model)}{subject}."
        )
    return " ".join(sentences)


def section(model: Result, limit: ListLimit) -> Iterator[str]:
    """Yield the paragraphs on a model's graph breaks, and on each of its directions."""
    if model.tracing and model.tracing.jit_error:
        yield f"`thunder.jit` fails with {markup.code(model.tracing.jit_error)}."
    if breaks := model.tracing and model.tracing.breaks:
        shown, more = limit(breaks, "graph breaks")
        yield f"**{pluralize(len(breaks), 'graph break')}.** No region reaches across one."
        yield "\n".join(
            f"- {markup.prose(places.describe([each], model.file) or 'In torch itself')}: "
            f"{markup.prose(each.reason)}."
            for each in shown
        )
        yield from more
    for direction in model.directions:
        yield from _direction(direction, model, limit)


def in_step(region: Result) -> str:
    """Say which part of its model a region is, or nothing if it has none."""
    if not (region.model and region.program):
        return ""
    what = places.describe(region.program.ops, region.file)
    part = f"{share(ranking.total_us(region), region.model)} {of_the_step(region.model)}"
    calls = pluralize(region.calls or 1, "call")
    what = f"L{what[1:]}" if what.startswith("line") else what
    return f"{what}. It has {calls}, and is {part}.".removeprefix(". ")


def region_end(result: Result) -> str:
    """Say what ended a region, or nothing if that is not known."""
    ends = result.region.ends if result.region else ()
    return f"This region ends {join_with_and([_end(e, result) for e in ends])}." if ends else ""


def _end(end: RegionEnd, result: Result) -> str:
    if end.op is None:
        return f"with the {result.region and result.region.direction} pass"
    line = f" ({places.format_lines([end], result.file)})" if end.line else ""
    if end.op == IN_PLACE:
        return f"before an in-place op{line}, where Thunder always cuts"
    executor = f", which Thunder gives to its `{end.executor}` executor" if end.executor else ""
    return f"before `{end.op}`{line}{executor}"


def _direction(direction: Direction, model: Result, limit: ListLimit) -> Iterator[str]:
    shown, more = limit(direction.regions, "regions")
    numbers = [name.rpartition(".")[2] for name in shown]
    order = f"Its regions run in the order {', '.join(numbers)}." if shown else "It has no region."
    sentences = [order, *more, markup.figures(baselines.compiled(direction.against))]
    if direction.outside:
        sentences.append("These ops run outside nvFuser:")
    yield " ".join(filter(None, [f"**{markup.text(direction.name.capitalize())}.**", *sentences]))
    ops, more = limit(sorted(direction.outside, key=lambda op: -(op.time.us or 0)), "ops")
    rows = [
        [
            markup.code(each.op),
            markup.prose(places.describe([each], model.file) or "–"),
            markup.text(each.executor or "–"),
            *map(str, (each.calls, each.kernels, each.library_calls)),
            metrics.gpu_time(each.time),
        ]
        for each in ops
    ]
    if rows:
        headers = [
            "ATen's op",
            "Where",
            "Executor",
            "Calls",
            "Kernels",
            "Library calls",
            "GPU time",
        ]
        yield markup.table(headers, rows, left=headers[:3])
    yield from more
