"""Rendering what `merge` did: the fusion before and after, each merged kernel, and the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from tabulate import tabulate

from fusionlab.analysis import metrics, occupancy, times
from fusionlab.analysis.compare import compare
from fusionlab.analysis.merges import generated_launch, merged_segment
from fusionlab.analysis.metrics import GPU_TIME, HOST, KERNELS, PEAK_MEMORY, WHOLE_CALL
from fusionlab.formatting import (
    format_ranges,
    format_shapes,
    format_time,
    join_ranges,
    join_with_and,
    pluralize,
)
from fusionlab.ir import places
from fusionlab.ir.program import TensorInput
from fusionlab.report import baselines, markup, models, pages, phrases
from fusionlab.report.pages import ListLimit, Part, Rank
from fusionlab.results.merged import DISPATCHER, Merge, Merging, ModelMerging
from fusionlab.results.result import Profile, Segment, program_of

_METRICS = (KERNELS, GPU_TIME, HOST, WHOLE_CALL, PEAK_MEMORY)
_HEADERS = ["", "Before", "After"]
_KERNEL_HEADERS = ["Kernel", "Lines", "Blocks", "Threads", "Registers", "Spills (B)"]
_KERNEL_HEADERS += ["Occupancy", "Occupancy, merged", "GPU time"]
_REGION_HEADERS = ["Region", "Where", "Calls", "Kernels", "GPU time", "Host time"]
_NOT_ON_A_GPU = (
    "It has not run on a real GPU. On its first call there it compares itself with nvFuser, if "
    "that is installed."
)
_FEW = ListLimit(12)


def declined(merging: Merging | ModelMerging) -> list[str]:
    """Say why independent kernels stay apart."""
    if isinstance(merging, Merging):
        reasons = merging.declined
    else:
        reasons = tuple(
            f"{each.before.case}: {why}"
            for each in merging.regions
            for why in ([f"Not merged, as {each.refusal}."] if each.refusal else each.declined)
        )
    shown, more = _FEW(reasons, "reasons")
    return [*shown, *more]


def summary(merging: Merging | ModelMerging, module: str) -> str:
    """Return the before and after as plain text."""
    if isinstance(merging, Merging):
        tables = [tabulate(_rows(merging), _HEADERS, disable_numparse=True)]
        facts = [*_merged(merging), *declined(merging), *_facts(merging)]
    else:
        rows = [(_step_rows(merging), _HEADERS), (_region_rows(merging), _REGION_HEADERS)]
        tables = [tabulate(*each, disable_numparse=True) for each in rows]
        facts = [_gain(merging), *declined(merging), *_model_facts(merging, module)]
    return "\n\n".join([*tables, "\n".join([*facts, phrases.setting([merging.before])])])


def markdown(merging: Merging | ModelMerging, module_name: str) -> str:
    """Return the write-up for an issue. It fits in a comment."""
    before = merging.before
    if isinstance(merging, Merging):
        fusions, facts = [merging], list(_facts(merging))
        verdict = f"From {metrics.brief(before)} to {metrics.brief(_after(merging))}."
        tables = [_table(_HEADERS, _rows(merging), 1)]
    else:
        fusions = _written(merging)
        facts = list(_model_facts(merging, module_name.removesuffix(".py")))
        verdict, regions = _gain(merging), _table(_REGION_HEADERS, _region_rows(merging), 2)
        tables = [_table(_HEADERS, _step_rows(merging), 1), regions]
    kernels, more = _FEW([(m, each) for each in fusions for m in each.merges], "merged kernels")
    parts = [
        f"# fusionlab merge on {markup.code(before.label)}"
        + (f" of {markup.code(before.file)}" if before.file else ""),
        f"**{markup.figures(verdict)}** {markup.figures(phrases.setting([before]))}",
        *tables,
        "Each merged kernel holds nvFuser's own generated code. That code sees virtual block and "
        "thread indices, and the block's real index picks the code to run.",
    ]
    closing = [
        *more,
        "\n".join(f"- {markup.figures(each)}" for each in [*declined(merging), *facts]),
        f"The module is {markup.code(module_name)}. It has the whole source of each kernel.",
    ]
    sections = [[Part(Rank.HEAD, "\n\n".join(parts))]]
    for merge, each in kernels:
        title = [f"## {markup.code(each.before.case)}"] if each is not merging else []
        profiles = each.before, _after(each)
        source = markup.fenced(merged_segment(merge, *profiles).cuda or "", "cuda")
        sections.append(
            [
                Part(Rank.VARIANT, "\n\n".join([*title, *_kernel(merge, *profiles)])),
                Part(Rank.CUDA, markup.folded("Its members, and their indices", source)),
            ]
        )
    sections.append([Part(Rank.HEAD, "\n\n".join(closing))])
    return pages.with_checksum(pages.join_to_fit(sections))


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]], left: int) -> str:
    cells = [list(map(markup.figures, row)) for row in rows]
    return markup.table(headers, cells, left=headers[:left])


def _written(merging: ModelMerging) -> list[Merging]:
    """Return the regions that the module has, the largest gain first."""
    written = (each for each in merging.regions if not each.refusal and each.after)
    return sorted(written, key=_saved_us, reverse=True)


def _saved_us(region: Merging) -> float:
    before = region.before
    return (before.calls or 1) * (times.known_us(before) - times.known_us(_after(region)))


def _gain(merging: ModelMerging, subject: str = "It") -> str:
    model, saved = merging.before, sum(map(_saved_us, _written(merging)))
    time = format_time(saved, model.gpu.time_kind == "estimated")
    share = f"{models.share(saved, model)} {models.of_the_step(model)}"
    return f"{subject} saves {time}, which is {share}."


def _step_rows(merging: ModelMerging) -> list[list[str]]:
    model, written = merging.before, _written(merging)
    assert model.time  # it has directions
    fewer = sum((r.before.calls or 1) * (r.before.kernels - _after(r).kernels) for r in written)
    us = model.time.us and model.time.us - sum(map(_saved_us, written))
    return [
        ["Kernels", str(model.kernels), str(model.kernels - fewer)],
        ["GPU time of the step", *map(metrics.gpu_time, (model.time, replace(model.time, us=us)))],
    ]


def _region_rows(merging: ModelMerging) -> list[list[str]]:
    shown, more = _FEW(_written(merging), "regions")
    rows = []
    for each in shown:
        before, after = each.before, _after(each)
        ops = before.ops_of(index for merge in each.merges for index in merge.members)
        rows.append(
            [
                f"`{before.case}`",
                places.describe(ops, before.file, most=1) or "–",
                str(before.calls),
                f"{before.kernels} → {after.kernels}",
                f"{metrics.gpu_time(before.time)} → {metrics.gpu_time(after.time)}",
                " → ".join(format_time(us, is_estimate=False) for us in each.host_us),
            ]
        )
    return rows + [[each, *[""] * (len(_REGION_HEADERS) - 1)] for each in more]


def _model_facts(merging: ModelMerging, module: str) -> Iterator[str]:
    model, check, written = merging.before, merging.check, _written(merging)
    assert check and model.tracing  # a module was written
    if model.against:
        yield baselines.compiled(model.against).replace("It takes", "The same step takes", 1)
        yield from filter(None, [baselines.caveat([model])])
    tensors = join_with_and([pluralize(count, kind) for kind, count in check.compared.items()])
    how = "bit for bit" if check.is_exact else "within rounding"
    where = "on the CPU" if model.gpu.virtual else "on the GPU"
    yield f"With the module, the whole model's {tensors} came out the same, {how}, {where}."
    if unused := [each.before.case for each in written if each.before.case not in check.regions]:
        yield f"That run did not use {join_with_and(unused)}, whose inputs had a different layout."
    smaller = sum(bool(each.check and each.check.shapes) for each in written)
    at_sizes = f", {smaller} of them at smaller sizes" if smaller else ""
    yield f"Each merged region was also compared with nvFuser's, and checked for races{at_sizes}."
    if slower := [each.before.case for each in written if _is_slower_on_the_host(each)]:
        yield f"The host takes longer for {join_with_and(slower)}, unless CUDA graphs hide that."
    if fx := merging.under_fx:
        if (
            why := fx.before.error
            or fx.refusal
            or (not fx.check and "no merge pays within one there")
        ):
            yield f"It has no region for `thunderfx`: {why.splitlines()[0].rstrip('.')}."
        else:
            yield "It has the regions of `thunderfx` too, checked in the same way."
            yield _gain(fx, "Under `thunderfx` it")
    yield "The step's time after the merge is its time before, less what the regions save."
    if model.gpu.virtual:
        yield _NOT_ON_A_GPU
    yield f"To use it: `{model.tracing.tracer}(model, transforms=[{module}.transform()])`"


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
                markup.prose(_lines(segment)),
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


def _lines(segment: Segment) -> str:
    is_models = any(op.file for op in segment.ops)
    return places.describe(segment.ops) if is_models else join_ranges(segment.lines) or "–"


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
    if _is_slower_on_the_host(merging):
        yield "A call takes longer on the host than before, so it pays only in a CUDA graph."
    if after.gpu.virtual:
        yield _NOT_ON_A_GPU


def _is_slower_on_the_host(merging: Merging) -> bool:
    timed = map(times.with_host_us, (merging.before, _after(merging)), merging.host_us)
    return compare(*timed).trend(WHOLE_CALL) == "more"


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
