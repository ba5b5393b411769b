"""Running a @torch_case: each of its regions is a fusion, and one more result sums them up."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from fusionlab.analysis import models
from fusionlab.jobs import CompileModel, Directions, JobFailed, TraceModel
from fusionlab.results.answers import Failure, TracedRegion
from fusionlab.results.result import Region, Result, region_name
from fusionlab.runner import baselines
from fusionlab.runner.selection import Selection
from fusionlab.runner.variant import Fusion, Parts, Variant, with_error_line
from fusionlab.targets.target import Target


@dataclass
class _Trace:
    regions: list[TracedRegion] = field(default_factory=list)
    directions: Directions = ()
    failure: Failure | None = None  # the regions before it are still there


@dataclass(frozen=True, kw_only=True)
class Model(Variant):
    """One variant of a @torch_case. Its regions are known only once it has been traced."""

    job: TraceModel
    selection: Selection
    no_thunder: str | None = None  # why it could not be installed

    def parts(self) -> Parts:
        """Give the regions that `-k` selects. The model has a result if it matches, or fails."""
        traced = self._trace()
        is_whole = self.selection.matches(self.identity.case, self.identity.params)
        regions = [
            fusion
            for fusion in (self._fusion(traced, region) for region in traced.regions)
            if is_whole or self.selection.matches(fusion.identity.case, fusion.identity.params)
        ]
        sum_up = partial(self._sum_up, traced) if is_whole or traced.failure else None
        return Parts(regions, sum_up, traced.failure)

    def _trace(self) -> _Trace:
        """Run it under Thunder. A check at full size runs it again if Triton hid some inputs."""
        if self.no_thunder:
            return _Trace(failure=Failure("error", self.no_thunder))
        job = replace(self.job, save_inputs_in=self.target.inputs_folder)
        traced = _stream(job, self.target)
        has_stand_ins = any(each.recording.has_stand_ins for each in traced.regions)
        if has_stand_ins and not self.target.abilities.has_budget:
            again = _stream(replace(job, avoids_triton=True, shows_output=False), self.target)
            traced.regions[: len(again.regions)] = again.regions
        return traced

    def _fusion(self, traced: _Trace, region: TracedRegion) -> Fusion:
        model = self.identity
        ends = [
            end
            for direction in traced.directions
            for number, end in zip(direction.calls, direction.ends, strict=True)
            if (direction.name, number) == (region.direction, region.number)
        ]
        lines = [op.line for op in region.recording.program.ops if op.line]
        identity = replace(
            model,
            case=region_name(model.case, region.direction, region.number),
            line=min(lines, default=model.line),
            doc="",
            calls=len(ends) or None,
            region=Region(model.case, region.direction, (*dict.fromkeys(filter(None, ends)),)),
        )
        return Fusion(
            identity, self.target, self.plan, record=lambda: region.recording, owns_inputs=True
        )

    def _sum_up(self, traced: _Trace, regions: Sequence[Result], against_compile: bool) -> Result:
        result, failure = Result(**vars(self.identity), notes=self.notes), traced.failure
        if not failure and (lost := [each.case for each in regions if not each.segments]):
            failure = Failure("error", f"its figures are unknown, as {lost[0]} failed")
        if failure:
            return with_error_line(failure.added_to(result))
        result = models.summed(result, traced.directions, regions)
        if against_compile:
            own = self.job
            job = CompileModel(
                own.file,
                own.source,
                own.thunder_folder,
                own.case,
                toggles=own.toggles,
                shows_output=False,
            )
            result = baselines.model_with_inductor(result, job, self.target)
        return self.with_expectations(result, regions)


def _stream(job: TraceModel, target: Target) -> _Trace:
    traced = _Trace()
    try:
        for reply in target.stream(job):
            if isinstance(reply, TracedRegion):
                traced.regions.append(reply)
            else:
                traced.directions = reply
    except JobFailed as error:
        traced.failure = replace(error.failure, program=None)
    return traced
