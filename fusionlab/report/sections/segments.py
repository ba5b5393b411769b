"""Rendering a variant's segments, with repeats as one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fusionlab.analysis import ranking
from fusionlab.formatting import (
    format_bytes,
    format_number,
    format_percent,
    format_ranges,
    format_time,
    join_ranges,
    tally,
)
from fusionlab.ir import places
from fusionlab.report import markup
from fusionlab.report.pages import ListLimit
from fusionlab.results.result import Launch, Result, Segment, SegmentOp

_ORIGINS = (("generated", ""), ("aten", " ATen"), ("library", " library"))
_MAX_LINES = 16
_ADDED_BY_THUNDER = ("cast", "broadcast_in_dim", "squeeze", "stride_order")


def table_and_ops(result: Result, limit: ListLimit) -> Iterator[str]:
    """Yield the table of segments, then each one's ops."""
    groups, more = limit(ranking.equal_segments(result), "segments")
    total = sum(_us(segment) or 0 for segment in result.segments)
    rows = [_row(result, group, total) for group in groups]
    headers = [header for header in rows[0] if any(row[header] != "–" for row in rows)]
    cells = [[row[header] for header in headers] for row in rows]
    yield markup.table(headers, cells, left=["Scheduler", "Estimated bound"])
    yield "\n".join(
        f"- {name(group)}: {_ops(result.segments[group[0]].ops, result)}" for group in groups
    )
    yield from more
    if removed := _ops_in_no_segment(result):
        yield f"In no segment, as nvFuser removed or rewrote them: {_ops(removed, result)}."


def parameters(result: Result) -> str:
    """Return what the schedulers chose for each kernel, or nothing if that is not known."""
    alike = defaultdict(list)
    for index, segment in enumerate(result.segments):
        if segment.parameters:
            alike[segment.scheduler, segment.parameters].append(index)
    return "\n\n".join(
        f"{name(indices)}, {markup.code(scheduler)}:\n\n{markup.fenced(text)}"
        for (scheduler, text), indices in alike.items()
    )


def name(indices: Iterable[int]) -> str:
    """Name segments at the start of a line, such as "Segments 0–39"."""
    return format_ranges("Segment", indices)


def _row(result: Result, group: Sequence[int], total_us: float) -> dict[str, str]:
    members = [result.segments[index] for index in group]
    moved, known = sum(each.bytes for each in members), [_us(each) for each in members]
    us, is_estimate = sum(each or 0 for each in known), result.gpu.time_kind == "estimated"
    is_known = None not in known
    has_rate = is_known and us and moved and not is_estimate
    share = markup.text(format_percent(us / total_us)) if is_known and total_us else "–"
    return {
        "Segment": join_ranges(group),
        "Scheduler": markup.code(members[0].scheduler),
        "Launches": _by_origin([launch for each in members for launch in each.launches]),
        "Moved": format_bytes(moved),
        "Time": format_time(us, is_estimate) if is_known else "unknown",
        "Estimated share" if is_estimate else "Share": share,
        "GB/s": format_number(moved / us / 1e3) if has_rate else "–",
        "Estimated bound": ", ".join(dict.fromkeys(each.bound for each in members if each.bound))
        or "–",
    }


def of_model(ops: Sequence[SegmentOp], result: Result) -> str:
    """List a model's ops by module, without the casts and broadcasts that Thunder has added."""
    by_module = defaultdict(list)
    for op in ops:
        if op.file:
            by_module[op.module].append(op)
    texts = []
    for own in by_module.values():
        names = [op.op for op in own if op.op not in _ADDED_BY_THUNDER] or [op.op for op in own]
        texts.append(f"{places.describe(own, result.file)} ({', '.join(dict.fromkeys(names))})")
    more = [f"{len(texts) - _MAX_LINES} more"] if len(texts) > _MAX_LINES else []
    return markup.prose("; ".join([*texts[:_MAX_LINES], *more]))


def _ops(ops: Sequence[SegmentOp], result: Result) -> str:
    """List ops by line, such as "mul, sum (line 4); exp (line 5)"."""
    if any(op.file for op in ops):
        return of_model(ops, result)
    by_line: dict[str, list[str]] = defaultdict(list)
    for op in sorted(ops, key=lambda op: (op.line is None, op.line)):
        if op.line:
            location = f" (line {op.line})"
        else:
            location = " (made or rewritten by nvFuser)" if op.index is None else ""
        by_line[location].append(markup.code(op.op))
    shown = [", ".join(tally(names)) + location for location, names in by_line.items()]
    if len(shown) > _MAX_LINES:
        rest = sum(map(len, list(by_line.values())[_MAX_LINES - 1 :]))
        shown[_MAX_LINES - 1 :] = [f"{rest} more, up to line {max(op.line or 0 for op in ops)}"]
    return "; ".join(shown)


def _ops_in_no_segment(result: Result) -> list[SegmentOp]:
    if (program := result.program) is None:
        return []
    placed = {op.index for segment in result.segments for op in segment.ops}
    tensors = {index for index, value in enumerate(program.values) if value.is_tensor}
    return [
        SegmentOp(op.name, index=index, **places.fields_of(op))
        for index, op in enumerate(program.ops)
        if index not in placed and not op.is_input and tensors.intersection(op.defines)
    ]


def _by_origin(launches: Sequence[Launch]) -> str:
    """Count launches by their origin, such as "1 + 2 ATen"."""
    counts: Counter[str] = Counter(launch.origin for launch in launches)
    return " + ".join(f"{counts[key]}{name}" for key, name in _ORIGINS if counts[key]) or "0"


def _us(segment: Segment) -> float | None:
    return segment.time.us if segment.time else None
