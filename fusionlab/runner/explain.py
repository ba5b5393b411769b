"""Asking the compiler about the segments that its segmenter never tried to merge."""

from dataclasses import replace

from fusionlab.analysis import misses
from fusionlab.model.program import Program
from fusionlab.model.result import Finding, Reason, Result
from fusionlab.runner.targets import Target
from fusionlab.runner.workers import JobFailed
from fusionlab.transforms.extract import UnknownShape, of_segments

MOST_QUESTIONS = 40


def explain(result: Result, target: Target) -> Result:
    """The result with a reason for every miss and cut, the weightiest first if there are many."""
    groups = [finding.segments for finding in result.findings if _is_open(finding)]
    open_cuts = sorted((cut for cut in result.cuts if cut.reason is None), key=lambda c: -c.bytes)
    groups += [(cut.producer, cut.consumer) for cut in open_cuts]
    questions = {group: _alone(result, group) for group in groups[:MOST_QUESTIONS]}
    programs = {group: program for group, program in questions.items() if program}
    answers = dict(zip(programs, _ask(list(programs.values()), target), strict=False))
    unasked = Reason("untried", "the compiler could not be asked about them alone")
    return replace(
        result,
        cuts=tuple(
            replace(cut, reason=cut.reason or answers.get((cut.producer, cut.consumer)) or unasked)
            for cut in result.cuts
        ),
        findings=tuple(
            replace(each, reason=answers.get(each.segments) or unasked) if _is_open(each) else each
            for each in result.findings
        ),
    )


def _is_open(finding: Finding) -> bool:
    return finding.kind == misses.KIND and finding.reason is None


def _alone(result: Result, group: tuple[int, ...]) -> Program | None:
    members = [result.segments[index] for index in group]
    if result.program is None or any(op.index is None for each in members for op in each.ops):
        return None  # without the ops of nvFuser's own making, it would be another question
    try:
        return of_segments(result.program, members)
    except UnknownShape:
        return None


def _ask(programs: list[Program], target: Target) -> tuple[Reason | None, ...]:
    try:
        return (
            target.ask("ask_schedulers", tuple[Reason | None, ...], programs=programs)
            if programs
            else ()
        )
    except JobFailed:
        return ()
