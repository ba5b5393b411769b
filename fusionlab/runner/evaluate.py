"""From a variant to its result."""

from dataclasses import replace

from fusionlab.analysis import expectations, findings, misses, times
from fusionlab.model.messages import EagerRun, Failure, Observation, Samples
from fusionlab.model.program import Program
from fusionlab.model.result import Check, Eager, Result
from fusionlab.runner.explain import explain
from fusionlab.runner.targets import Target
from fusionlab.runner.variants import Variant
from fusionlab.runner.workers import JobFailed
from fusionlab.transforms.script import to_script

_NOT_HELD = "The fusion waits for the GPU while it runs, so its time includes the host's."


def evaluate(variant: Variant) -> Result:
    """Everything that a report says of a variant."""
    result, target = record_and_observe(variant), variant.target
    if result.status != "ok":
        return result
    result = replace(
        explain(result, target), eager=_eager(result, target), check=_check(result, target)
    )
    result = replace(result, missed=expectations.missed(result, variant.expectations))
    if result.check and result.check.outcome == "differs":
        message = f"nvFuser's values differ from the torch reference: {result.check.detail}"
        return _failed(result, Failure("error", message))
    return result


def record_and_observe(variant: Variant) -> Result:
    try:
        recording = variant.record()
    except JobFailed as error:
        return _failed(variant.blank, error.failure)
    return observe(recording.program, replace(variant.blank, notes=recording.notes), variant.target)


def observe(program: Program, blank: Result, target: Target) -> Result:
    """A program's segments, time and findings."""
    settings = (("NVFUSER_ENABLE", program.enable), ("NVFUSER_DISABLE", program.disable))
    notes = [
        *blank.notes,
        *(f"Run with `{name}={','.join(each)}`." for name, each in settings if each),
    ]
    result = replace(
        blank,
        notes=tuple(notes),
        program=program,
        script=to_script(program, blank.case, blank.toolchain),
    )
    try:
        seen = target.ask("inspect", Observation, program=program)
        samples = None if target.virtual else target.ask("measure", Samples, program=program)
    except JobFailed as error:
        return _failed(result, error.failure)
    result = replace(
        result,
        program=seen.program,
        segments=seen.segments,
        cuts=seen.cuts,
        outputs=seen.outputs,
        unattributed=seen.unattributed,
        compile_s=seen.compile_s,
        peak_bytes=seen.peak_bytes,
        notes=(*notes, *seen.notes, *([_NOT_HELD] if samples and not samples.held else [])),
    )
    result = (
        times.measured(result, samples, seen.saw_all_launches)
        if samples
        else times.estimated(result)
    )
    refused = dict(seen.refused)
    found = [
        replace(f, reason=refused.get(f.segments)) if f.kind == misses.KIND else f
        for f in findings.find(result)
    ]
    return replace(result, findings=tuple(found))


def observe_changed(program: Program, original: Result, target: Target) -> Result:
    """A rewrite or a part of a variant's program, under that variant's name."""
    blank = Result(original.case, original.params, original.gpu, original.toolchain)
    return observe(program, blank, target)


def _eager(result: Result, target: Target) -> Eager:
    try:
        return times.eager(target.ask("eager", EagerRun, program=result.program), result.gpu)
    except JobFailed as error:
        return Eager(not_run=str(error).splitlines()[0][:200])


def _check(result: Result, target: Target) -> Check:
    if target.virtual:
        return Check("not computed", "a virtual GPU runs no kernel")
    try:
        return target.ask("check", Check, program=result.program)
    except JobFailed as error:
        return Check("not checked", str(error).splitlines()[0][:200])


def _failed(result: Result, failure: Failure) -> Result:
    return replace(
        result,
        status=failure.status,
        error=failure.message,
        error_line=failure.line or result.line,
        error_details=failure.details,
        program=result.program or failure.program,
    )
