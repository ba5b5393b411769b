"""What `reduce` can keep, and the cheapest way to tell whether a smaller program still has it."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

from fusionlab.analysis import findings, wrong_values
from fusionlab.errors import UsageError, unknown_name
from fusionlab.formatting import pluralize
from fusionlab.ir import dtypes
from fusionlab.ir.program import Program, TensorInput, without_saved_values
from fusionlab.jobs import (
    CountSegments,
    Job,
    JobFailed,
    ReadValues,
    RunScript,
    RunStandalone,
    TryProgram,
)
from fusionlab.options import hyphenated
from fusionlab.plans import NvFuser
from fusionlab.probes import Values
from fusionlab.report import values
from fusionlab.results.answers import Checked, Failure, ScriptFusion
from fusionlab.results.result import Profile, Result, program_of
from fusionlab.runner.trial import Trial, ask
from fusionlab.search.selection import cost_of
from fusionlab.targets.target import Target

_ASSERTION = re.compile(r"\(nvFuser's assertion at \S+\)")
_SHAPES_AND_NUMBERS = re.compile(r"\{[^{}]*\}|\[[^][]*\]|\b[a-z?]S\d+|-?\d+")
_WORDS_COMPARED = 12
SCRIPT_FILE = "reduced.py"

Test = Callable[[Program, Target], bool]

_FAULTS = {
    "out of bounds": "an access out of bounds",
    "misaligned": "a misaligned access",
    "never written": "an element that is never written",
    "deadlock": "a deadlock",
    "race": "a race",
    "abort": "a kernel's failure",
}


class Predicate(Protocol):
    """A property of a variant that must stay while its program shrinks."""

    @property
    def name(self) -> str:
        """As `--keep` takes it."""

    def holds_for(self, result: Profile) -> bool: ...

    def why_not(self, result: Result) -> str:
        """Say why it does not hold for this result."""

    def describe(self, original: Result) -> str:
        """Say what is kept of this result."""

    def quick_test(self, original: Result, target: Target) -> Test:
        """Return the cheapest test of whether a smaller program still has it."""

    def confirm(self, original: Result, program: Program, script: str, target: Target) -> bool:
        """Whether the script of a program still has it, compiled and run on nvFuser alone."""


def parse(keep: str) -> Predicate:
    """Return the predicate that `--keep` names."""
    name = hyphenated(keep)
    if name == "error":
        return SameFailure()
    if name in findings.ABOUT_TIME:
        return HasFinding(name)
    if number := re.fullmatch(r"segments=([1-9]\d{0,8})", name):
        return HasSegments(int(number[1]))
    if name.startswith("segments"):
        raise UsageError(f"--keep {keep}: write it as segments=N, with an N of 1 or more")
    raise UsageError(unknown_name("--keep", keep, ["error", "segments=N", *findings.ABOUT_TIME]))


@dataclass(frozen=True)
class SameFailure:
    name: ClassVar[str] = "error"

    def holds_for(self, result: Profile) -> bool:
        return result.status in ("error", "crash")

    def why_not(self, result: Result) -> str:
        if result.error:
            return "it timed out, and --keep error does not cover timeouts"
        if result.check is None:
            return "it does not fail, and its values were not checked"
        return f"it does not fail. {values.sentence(result.check)}"

    def describe(self, original: Result) -> str:
        return f"the {original.status}, its numbers aside: {(original.error or '').splitlines()[0]}"

    def quick_test(self, original: Result, target: Target) -> Test:
        only_segment = TryProgram(program_of(original), compile=False)
        must_compile = not _still_fails(original, only_segment, target)
        return lambda program, on: _still_fails(original, TryProgram(program, must_compile), on)

    def confirm(self, original: Result, program: Program, script: str, target: Target) -> bool:
        return _still_fails(
            original, RunStandalone(SCRIPT_FILE, script, shows_output=False), target
        )


@dataclass(frozen=True)
class HasSegments:
    count: int

    @property
    def name(self) -> str:
        return f"segments={self.count}"

    def holds_for(self, result: Profile) -> bool:
        return len(result.segments) == self.count

    def why_not(self, result: Result) -> str:
        return f"it has {pluralize(len(result.segments), 'segment')}"

    def describe(self, original: Result) -> str:
        return pluralize(self.count, "segment")

    def quick_test(self, original: Result, target: Target) -> Test:
        return lambda program, on: _count_segments(program, on) == self.count

    def confirm(self, original: Result, program: Program, script: str, target: Target) -> bool:
        return _runs(script, target) and self.holds_for(cost_of(program, target))


@dataclass(frozen=True)
class HasFinding:
    name: str

    def holds_for(self, result: Profile) -> bool:
        return any(finding.kind == self.name for finding in result.findings)

    def why_not(self, result: Result) -> str:
        kinds = ", ".join(dict.fromkeys(finding.kind for finding in result.findings))
        return f"its findings are {kinds}" if kinds else "it has no finding"

    def describe(self, original: Result) -> str:
        return f"the finding {self.name}"

    def quick_test(self, original: Result, target: Target) -> Test:
        def test(program: Program, on: Target) -> bool:
            if (
                findings.KINDS[self.name].needs_several_segments
                and _count_segments(program, on) < 2
            ):
                return False
            return self.holds_for(cost_of(program, on))

        return test

    def confirm(self, original: Result, program: Program, script: str, target: Target) -> bool:
        return _runs(script, target) and self.holds_for(cost_of(program, target))


def error_signature(message: str) -> str:
    """Return what stays of an error as its fusion shrinks: its place and words, but no numbers."""
    lines = message.splitlines() or [""]
    nvrtc_errors = (line.partition("error: ")[2] for line in lines if "): error: " in line)
    words = _SHAPES_AND_NUMBERS.sub("", _ASSERTION.sub("", next(nvrtc_errors, lines[0]))).split()
    assertion = _ASSERTION.search(message)
    # An assertion is told apart by its place, and the end of its message often quotes the ops.
    return f"{assertion[0]} {words[:2]}" if assertion else " ".join(words[:_WORDS_COMPARED])


def _still_fails(original: Result, job: Job[None], target: Target) -> bool:
    failure = _failure_of(job, target)
    expected = error_signature(original.error or "")
    return failure is not None and error_signature(failure.message) == expected


def _runs(script: str, target: Target) -> bool:
    return _failure_of(RunStandalone(SCRIPT_FILE, script, shows_output=False), target) is None


def _failure_of(job: Job[None], target: Target) -> Failure | None:
    try:
        target.run(job)
    except JobFailed as error:
        return error.failure
    return None


def _count_segments(program: Program, target: Target) -> int:
    """Return the number of segments, or 0 if nvFuser fails."""
    try:
        return target.run(CountSegments(program))
    except JobFailed:
        return 0


@dataclass(frozen=True)
class WrongValues(SameFailure):
    """The same kind of fault or a wrong result, with the inputs' indices as valid as they were."""

    first: Checked

    def describe(self, original: Result) -> str:
        if self.first.bad_index:
            return "an index out of range"
        fault = None if self.first.check.outcome == "differs" else self.first.fault
        return _FAULTS[fault.kind] if fault else "a wrong result"

    def quick_test(self, original: Result, target: Target) -> Test:
        return lambda program, on: check(program, on).cause == self.first.cause

    def confirm(self, original: Result, program: Program, script: str, target: Target) -> bool:
        return self.failure_of(script, target) is not None

    def failure_of(self, script: str, target: Target) -> str | None:
        """Return how a script fails on its own inputs, if that is as the original did."""
        job = RunScript(
            SCRIPT_FILE, script, {}, save_inputs_in=target.inputs_folder, shows_output=False
        )
        replies: list[object] = []
        with contextlib.suppress(JobFailed):  # a real GPU's fault may end the process
            replies.extend(target.stream(job))
        for fusion in replies:
            if isinstance(fusion, ScriptFusion) and fusion.recording:
                program = fusion.recording.program.without_lines()  # the message will move them
                checked = check(program, target)
                failure = wrong_values.failure(
                    checked, Trial(program, NvFuser(), target).unprobed()
                )
                return failure.message if failure and checked.cause == self.first.cause else None
        return None

    def start(self, original: Result, target: Target) -> Program:
        """Return the program with inputs that a script can hold, and that keep the failure.

        Integers keep their values. Floats are random, unless the failure then goes away.
        """
        program = program_of(original)
        own = target.run(ReadValues(program))
        for kept in (dtypes.INTEGER, dtypes.BY_NAME):
            inputs = tuple(
                replace(each, values=held)
                if isinstance(each, TensorInput) and each.dtype in kept
                else each
                for each, held in zip(without_saved_values(program.inputs), own, strict=True)
            )
            if check(replace(program, inputs=inputs), target).cause == self.first.cause:
                return replace(program, inputs=inputs)
        raise UsageError(
            f"{original.label} fails only on the whole of its own inputs, which are too large "
            "for a script to hold. Make it fail at smaller sizes first."
        )


def check(program: Program, target: Target) -> Checked:
    return ask(Trial(program, NvFuser(), target), Values)
