"""What `reduce` keeps, and the cheapest way of telling whether a program still has it."""

import re
from dataclasses import dataclass
from typing import Protocol

from fusionlab.analysis import findings
from fusionlab.errors import UsageError, unknown
from fusionlab.model.messages import Failure
from fusionlab.model.program import Program
from fusionlab.model.result import Result
from fusionlab.model.words import count
from fusionlab.runner.evaluate import observe
from fusionlab.runner.targets import Target
from fusionlab.runner.workers import JobFailed

_ASSERTION = re.compile(r"\(nvFuser's assertion at \S+\)")
_SHAPES_AND_NUMBERS = re.compile(r"\{[^{}]*\}|\[[^][]*\]|\b[a-z?]S\d+|-?\d+")
_WORDS_COMPARED = 12


class Kept(Protocol):
    def is_in(self, result: Result) -> bool: ...

    def lacking(self, result: Result) -> str:
        """Why there is nothing to keep in this result."""

    def prepare(self, before: Result, target: Target) -> str:
        """Learn from the whole fusion what to keep, and say it."""

    def holds(self, program: Program, target: Target) -> bool: ...

    def confirms(self, program: Program, script: str, target: Target) -> bool:
        """Whether the script, compiled and run on nvFuser alone, still has it."""


def parse(keep: str) -> Kept:
    name = keep.strip().lower().replace("_", "-")
    if name in ("error", "crash"):
        return SameFailure()
    if name in findings.KINDS:
        return SameFinding(name)
    if number := re.fullmatch(r"segments=([1-9]\d{0,8})", name):
        return SameCount(int(number[1]))
    if name.startswith("segments"):
        raise UsageError(f"--keep {keep}: write it as segments=N, with an N of 1 or more")
    raise UsageError(unknown("--keep", keep, ["error", "segments=N", *findings.KINDS]))


@dataclass
class SameFailure:
    sign: str = ""
    compiled: bool = False  # whether it takes compiling to show

    def is_in(self, result: Result) -> bool:
        return result.status in ("error", "crash")

    def lacking(self, result: Result) -> str:
        return "it timed out, which is no error to keep" if result.error else "it does not fail"

    def prepare(self, before: Result, target: Target) -> str:
        assert before.program and before.error
        self.sign = signature(before.error)
        self.compiled = not self.holds(before.program, target)
        return f"the {before.status}, its numbers aside: {before.error.splitlines()[0]}"

    def holds(self, program: Program, target: Target) -> bool:
        return self._is_same(_failure(target, "try_out", program=program, compiled=self.compiled))

    def confirms(self, program: Program, script: str, target: Target) -> bool:
        return self._is_same(_failure(target, "run_alone", file="reduced.py", source=script))

    def _is_same(self, failure: Failure | None) -> bool:
        return failure is not None and signature(failure.message) == self.sign


@dataclass
class _Observed:
    """What a whole observation shows."""

    def is_in(self, result: Result) -> bool:
        raise NotImplementedError

    def confirms(self, program: Program, script: str, target: Target) -> bool:
        runs = not _failure(target, "run_alone", file="reduced.py", source=script)
        return runs and self._is_observed(program, target)

    def _is_observed(self, program: Program, target: Target) -> bool:
        blank = Result("reduced", {}, target.machine.gpu, target.machine.toolchain)
        return self.is_in(observe(program, blank, target))


@dataclass
class SameCount(_Observed):
    segments: int

    def is_in(self, result: Result) -> bool:
        return len(result.segments) == self.segments

    def lacking(self, result: Result) -> str:
        return f"it has {count(len(result.segments), 'segment')}"

    def prepare(self, before: Result, target: Target) -> str:
        return count(self.segments, "segment")

    def holds(self, program: Program, target: Target) -> bool:
        return _count(program, target) == self.segments


@dataclass
class SameFinding(_Observed):
    kind: str

    def is_in(self, result: Result) -> bool:
        return any(finding.kind == self.kind for finding in result.findings)

    def lacking(self, result: Result) -> str:
        kinds = ", ".join(dict.fromkeys(finding.kind for finding in result.findings))
        return f"its findings are {kinds}" if kinds else "it has no finding"

    def prepare(self, before: Result, target: Target) -> str:
        return f"the finding {self.kind}"

    def holds(self, program: Program, target: Target) -> bool:
        could = self.kind not in findings.BETWEEN_SEGMENTS or _count(program, target) > 1
        return could and self._is_observed(program, target)


def signature(message: str) -> str:
    """What stays of an error as its fusion shrinks: its place and its words, without numbers."""
    lines = message.splitlines() or [""]
    told = next((line.partition("error: ")[2] for line in lines if "): error: " in line), lines[0])
    words = _SHAPES_AND_NUMBERS.sub("", _ASSERTION.sub("", told)).split()
    place = _ASSERTION.search(message)
    # Where its place tells it apart, the end of a message often quotes the ops.
    return f"{place[0]} {words[:2]}" if place else " ".join(words[:_WORDS_COMPARED])


def _failure(target: Target, job: str, **arguments: object) -> Failure | None:
    try:
        return target.ask(job, type(None), **arguments)
    except JobFailed as error:
        return error.failure


def _count(program: Program, target: Target) -> int:
    try:
        return target.ask("count_segments", int, program=program)
    except JobFailed:
        return 0
