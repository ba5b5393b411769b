"""From a variant to its result."""

from dataclasses import replace

from fusionlab.analysis import findings, times
from fusionlab.model.messages import Failure, Observation, Samples
from fusionlab.model.program import Program
from fusionlab.model.result import Result
from fusionlab.runner.targets import Target
from fusionlab.runner.variants import Variant
from fusionlab.runner.workers import JobFailed
from fusionlab.transforms.script import to_script

_NOT_HELD = "The fusion waits for the GPU while it runs, so its time includes the host's."


def evaluate(variant: Variant) -> Result:
    try:
        recording = variant.record()
    except JobFailed as error:
        return failed(variant.blank, error.failure)
    blank = replace(variant.blank, notes=(*variant.blank.notes, *recording.notes))
    return evaluate_program(recording.program, blank, variant.target)


def evaluate_program(program: Program, blank: Result, target: Target) -> Result:
    settings = (("NVFUSER_ENABLE", program.enable), ("NVFUSER_DISABLE", program.disable))
    notes = [f"Run with `{name}={','.join(options)}`." for name, options in settings if options]
    result = replace(
        blank, notes=(*blank.notes, *notes), program=program, script=to_script(program, blank.case)
    )
    try:
        seen = target.ask("inspect", Observation, program=program)
        samples = None if target.virtual else target.ask("measure", Samples, program=program)
    except JobFailed as error:
        return failed(result, error.failure)
    result = replace(
        result,
        program=seen.program,
        segments=seen.segments,
        unattributed=seen.unattributed,
        compile_s=seen.compile_s,
        notes=(*result.notes, *seen.notes, *([_NOT_HELD] if samples and not samples.held else [])),
    )
    result = (
        times.measured(result, samples, seen.saw_all_launches)
        if samples
        else times.estimated(result)
    )
    return replace(result, findings=findings.find(result))


def failed(result: Result, failure: Failure) -> Result:
    return replace(
        result,
        status=failure.status,
        error=failure.message,
        error_line=failure.line or result.line,
        error_details=failure.details,
    )
