"""A variant that is ready to run, and its way from the user's code to a result."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fusionlab.analysis import expectations, metrics
from fusionlab.ir.program import TensorInput, without_saved_values
from fusionlab.jobs import JobFailed
from fusionlab.plans import Manual, Merged, NvFuser
from fusionlab.probes import COST, Launches
from fusionlab.results.answers import Expectation, Failure, Recording
from fusionlab.results.merged import Module
from fusionlab.results.result import BY_HAND, MANUAL, MERGED, NVFUSER, Check, Identity, Result
from fusionlab.runner import baselines
from fusionlab.runner.call_tree import ScriptCall
from fusionlab.runner.checking import Outcome, check_values
from fusionlab.runner.explain import explain
from fusionlab.runner.trial import Trial, profile
from fusionlab.targets.resources import side_by_side
from fusionlab.targets.target import Target
from fusionlab.transforms.retype import retype
from fusionlab.transforms.script import to_script

_NOT_COMPUTED = Check("not computed", "--no-values was given")
_NOT_RETYPED = "Its hand schedule was left out, as that is written for its own dtypes."


@dataclass(frozen=True)
class Parts:
    """The fusions of a variant. A model has several, and a result of its own that sums them up."""

    fusions: Sequence["Fusion"]
    # It takes the fusions' results, and whether torch.compile is to be set beside the whole.
    sum_up: Callable[[Sequence[Result], bool], Result] | None = None
    failure: Failure | None = None  # why later fusions may be missing


@dataclass(frozen=True)
class Variant(ABC):
    identity: Identity
    target: Target
    plan: NvFuser
    expectations: tuple[Expectation, ...] = ()
    faulty_expectations: tuple[str, ...] = ()  # they count as missed
    notes: tuple[str, ...] = ()

    @abstractmethod
    def parts(self) -> Parts: ...

    def with_expectations(self, result: Result, regions: Sequence[Result] = ()) -> Result:
        missed = expectations.missed(result, self.expectations, regions)
        return replace(result, missed=(*self.faulty_expectations, *missed))


@dataclass(frozen=True, kw_only=True)
class Fusion(Variant):
    """A variant that is one `FusionDefinition` on one set of inputs."""

    record: Callable[[], Recording]  # may raise JobFailed
    later_call: ScriptCall | None = None  # if a script ran its definition on other inputs before
    module: Module | None = None  # the merged one that a script ran in nvFuser's place
    owns_inputs: bool = False  # no other variant needs the files of its inputs' values

    def parts(self) -> Parts:
        """A case that schedules by hand gives two: itself under nvFuser's schedule, and that."""
        once = replace(self, record=_once(self.record))
        with contextlib.suppress(JobFailed):  # it fails again where it is probed
            if once.record().schedule and not self.identity.is_manual:
                own, once = self.identity, replace(once, owns_inputs=False)
                manual = replace(own, params=own.params | BY_HAND, beside=own.label)
                return Parts([once, replace(once, identity=manual, expectations=())])
        return Parts([once])

    def probed(
        self, checks_values: bool, meanwhile: Callable[[Result], Result] = lambda result: result
    ) -> Result:
        """Record it, and return its profile under nvFuser with the script that reproduces it.

        `meanwhile` adds to the result while its values are checked.
        """
        kind = MANUAL if self.identity.is_manual else NVFUSER
        result = Result(**vars(self.identity), notes=self.notes, plan=kind)
        try:
            recording = self.record()
        except JobFailed as error:
            return with_error_line(error.failure.added_to(result))
        plan, answers, reuse = self.plan, {}, None
        schedule = recording.schedule if self.identity.is_manual else None
        if schedule:
            plan = Manual(plan.toggles, schedule=schedule)
        elif self.later_call:
            answers[Launches], reuse = self.later_call.observe(self.target)
            plan = replace(plan, earlier_call=reuse.inputs if reuse else None)
        trial = Trial(recording.program, plan, self.target)
        found = replace(profile(trial, COST, answers), plan=kind)
        if self.module and not found.error:  # its segments are made of nvFuser's
            trial = replace(trial, plan=Merged(self.module, found.segments))
            note = f"A merged module ran it. nvFuser itself takes {metrics.brief(found)}."
            found = profile(trial, COST)
            found = replace(found, plan=MERGED, notes=(note, *found.notes))

        program = plan.applied_to(recording.program)
        options = [f"Run with `{name}={value}`." for name, value in program.environment.items()]
        result = replace(
            replace(result, **vars(found)),
            notes=(*self.notes, *recording.notes, *options, *found.notes),
            reuses=reuse,
            script=to_script(
                program,
                result.case,
                result.toolchain,
                compiled_for=plan.earlier_call,
                schedule=schedule,
            ),
        )
        check = partial(check_values, trial, found, recording) if checks_values else Outcome
        outcome, result = side_by_side(check, partial(meanwhile, result))
        return with_error_line(outcome.added_to(result))

    def evaluate(self, is_against_compile: Callable[[Result], bool]) -> Result:
        """Return all that `run` reports of it."""

        def explained(result: Result) -> Result:
            if not result.segments or result.is_manual:
                return result
            return baselines.with_eager(explain(result, self.target), self.target)

        result = self.probed(checks_values=True, meanwhile=explained)
        if result.segments:
            if is_against_compile(result) and not result.is_manual:
                result = baselines.with_inductor(result, self.target)
            result = self.with_expectations(result)
            if not self.target.abilities.checks_values:
                result = replace(result, check=_NOT_COMPUTED)
        return _without_saved_inputs(result, delete=self.owns_inputs)


def _once(record: Callable[[], Recording]) -> Callable[[], Recording]:
    """Record now, and return a function that gives the same recording or raises the same error."""
    outcome: Future[Recording] = Future()
    try:
        outcome.set_result(record())
    except JobFailed as error:
        outcome.set_exception(error)
    return outcome.result


def with_error_line(result: Result) -> Result:
    """Put an error that has no line of its own at the variant's. An op's line is in its file."""
    if not (result.error and result.error_line):
        return replace(result, error_line=result.line) if result.error else result
    ops = result.program.ops if result.program else ()
    file = result.error_file or next((op.file for op in ops if op.line == result.error_line), None)
    return replace(result, error_file=None if file == Path(result.file).name else file)


def retyped(recording: Recording, dtype: str | None) -> Recording:
    """Return a recording for `--dtype`, where the user's code has not taken that itself."""
    if dtype is None:
        return recording
    changed = retype(recording.program, dtype)
    notes = (*recording.notes, changed.note) if changed.note else recording.notes
    if recording.schedule and changed.program != recording.program:
        recording, notes = replace(recording, schedule=None), (*notes, _NOT_RETYPED)
    return replace(recording, program=changed.program, notes=notes)


def _without_saved_inputs(result: Result, delete: bool) -> Result:
    """Return a result that names no file of values. With `delete`, its own files go too."""
    if result.program is None:
        return result
    for each in result.program.inputs:
        if delete and isinstance(each, TensorInput) and isinstance(each.saved, str):
            Path(each.saved).unlink(missing_ok=True)
    program = replace(result.program, inputs=without_saved_values(result.program.inputs))
    reuses = result.reuses
    if reuses:
        reuses = replace(reuses, inputs=without_saved_values(reuses.inputs))
    return replace(result, program=program, checked_program=None, reuses=reuses)
