"""`merge`: of one fusion, or of each region of a model that pays."""

from collections.abc import Sequence
from dataclasses import replace

from fusionlab.jobs import CompareModels, JobFailed
from fusionlab.listener import Listener
from fusionlab.merging import module
from fusionlab.merging.module import Naming
from fusionlab.options import Request
from fusionlab.plans import Merged
from fusionlab.results.merged import Merging, ModelCheck, ModelMerging, Module
from fusionlab.runner import baselines
from fusionlab.runner.models import Model
from fusionlab.search import selection
from fusionlab.search.merger import Merger
from fusionlab.sources.files import Source
from fusionlab.targets.resources import parallel_map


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


def _merge_model(
    model: Model, listener: Listener, naming: Naming, against_compile: bool
) -> tuple[ModelMerging, Module | None]:
    parts, target = model.parts(), model.target
    listener.status("compiling the regions")
    results = parallel_map(lambda each: each.probed(checks_values=False), parts.fusions)
    assert parts.sum_up  # the whole model is selected
    whole = selection.shown(parts.sum_up(results, against_compile))
    if whole.error:
        return ModelMerging(next((selection.shown(r) for r in results if r.error), whole)), None
    mergers = [Merger(selection.shown(each), target, listener, naming) for each in results]
    outcomes = parallel_map(Merger.run, mergers)
    found = ModelMerging(whole, tuple(m for m, _ in outcomes if m.after or m.refusal or m.declined))
    regions = zip(model.trace.regions, outcomes, strict=True)
    if not (merged := [(region.keys, part) for region, (_, part) in regions if part]):
        return found, None
    written = module.write_model(merged, replace(naming, title=whole.label))
    listener.status("running the whole model, without and with the module")
    plan = Merged(written, (), target.bindings_folder())
    try:
        check = target.run(CompareModels(**model.job_fields(), plan=plan))
    except JobFailed as error:
        why = f"the whole model could not be compared: {error.failure.short_reason}"
        return replace(found, refusal=why), None
    refusal = _why_not(check)
    return replace(found, refusal=refusal, check=check), None if refusal else written


def _why_not(check: ModelCheck) -> str | None:
    if check.difference:
        return f"with the module, the model's {check.difference} differs"
    if not check.regions:
        return "in a second run of the model, no region was one that the module has"
    if not check.compared:
        return "nothing that the model computes is finite, which proves nothing"
    return None
