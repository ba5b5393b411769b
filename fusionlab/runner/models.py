"""Running a @torch_case: each of its regions is a fusion, and one more result sums them up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

from fusionlab.analysis import models
from fusionlab.errors import NO_TRITON
from fusionlab.formatting import join_with_and
from fusionlab.jobs import CompileModel, JobFailed, ModelJob, TraceModel
from fusionlab.results.answers import Failure, TracedModel, TracedRegion
from fusionlab.results.result import Region, Result, region_name
from fusionlab.runner import baselines
from fusionlab.runner.selection import Selection
from fusionlab.runner.variant import Fusion, Parts, Variant, with_error_line
from fusionlab.targets.target import Target

_READS_TRITONS = (
    "It reads values that Inductor's kernels compute, and a virtual GPU cannot run those. So "
    "Inductor's parts ran op by op, and count more kernels and time than they would on a GPU."
)


@dataclass
class Trace:
    regions: list[TracedRegion] = field(default_factory=list)
    model: TracedModel | None = None
    failure: Failure | None = None  # the regions before it are still there


@dataclass(frozen=True, kw_only=True)
class Model(Variant):
    """One variant of a @torch_case. Its regions are known only once it has been traced."""

    job: TraceModel
    selection: Selection
    no_thunder: str | None = None  # why it could not be installed

    @property
    def is_whole(self) -> bool:
        """Whether `-k` selects the model itself, and not only some of its regions."""
        return self.selection.matches(self.identity.case, self.identity.params)

    def parts(self) -> Parts:
        """Give the regions that `-k` selects. The model has a result if it matches, or fails."""
        regions = [
            fusion
            for fusion in map(self._fusion, self.trace.regions)
            if self.is_whole or self.selection.matches(fusion.identity.case, fusion.identity.params)
        ]
        sum_up = self._sum_up if self.is_whole or self.trace.failure else None
        return Parts(regions, sum_up, self.trace.failure)

    @cached_property
    def trace(self) -> Trace:
        """Run it under Thunder, and again without Triton if its kernels' values are needed."""
        if self.no_thunder:
            return Trace(failure=Failure("error", self.no_thunder))
        self.target.shared.listener.status(f"tracing {self.identity.case}")
        job = replace(self.job, save_inputs_in=self.target.inputs_folder)
        traced = _stream(job, self.target)
        if traced.failure and NO_TRITON in traced.failure.message:
            traced = _stream(replace(job, avoids_triton=True, shows_output=False), self.target)
            if model := traced.model:
                traced.model = replace(model, notes=(*model.notes, _READS_TRITONS))
        has_stand_ins = any(each.recording.has_stand_ins for each in traced.regions)
        if traced.model and has_stand_ins and not self.target.abilities.has_budget:
            options = _job_fields(job, traced.model)
            again = _stream(
                TraceModel(**options, save_inputs_in=job.save_inputs_in, avoids_triton=True),
                self.target,
            )
            for index, (old, new) in enumerate(zip(traced.regions, again.regions, strict=False)):
                if old.recording.program.ops == new.recording.program.ops:
                    traced.regions[index] = new
        return _numbered(traced)

    def job_fields(self) -> dict[str, Any]:
        """Return the fields of another job on the model, once it has been traced."""
        assert self.trace.model
        return _job_fields(self.job, self.trace.model)

    def _fusion(self, region: TracedRegion) -> Fusion:
        model, directions = self.identity, self.trace.model.directions if self.trace.model else ()
        ends = [
            call.end
            for direction in directions
            for call in direction.calls
            if (direction.name, call.number) == (region.direction, region.number)
        ]
        ops = region.recording.program.ops
        lines = [op.line for op in ops if op.line and op.file == PurePath(self.job.file).name]
        identity = replace(
            model,
            case=region_name(model.case, region.direction, region.number),
            line=min(lines, default=model.line),
            doc="",
            calls=len(ends) or None,
            region=Region(model.case, region.direction, (*dict.fromkeys(filter(None, ends)),)),
        )
        return Fusion(
            identity,
            self.target,
            self.plan,
            record=lambda: region.recording,
            module=region.module,
            owns_inputs=True,
        )

    def _sum_up(self, regions: Sequence[Result], against_compile: bool) -> Result:
        result, failure = Result(**vars(self.identity), notes=self.notes), self.trace.failure
        if failure:
            return with_error_line(failure.added_to(result))
        assert self.trace.model
        result = models.summed(result, self.trace.model, regions)
        if lost := [each.case for each in regions if not each.segments]:
            failure = Failure("error", f"its figures lack {join_with_and(lost)}, which failed")
            return with_error_line(failure.added_to(result))
        if against_compile:
            job = CompileModel(**self.job_fields())
            result = baselines.model_with_inductor(result, job, self.target)
        return self.with_expectations(result, regions)


def _job_fields(job: ModelJob[Any], model: TracedModel) -> dict[str, Any]:
    own = {each.name: getattr(job, each.name) for each in fields(ModelJob)}
    return own | {"tracer": model.tracing.tracer, "is_step": model.is_step, "shows_output": False}


def _stream(job: TraceModel, target: Target) -> Trace:
    traced = Trace()
    try:
        for reply in target.stream(job):
            if isinstance(reply, TracedRegion):
                traced.regions.append(reply)
            else:
                traced.model = reply
    except JobFailed as error:
        traced.failure = replace(error.failure, program=None)
    return traced


def _numbered(traced: Trace) -> Trace:
    """Number the regions within each direction, without those that only a first call ran."""
    model, regions = traced.model, traced.regions
    if model:
        steady = dict.fromkeys(call.number for each in model.directions for call in each.calls)
        regions = [regions[number] for number in steady]
    counts: Counter[str] = Counter()
    new = {}
    for region in regions:
        new[region.number] = counts[region.direction]
        counts[region.direction] += 1
    if model:
        directions = (
            replace(each, calls=tuple(replace(c, number=new[c.number]) for c in each.calls))
            for each in model.directions
        )
        model = replace(model, directions=tuple(directions))
    keys = traced.model.keys if traced.model else {}
    regions = [replace(r, number=new[r.number], keys=keys.get(r.number, ())) for r in regions]
    return Trace(regions, model, traced.failure)
