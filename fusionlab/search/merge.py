"""`merge`: of one fusion, or of each region of a model that pays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from fusionlab.jobs import CompareModels, JobFailed
from fusionlab.listener import Listener
from fusionlab.merging import module
from fusionlab.merging.module import Naming, Part
from fusionlab.options import Request
from fusionlab.plans import Merged
from fusionlab.results.merged import Merging, ModelCheck, ModelMerging, Module
from fusionlab.results.result import THUNDERFX
from fusionlab.runner import baselines
from fusionlab.runner.models import Model
from fusionlab.search import selection
from fusionlab.search.merger import Merger
from fusionlab.sources.files import Source
from fusionlab.targets.resources import parallel_map, side_by_side


def merge(
    sources: Sequence[Source], request: Request, listener: Listener, naming: Naming
) -> tuple[Merging | ModelMerging, Module | None]:
    """Merge the selected variant's kernels. Return the outcome, and the module if it is right."""
    request = replace(request, values=request.values or None)
    with selection.discovered(sources, request, listener) as (variants, discovery):
        if model := selection.whole_model(variants, request):
            return _merge_model(model, listener, naming, bool(request.against))
        chosen = selection.choose(variants, discovery, request, listener, lambda r: r.has_miss)
        before, target = chosen
        if before.error:
            return Merging(before), None
        merging, part = Merger(before, target, listener, naming).run()
        if part is None:
            return merging, None
        if request.against:
            merging = replace(merging, before=baselines.with_inductor(before, target))
        return merging, module.write(part, replace(naming, title=before.label))


@dataclass(frozen=True)
class _Traced:
    """A model under one tracer, with the regions of it that are merged."""

    model: Model
    merging: ModelMerging
    parts: Sequence[tuple[Sequence[str], Part]] = ()  # each with its keys in Thunder


def _merge_model(
    model: Model, listener: Listener, naming: Naming, against_compile: bool
) -> tuple[ModelMerging, Module | None]:
    """thunderfx makes other regions than thunder.jit, so the module gets those of both."""
    first = _merge_regions(model, listener, naming, against_compile)
    if not first.parts:
        return first.merging, None
    naming, tracing = (
        replace(naming, title=first.merging.before.label),
        first.merging.before.tracing,
    )
    if tracing and tracing.tracer == THUNDERFX:
        return _checked(first, module.write_model(first.parts, naming), listener)
    with_fx = replace(model, job=replace(model.job, tracer=THUNDERFX, shows_output=False))
    second = _merge_regions(with_fx, listener, naming, False, f" under {THUNDERFX}")
    under_fx, written = second.merging, None
    if second.parts:
        both = module.write_model([*first.parts, *second.parts], naming)
        checks = side_by_side(
            *(partial(_checked, each, both, listener) for each in (first, second))
        )
        (merging, first_written), (under_fx, written) = checks
    if written:
        return replace(merging, under_fx=under_fx), first_written
    merging, written = _checked(first, module.write_model(first.parts, naming), listener)
    return replace(merging, under_fx=under_fx), written


def _merge_regions(
    model: Model, listener: Listener, naming: Naming, against_compile: bool, suffix: str = ""
) -> _Traced:
    parts = model.parts()
    listener.status("compiling the regions")
    results = parallel_map(lambda each: each.probed(checks_values=False), parts.fusions)
    assert parts.sum_up  # the whole model is selected
    whole = selection.shown(parts.sum_up(results, against_compile))
    if whole.error:
        failed = next((selection.shown(each) for each in results if each.error), whole)
        return _Traced(model, ModelMerging(failed))
    mergers = [Merger(selection.shown(each), model.target, listener, naming) for each in results]
    outcomes = parallel_map(Merger.run, mergers)
    tried = tuple(each for each, _ in outcomes if each.after or each.refusal or each.declined)
    merged = [
        (region.keys, replace(part, name=part.name + suffix))
        for region, (_, part) in zip(model.trace.regions, outcomes, strict=True)
        if part
    ]
    return _Traced(model, ModelMerging(whole, tried), merged)


def _checked(
    traced: _Traced, written: Module, listener: Listener
) -> tuple[ModelMerging, Module | None]:
    listener.status("running the whole model, without and with the module")
    target = traced.model.target
    plan = Merged(written, (), target.bindings_folder())
    try:
        check = target.run(CompareModels(**traced.model.job_fields(), plan=plan))
    except JobFailed as error:
        why = f"the whole model could not be compared: {error.failure.short_reason}"
        return replace(traced.merging, refusal=why), None
    refusal = _why_not(check)
    return replace(traced.merging, refusal=refusal, check=check), None if refusal else written


def _why_not(check: ModelCheck) -> str | None:
    if check.difference:
        return f"with the module, the model's {check.difference} differs"
    if check.given_up:
        return f"in the model, the module falls back to nvFuser for {check.given_up}"
    if not check.regions:
        return "in a second run of the model, no region matched the module"
    if check.not_finite:
        return f"no {check.not_finite} of the model has a finite element, which proves nothing"
    return None if check.compared else "the model returns and updates no tensor to compare"
