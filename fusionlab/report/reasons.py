"""Rendering a variant's findings and cuts, with their reasons."""

from collections.abc import Iterator, Sequence

from fusionlab.analysis import ranking
from fusionlab.formatting import format_bytes, format_ranges, join_with_and, pluralize, tally
from fusionlab.model.result import HORIZONTAL_MISS, Cut, Finding, Reason, Result, Segment
from fusionlab.report import markup, phrases
from fusionlab.report.fitting import ListLimit

_MAX_UNFOLDED_CUTS = 8
_NEVER_TRIED = "The segmenter never tried to merge just these"
_SENTENCE_BY_SOURCE = {
    "refused": "nvFuser refused to merge them: {}.",
    "hint": "They are never merged: {}.",
    "between": _NEVER_TRIED + ": {}.",
    "asked": _NEVER_TRIED + ". Given as a fusion of their own, they are refused: {}.",
    "accepted": _NEVER_TRIED + ". Given as a fusion of their own, with fixed sizes, {}.",
    "untried": _NEVER_TRIED + ", and {}.",
}


def findings(result: Result, limit: ListLimit) -> Iterator[str]:
    """Yield the paragraphs on a variant's findings, with the minor ones folded."""
    shown, more = limit(result.findings, "findings")
    minor: list[str] = []
    for finding in shown:
        if ranking.is_minor(finding):
            minor += _finding(finding, result, limit)
        else:
            yield from _finding(finding, result, limit)
    if minor:
        yield markup.folded(pluralize(len(minor), "minor finding"), "\n\n".join(minor))
    yield from more


def cuts(result: Result, limit: ListLimit) -> Iterator[str]:
    """Yield the paragraphs on a variant's cuts, with those that move nothing folded."""
    shown, more = limit(ranking.cuts_by_cost(result), "cuts")
    unfolded = [cut for cut, cost in shown[:_MAX_UNFOLDED_CUTS] if cost]
    folded = shown[len(unfolded) :]
    if unfolded:
        yield "**Why it was cut**"
        yield "\n".join(_cut(cut, result) for cut in unfolded)
    if folded:
        if any(cost for _, cost in folded):
            title = pluralize(len(folded), "more cut")
        else:
            title = f"{pluralize(len(folded), 'cut')} at views, which move nothing"
        yield markup.folded(title, "\n".join(_cut(cut, result) for cut, _ in folded))
    yield from more
    yield from _original_refusals([cut for cut, _ in shown], result.findings, limit)


def _original_refusals(
    cuts: Sequence[Cut], findings: Sequence[Finding], limit: ListLimit
) -> Iterator[str]:
    reasons: list[tuple[Sequence[int], Reason | None]] = [
        *(((cut.producer, cut.consumer), cut.reason) for cut in cuts),
        *((finding.segments, finding.reason) for finding in findings),
    ]
    originals = [
        f"Segments {join_with_and([str(index) for index in segments])}\n{reason.original}"
        for segments, reason in reasons
        if reason and reason.original
    ]
    if originals:
        shown, _ = limit(originals, "refusals")
        yield markup.folded("The schedulers' own words", markup.fenced("\n\n".join(shown)))


def _cut(cut: Cut, result: Result) -> str:
    tensors = ranking.crossing_tensors(cut, result)
    what = join_with_and([f"{t.label} ({phrases.tensor_type(t)})" for t in tensors]) or "a scalar"
    read = f", {format_bytes(cut.bytes)} read" if cut.bytes else ""
    reason = _reason(cut.reason)
    return f"- Segment {cut.producer} → {cut.consumer}: {markup.text(what)}{read}. {reason}"


def _reason(reason: Reason | None) -> str:
    return markup.prose(_SENTENCE_BY_SOURCE[reason.source].format(reason.text)) if reason else ""


def _finding(finding: Finding, result: Result, limit: ListLimit) -> Iterator[str]:
    name = markup.text(finding.kind.replace("-", " ").capitalize().replace("Aten", "ATen"))
    summary = markup.prose(phrases.finding_summary(finding, result))
    segments = format_ranges("segment", finding.segments)
    if finding.kind != HORIZONTAL_MISS:
        lines = f", {format_ranges('line', finding.lines)}" if finding.lines else ""
        yield f"**{name}** ({segments}{lines}). {summary}"
        return
    launches = pluralize(finding.launches_saved, "launch", "launches")
    reads = f"{format_bytes(finding.bytes_saved)} of reads" if finding.bytes_saved else "no bytes"
    saving = f"It would save {launches} and {reads}."
    yield f"**{name}** ({segments}, {finding.relation}). {summary} {saving}"
    yield _reason(finding.reason)
    members, more = limit(finding.segments, "segments")
    yield "\n".join(f"- Segment {i}: {_ops_and_lines(result.segments[i])}" for i in members)
    yield from more
    if result.selected_by and finding is result.horizontal_misses[-1]:  # one command fixes all
        yield "To search for a rewrite that merges them:"
        yield markup.fenced(phrases.fix_command(result), "sh")


def _ops_and_lines(segment: Segment) -> str:
    names = join_with_and(tally(markup.code(op.op) for op in segment.ops))
    return f"{names} ({format_ranges('line', segment.lines)})" if segment.lines else names
