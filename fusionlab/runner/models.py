"""Running a @torch_case: each of its regions is a fusion, and one more result sums them up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from fusionlab.analysis import models
from fusionlab.formatting import join_with_and
from fusionlab.jobs import CompileModel, TraceModel
from fusionlab.results.answers import Failure, TracedRegion
from fusionlab.results.result import Region, Result, region_name
from fusionlab.runner import baselines, model_trace
from fusionlab.runner.model_trace import Trace
from fusionlab.runner.selection import Selection
from fusionlab.runner.variant import Fusion, Parts, Variant, with_error_line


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

    @property
    def trace(self) -> Trace:
        """Before Python 3.12, `cached_property` would let only one model be traced at a time."""
        if "_trace" not in vars(self):
            vars(self)["_trace"] = self._traced()
        trace: Trace = vars(self)["_trace"]
        return trace

    def _traced(self) -> Trace:
        if self.no_thunder:
            return Trace(failure=Failure("error", self.no_thunder))
        job = replace(self.job, save_inputs_in=self.target.inputs_folder)
        return model_trace.trace(job, self.target)

    def job_fields(self) -> dict[str, Any]:
        """Return the fields of another job on the model, once it has been traced."""
        assert self.trace.model
        return model_trace.job_fields(self.job, self.trace.model)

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
