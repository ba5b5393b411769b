"""Rendering what `fix` tried, and the fusion before and after it."""

from collections.abc import Iterator, Mapping, Sequence

from tabulate import tabulate

from fusionlab.analysis import metrics, times
from fusionlab.analysis.compare import compare
from fusionlab.analysis.metrics import (
    COMPILE_TIME,
    GPU_TIME,
    HOST,
    KERNELS,
    MOVED,
    PEAK_MEMORY,
    SCHEDULERS,
    WHOLE_CALL,
)
from fusionlab.formatting import (
    format_number,
    format_ranges,
    join_with_and,
    pluralize,
)
from fusionlab.ir.ops import RANDOM
from fusionlab.ir.places import format_lines
from fusionlab.ir.program import TensorInput
from fusionlab.report import markup, pages, phrases
from fusionlab.report.pages import ListLimit
from fusionlab.results.repair import HOST_TIME, STATIC_SIZES, Attempt, Repair
from fusionlab.results.result import Finding, Layout, Result, program_of

_METRICS = (KERNELS, SCHEDULERS, MOVED, GPU_TIME, HOST, WHOLE_CALL, PEAK_MEMORY, COMPILE_TIME)
_HEADERS = ["", "Before", "After"]
_MAX_QUOTED_LINES, _MAX_CHANGED_LAYOUTS = 8, 6


def tried(attempts: Sequence[Attempt]) -> str:
    """List the title of each attempt, with why it was rejected."""
    return "\n".join(f"- {each.candidate.title}: {each.rejection or 'kept'}" for each in attempts)


def offers(repair: Repair) -> list[str]:
    """Say what each rewrite that is not allowed would gain."""
    return [
        f"`--allow {allowance}` would {attempt.candidate.title}: {metrics.brief(attempt.profile)}, "
        f"against {metrics.brief(repair.after)}"
        + (". Without CUDA graphs, a call would be slower." if attempt.slower_call else ".")
        for allowance, attempt in repair.offers
    ]


def remaining(findings: Sequence[Finding]) -> list[str]:
    """Name the kinds of findings that are left."""
    kinds = dict.fromkeys(each.kind for each in findings if not each.is_miss)
    lines = [f"What remains: {join_with_and(list(kinds))}."] if kinds else []
    has_miss = any(each.is_miss for each in findings)
    return ["A horizontal miss remains.", *lines] if has_miss else lines


def summary(repair: Repair) -> str:
    """Return both versions as plain text: a table, what the caller sees, and the value check."""
    table = tabulate(_rows(repair), _HEADERS, disable_numparse=True)
    return "\n".join(
        [table, "", *_contract(repair), *_values(repair), phrases.setting([repair.before])]
    )


def docstring(repair: Repair) -> str:
    titles = "\n".join(f"- {attempt.candidate.title}" for attempt in repair.kept)
    return f"{repair.before.label}, rewritten by fusionlab fix:\n{titles}\n\n{summary(repair)}\n"


def markdown(repair: Repair, source_lines: Mapping[int, str], script_name: str) -> str:
    """Return a short before and after, to paste into an issue."""
    before, after = repair.before, repair.after
    rows = [[name, *map(markup.figures, cells)] for name, *cells in _rows(repair)]
    parts = [
        f"# fusionlab fix on {markup.code(before.label)}"
        + (f" of {markup.code(before.file)}" if before.file else ""),
        f"**{markup.figures(f'From {metrics.brief(before)} to {metrics.brief(after)}.')}** "
        + markup.figures(phrases.setting([before])),
        markup.table(_HEADERS, rows, left=[""]),
        "**What changed**",
        *(
            part
            for attempt in repair.kept
            for part in _change(attempt, repair.before, source_lines)
        ),
        "\n".join(f"- {markup.prose(each)}" for each in [*_contract(repair), *_values(repair)]),
        *map(markup.figures, offers(repair)),
        f"The rewritten fusion is in {markup.code(script_name)}.",
    ]
    return pages.with_checksum("\n\n".join(parts) + "\n")


def _rows(repair: Repair) -> list[list[str]]:
    timed = map(times.with_host_us, (repair.before, repair.after), repair.kept[-1].host_us or ())
    delta = compare(*timed)
    return [[metric.title, *delta.texts(metric)] for metric in _METRICS]


