"""Asking the compiler about segments that its segmenter never tried to merge."""

from dataclasses import replace

from fusionlab.ir.program import Program
from fusionlab.jobs import AskSchedulers
from fusionlab.results.result import Finding, Reason, Result, program_of
from fusionlab.runner.trial import in_one_fork
from fusionlab.targets.target import Target
from fusionlab.transforms.extract import UnknownShape, extract_segments

_MAX_QUESTIONS = 40
_SEPARATE_INPUTS = (
    "the tensor is passed twice or as a view, so nvFuser sees separate inputs, and a kernel must "
    "be one connected graph"
)
_NOT_ASKED = Reason("untried", "the compiler could not be asked about them alone")


def explain(result: Result, target: Target) -> Result:
    """Give every miss and cut a reason. If there are many, the costliest are asked about."""
    groups = [finding.segments for finding in result.findings if _needs_reason(finding)]
    for cut in sorted(result.cuts, key=lambda cut: -cut.bytes):
        if cut.reason is None:
            groups.append((cut.producer, cut.consumer))
    programs = {group: as_program(result, group) for group in groups[:_MAX_QUESTIONS]}
    questions = {group: AskSchedulers(each) for group, each in programs.items() if each}
    replies = in_one_fork(list(questions.values()), target)
    answers = dict(zip(questions, replies, strict=True))

    def reason(group: tuple[int, ...]) -> Reason:
        answer = answers.get(group)
        return answer if isinstance(answer, Reason) else _NOT_ASKED

    cuts = [replace(c, reason=c.reason or reason((c.producer, c.consumer))) for c in result.cuts]
    findings = [
        replace(finding, reason=reason(finding.segments)) if _needs_reason(finding) else finding
        for finding in result.findings
    ]
    return replace(result, cuts=tuple(cuts), findings=tuple(map(_for_siblings, findings)))


def _for_siblings(finding: Finding) -> Finding:
    """Say why kernels that do read the same memory are no connected graph."""
    if finding.relation == "siblings" and finding.reason and finding.reason.is_disconnected:
        return replace(finding, reason=replace(finding.reason, text=_SEPARATE_INPUTS))
    return finding


def _needs_reason(finding: Finding) -> bool:
    """Whether it is about independent kernels, and has no reason yet."""
    return finding.relation is not None and finding.reason is None


def as_program(result: Result, group: tuple[int, ...]) -> Program | None:
    """Return these segments as a program of their own, if the user's ops can express them."""
    segments = [result.segments[index] for index in group]
    if any(op.index is None for segment in segments for op in segment.ops):
        return None  # without the ops that nvFuser added, it would be another question
    try:
        return extract_segments(program_of(result), segments)
    except UnknownShape:
        return None
