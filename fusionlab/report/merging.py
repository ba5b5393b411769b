"""Rendering what `merge` did: the fusion before and after, each merged kernel, and the rest."""

from collections.abc import Iterator, Sequence
from math import prod

from tabulate import tabulate

from fusionlab.analysis import metrics, occupancy, times
from fusionlab.analysis.compare import compare
from fusionlab.analysis.merges import generated_launch, merged_segment
from fusionlab.analysis.metrics import GPU_TIME, HOST, KERNELS, PEAK_MEMORY, WHOLE_CALL
from fusionlab.formatting import format_ranges, format_shapes, join_ranges
from fusionlab.ir.program import TensorInput
from fusionlab.report import baselines, markup, pages, phrases
from fusionlab.report.pages import ListLimit, Part, Rank
from fusionlab.results.merged import DISPATCHER, Merge, Merging
from fusionlab.results.result import Profile, program_of

_METRICS = (KERNELS, GPU_TIME, HOST, WHOLE_CALL, PEAK_MEMORY)
_HEADERS = ["", "Before", "After"]
_KERNEL_HEADERS = ["Kernel", "Lines", "Blocks", "Threads", "Registers", "Spills (B)"]
_KERNEL_HEADERS += ["Occupancy", "Occupancy, merged", "GPU time"]
_FEW = ListLimit(12)


def declined(merging: Merging) -> list[str]:
    shown, more = _FEW(merging.declined, "reasons")
    return [*shown, *more]


def summary(merging: Merging) -> str:
    """Return the before and after as plain text."""
    table = tabulate(_rows(merging), _HEADERS, disable_numparse=True)
    facts = [*_merged(merging), *declined(merging), *_facts(merging)]
    return "\n".join([table, "", *facts, phrases.setting([merging.before])])


def markdown(merging: Merging, module_name: str) -> str:
    """Return the write-up for an issue. It fits in a comment."""
    before, after = merging.before, _after(merging)
    rows = [[name, *map(markup.figures, cells)] for name, *cells in _rows(merging)]
    merges, more = _FEW(merging.merges, "merged kernels")
    parts = [
        f"# fusionlab merge on {markup.code(before.label)}"
        + (f" of {markup.code(before.file)}" if before.file else ""),
        f"**{markup.figures(f'From {metrics.brief(before)} to {metrics.brief(after)}.')}** "
        + markup.figures(phrases.setting([before])),
        markup.table(_HEADERS, rows, left=[""]),
        "Each merged kernel holds nvFuser's own generated code. That code sees virtual block and "
        "thread indices, and the block's real index picks the code to run.",
    ]
    closing = [
        *more,
        "\n".join(f"- {markup.figures(each)}" for each in [*declined(merging), *_facts(merging)]),
        f"The module is {markup.code(module_name)}. It has the whole source of each kernel.",
    ]
    sections = [[Part(Rank.HEAD, "\n\n".join(parts))]]
    for each in merges:
        source = markup.fenced(merged_segment(each, before, after).cuda or "", "cuda")
        sections.append(
            [
                Part(Rank.VARIANT, "\n\n".join(_kernel(each, before, after))),
                Part(Rank.CUDA, markup.folded("Its members, and their indices", source)),
            ]
        )
    sections.append([Part(Rank.HEAD, "\n\n".join(closing))])
    return pages.with_checksum(pages.join_to_fit(sections))


def _after(merging: Merging) -> Profile:
    assert merging.after  # a module was written
    return merging.after


def _rows(merging: Merging) -> list[list[str]]:
    delta = compare(*map(times.with_host_us, (merging.before, _after(merging)), merging.host_us))
    return [[metric.title, *delta.texts(metric)] for metric in _METRICS]


def _merged(merging: Merging) -> Iterator[str]:
    merges, more = _FEW(merging.merges, "merged kernels")
    for each in merges:
        launch = generated_launch(merged_segment(each, merging.before, _after(merging)))
        yield (
            f"{format_ranges('Segment', each.members)} are one kernel, with {launch.registers} "
            f"registers and {prod(launch.grid or ()):,} blocks of {each.threads} threads."
        )
    yield from more