def _change(attempt: Attempt, before: Result, source_lines: Mapping[int, str]) -> Iterator[str]:
    """Yield a rewrite's title, and the user's lines that it is about."""
    title = attempt.candidate.title
    ops = [op for op in program_of(before).ops if op.line in attempt.candidate.lines]
    at = f" This changes your {format_lines(ops, before.file)}."
    yield markup.prose(f"{title[0].upper()}{title[1:]}.{at if ops else ''}")
    numbers = [number for number in attempt.candidate.lines if number in source_lines]
    shown, more = ListLimit(_MAX_QUOTED_LINES)(numbers, "lines")
    if shown:
        quoted = [f"{number:>4}  {source_lines[number].strip()[:200]}" for number in shown]
        yield markup.fenced("\n".join([*quoted, *more]), "python")


def _contract(repair: Repair) -> Iterator[str]:
    """Yield what a caller of the fusion must know."""
    before, after = repair.before, repair.after
    if repair.packing:
        buffers = pluralize(sum(len(held) > 1 for held in repair.packing.inputs), "flat buffer")
        yield f"It takes {buffers}. The script turns the tensors into views of the buffers."
    elif changes := list(_layout_changes(before.outputs, after.outputs)):
        shown, more = ListLimit(_MAX_CHANGED_LAYOUTS)(changes, "such changes")
        yield from (*shown, *more)
    else:
        yield "The outputs keep their shapes, dtypes, strides and aliasing."
    if fixed := _newly_static_inputs(repair):
        yield (
            f"It refuses other sizes of {format_ranges('input', fixed)}, which were symbolic "
            f"({STATIC_SIZES})."
        )
    is_tied = any(attempt.candidate.ties_shapes for attempt in repair.kept)
    if is_tied and after.program and after.program.symbolic_inputs:
        yield "It refuses inputs for which the tied tensors differ in shape."
    last = repair.kept[-1]
    if last.slower_call:
        yield f"Without CUDA graphs it is slower: {last.slower_call} ({HOST_TIME})."
    elif last.host_us and times.call_us(
        times.with_host_us(after, last.host_us[1])
    ) > times.known_us(after):
        by = " is estimated to" if after.gpu.time_kind == "estimated" else ""
        yield f"The host takes longer than the GPU{by}, so the GPU's gain may need CUDA graphs."


def _newly_static_inputs(repair: Repair) -> list[int]:
    before, after = repair.before.program, repair.after.program
    if not (before and after):
        return []
    held = repair.packing.inputs if repair.packing else [(i,) for i in range(len(after.inputs))]
    still = {old for position in after.symbolic_inputs for old in held[position]}
    return [position for position in before.symbolic_inputs if position not in still]


def _layout_changes(before: Sequence[Layout], after: Sequence[Layout]) -> Iterator[str]:
    for index, (old, new) in enumerate(zip(before, after, strict=True)):
        if old.dtype != new.dtype:
            yield f"Output {index}: its dtype was {old.dtype}, and is {new.dtype}."
        if old.long_strides != new.long_strides:
            yield f"Output {index}: its strides were {old.strides}, and are {new.strides}."
        if old.shares != new.shares:
            had = f" It shared memory with {old.shares}." if old.shares else ""
            has = f"shares memory with {new.shares}" if new.shares else "has memory of its own"
            yield f"Output {index} now {has}.{had}"


def _values(repair: Repair) -> Iterator[str]:
    """Say how the rewrites were checked. Each that was kept has passed."""
    checks = [attempt.check for attempt in repair.kept if attempt.check]
    program = repair.before.program
    ops, inputs = (program.ops, program.inputs) if program else ((), ())
    tensors = [each for each in inputs if isinstance(each, TensorInput)]
    whose = "random" if tensors and not any(each.saved for each in tensors) else "your"
    by_kernels = any(each.by_kernels for each in checks)
    judge = "the original's kernels" if by_kernels else "the torch reference"
    if narrow := list(
        dict.fromkeys(
            each.candidate.narrows_to for each in repair.kept if each.candidate.narrows_to
        )
    ):
        error = 100 * sum(each.narrowing_error for each in checks)
        yield (
            f"Values: rounding to {join_with_and(narrow)} moves an output by up to "
            f"{format_number(max(error, 0.01))}% of its largest element, on {whose} inputs."
        )
    else:
        yield f"Values: equal, on {whose} inputs."
    where = "CPU without a race" if repair.after.gpu.virtual else "GPU"
    yield f"The new kernels ran on the {where}, and are right by {judge}."
    if random := list(dict.fromkeys(f"`{op.name}`" for op in ops if op.name in RANDOM)):
        yield f"For this, both versions got the same tensors in place of {join_with_and(random)}."
