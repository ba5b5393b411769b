"""Summing up a model from its regions' results and from the work between them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from fusionlab.analysis import merges, times
from fusionlab.analysis.times.segments import is_library
from fusionlab.ir.places import fields_of
from fusionlab.results.answers import BaselineOp, BaselineRun, TracedDirection, TracedModel
from fusionlab.results.result import (
    HORIZONTAL_MISS,
    IN_PLACE,
    OPTIMIZER,
    THUNDER_JIT,
    Direction,
    Finding,
    Gpu,
    OutsideOp,
    Profile,
    Result,
    Segment,
    Time,
    region_name,
)

_NOT_IN_PLACE = "Thunder cuts before each in-place op: return new tensors, or use a fused optimizer"
_FUSED_OPTIMIZER = "give the optimizer `fused=True` or `foreach=True`"
_DATAFLOW = 'give Thunder `fusion_type="dataflow"`, which may put them in one region for `merge`'
_NO_REMEDY = "Thunder keeps them apart, and `merge` works within one region"


def summed(model: Result, traced: TracedModel, regions: Sequence[Result]) -> Result:
    """Add a model's directions, its time in all, and the misses between its regions."""
    by_name = {each.case: each for each in regions}
    model = replace(model, tracing=traced.tracing, notes=(*model.notes, *traced.notes))
    misses = {each.name: _miss_between_regions(each, model, by_name) for each in traced.directions}
    directions = tuple(
        _direction(each, model, by_name, bool(misses[each.name])) for each in traced.directions
    )
    time = times.sum_of_times([each.time for each in directions], model.gpu.time_kind)
    if traced.span:
        time = times.of_samples(traced.span)
    findings = (
        replace(each, share=round(each.stake_us / time.us, 4) if time.us else None)
        for each in misses.values()
        if each
    )
    return replace(model, directions=directions, time=time, findings=tuple(findings))


def _direction(
    traced: TracedDirection, model: Result, regions: dict[str, Result], has_miss: bool
) -> Direction:
    names = tuple(region_name(model.case, traced.name, each.number) for each in traced.calls)
    outside = sorted(_outside(traced.outside.ops or (), model.gpu), key=lambda op: op.line or 0)
    parts: list[Result | OutsideOp] = [*(regions[name] for name in names), *outside]
    if model.gpu.time_kind == "estimated":
        time = times.sum_of_times([each.time for each in parts], "estimated")
    else:
        time = times.baseline(traced.outside, None, model.gpu).time or Time("measured", None)
    return Direction(
        traced.name,
        names,
        kernels=sum(each.kernels for each in parts),
        library_calls=sum(each.library_calls for each in parts),
        time=time,
        outside=tuple(outside),
        has_miss=has_miss or any(regions[name].has_miss for name in names),
    )


def _outside(ops: Sequence[BaselineOp], gpu: Gpu) -> Iterator[OutsideOp]:
    """Sum the calls of each op on each line. Equal layers count as one, under the first's name."""
    alike = defaultdict(list)
    for op in ops:
        alike[op.name, op.file, op.line, op.executor, op.thunder_op].append(op)
    for calls in alike.values():
        total, first = times.baseline(BaselineRun(tuple(calls), None), None, gpu), calls[0]
        yield OutsideOp(
            first.name,
            calls=len(calls),
            kernels=total.kernels or 0,
            library_calls=total.library_calls or 0,
            time=total.time or Time(gpu.time_kind, None),
            executor=first.executor,
            thunder_op=first.thunder_op,
            option=first.option,
            **fields_of(first),
        )


def _miss_between_regions(
    traced: TracedDirection, model: Result, regions: dict[str, Result]
) -> Finding | None:
    """Reckon a merge of independent regions' kernels, one of each. Those within one are its own."""
    by_depth = defaultdict(list)
    for call in traced.calls:
        if _first_kernel(regions[name := region_name(model.case, traced.name, call.number)]):
            by_depth[call.depth].append(name)

    @cache
    def choice(names: tuple[str, ...]) -> merges.Choice:
        kernels = tuple(filter(None, (_first_kernel(regions[name]) for name in names)))
        return merges.choose(Profile(gpu=model.gpu, toolchain=model.toolchain, segments=kernels))

    chosen = [(names, m) for names in by_depth.values() for m in choice(tuple(names)).merges]
    if not chosen:
        return None
    members = [names[index] for names, merge in chosen for index in merge.members]
    title = f"{len(members)} kernels in different regions could be {len(chosen)}"
    return Finding(
        HORIZONTAL_MISS,
        (),
        f"In the {traced.name} pass, {title}, as they do not depend on each other",
        relation="independent",
        launches_saved=len(members) - len(chosen),
        stake_us=round(sum(merge.saved_us for _, merge in chosen), 2),
        title=f"{title}, {traced.name}",
        remedy=_remedy(traced, model),
        cause=traced.name,
        regions=tuple(dict.fromkeys(members)),
    )


def _first_kernel(region: Result) -> Segment | None:
    """Return a region's first generated kernel, as if it took nothing of the region's others."""
    for each in region.segments:
        if each.is_generated and not is_library(each):
            outputs = tuple(replace(tensor, role="output") for tensor in each.outputs)
            return replace(each, needs=(), outputs=outputs)
    return None


def _remedy(traced: TracedDirection, model: Result) -> str:
    if traced.name == OPTIMIZER:
        return _FUSED_OPTIMIZER
    ends = [each.end for each in traced.calls if each.end]
    if sum(each.op == IN_PLACE for each in ends) > 1:
        return _NOT_IN_PLACE
    return (
        _DATAFLOW if ends and model.tracing and model.tracing.tracer == THUNDER_JIT else _NO_REMEDY
    )