def _kernel(merge: Merge, before: Profile, after: Profile) -> Iterator[str]:
    """Yield a table of a merged kernel below its members, and its dispatching source."""
    merged, gpu = merged_segment(merge, before, after), before.gpu.hardware
    assert gpu  # every target describes it
    launch = generated_launch(merged)
    resident = occupancy.blocks_of(launch, gpu)

    def share(blocks: int, threads: int) -> str:
        return f"{occupancy.share(blocks, threads, gpu):.0%}"

    rows = []
    members, more = _FEW(list(zip(merge.members, merge.packs, strict=True)), "members")
    for index, pack in members:
        segment = before.segments[index]
        own = generated_launch(segment)
        threads = prod(own.block or ())
        rows.append(
            [
                f"segment {index}, {markup.code(segment.scheduler)}",
                join_ranges(segment.lines) or "–",
                *map(str, (prod(own.grid or ()), threads, own.registers, own.spill_bytes or 0)),
                share(occupancy.blocks_of(own, gpu), threads),
                share(resident * pack, threads),
                metrics.gpu_time(segment.time),
            ]
        )
    figures = prod(launch.grid or ()), merge.threads, launch.registers, launch.spill_bytes or 0
    whole = ["–", share(resident, merge.threads), metrics.gpu_time(merged.time)]
    rows.append([f"**{markup.code(launch.name)}**", "–", *map(str, figures), *whole])
    yield markup.table(_KERNEL_HEADERS, rows, left=_KERNEL_HEADERS[:2])
    yield from more
    cuda = merged.cuda or ""
    yield markup.fenced(cuda[cuda.rindex(DISPATCHER) :], "cuda")


def _facts(merging: Merging) -> Iterator[str]:
    """Yield what a user must know before adopting the module."""
    before, after = merging.before, _after(merging)
    if before.against:
        yield baselines.compiled(before.against).replace("It takes", "The same ops take", 1)
        yield from filter(None, [baselines.caveat([before])])
    yield from _checked(merging)
    yield "It is made for these inputs' shapes, strides and dtypes, and for this kind of GPU."
    if fixed := merging.fixed_scalars:
        verb = "keep their values" if fixed[1:] else "keep its value"
        yield f"{format_ranges('Input', fixed)} must {verb} too."
    timed = map(times.with_host_us, (before, after), merging.host_us)
    if compare(*timed).trend(WHOLE_CALL) == "more":
        yield "A call takes longer on the host than before, so it pays only in a CUDA graph."
    if after.gpu.virtual:
        yield (
            "It has not run on a real GPU. On its first call there it compares itself with "
            "nvFuser, if that is installed."
        )


def _checked(merging: Merging) -> Iterator[str]:
    tensors: Sequence[TensorInput] = [
        each for each in program_of(merging.before).inputs if isinstance(each, TensorInput)
    ]
    saved = [bool(each.saved or each.values) for each in tensors]
    whose = "your" if all(saved) else "partly random" if any(saved) else "random"
    where = "on the CPU" if merging.before.gpu.virtual else "on the GPU and on the CPU"
    if merging.is_exact:
        yield f"Its results are nvFuser's, bit for bit, on {whose} inputs."
    else:
        yield (
            f"On {whose} inputs its results are nvFuser's: bit for bit on the CPU, and within "
            "rounding on the GPU."
        )
    yield f"It ran {where}, where its kernels have no race."
    if merging.check and merging.check.outcome != "equal":
        yield f"It was not compared with the torch reference, as {merging.check.detail}."
    if merging.check and merging.check.shapes:
        yield (
            "On the CPU, a module of the same kernels and merges stood in for it, at smaller "
            f"sizes: {format_shapes(merging.check.shapes)}. `--values` checks the full size."
        )
