"""Findings, cuts and their reasons in a variant's part of a report."""

from collections.abc import Iterator

from fusionlab.analysis import findings, misses
from fusionlab.model.result import Cut, Finding, Reason, Result, Segment
from fusionlab.model.words import count, listed, numbered, size, tally
from fusionlab.report import markup, phrases
from fusionlab.report.fitting import Shorten

_MOST_CUTS_IN_THE_OPEN = 8
_NEVER_TRIED = "The segmenter never tried to merge just these"
_OPENINGS = {
    "refused": "nvFuser refused to merge them: {}.",
    "hint": "They are never merged: {}.",
    "between": _NEVER_TRIED + ": {}.",
    "asked": _NEVER_TRIED + ". Given as a fusion of their own, they are refused: {}.",
    "accepted": _NEVER_TRIED + ". Given as a fusion of their own, with fixed sizes, {}.",
    "untried": _NEVER_TRIED + ", and {}.",
}


def of_findings(result: Result, shorten: Shorten) -> Iterator[str]:
    shown, more = shorten(result.findings, "findings")
    for finding in shown:
        if not findings.is_trifle(finding):
            yield from _finding(finding, result, shorten)
    trifles = [
        text for f in shown if findings.is_trifle(f) for text in _finding(f, result, shorten)
    ]
    if trifles:
        yield markup.folded(count(len(trifles), "minor finding"), "\n\n".join(trifles))
    yield from more


def of_cuts(result: Result, shorten: Shorten) -> Iterator[str]:
    """Those that move the most come first. Cuts after views cost nothing, and are folded away."""
    cuts, more = shorten(sorted(result.cuts, key=lambda cut: -_cost(cut, result)), "cuts")
    open_ = [cut for cut in cuts[:_MOST_CUTS_IN_THE_OPEN] if _cost(cut, result)]
    rest = cuts[len(open_) :]
    if open_:
        yield "**Why it was cut**"
        yield "\n".join(_cut(cut, result) for cut in open_)
    if rest:
        free = not any(_cost(cut, result) for cut in rest)
        title = (
            f"{count(len(rest), 'cut')} at views, which move nothing"
            if free
            else count(len(rest), "more cut")
        )
        yield markup.folded(title, "\n".join(_cut(cut, result) for cut in rest))
    yield from more
    quoted = [(f"{c.producer} and {c.consumer}", c.reason) for c in cuts]
    quoted += [(listed(list(map(str, f.segments))), f.reason) for f in result.findings]
    originals = [
        f"Segments {which}\n{reason.original}"
        for which, reason in quoted
        if reason and reason.original
    ]
    if originals:
        yield markup.folded(
            "The schedulers' own words", markup.fenced("\n\n".join(shorten(originals, "")[0]))
        )


def _cost(cut: Cut, result: Result) -> int:
    """A cut costs bytes if what crosses it, or what that is a view of, was written by a kernel."""
    crossing = [t for t in result.segments[cut.consumer].inputs if t.name in cut.tensors]
    given = {t.base for s in result.segments for t in s.inputs if t.label.startswith("input")}
    return sum(tensor.bytes for tensor in crossing if tensor.base not in given)


def _cut(cut: Cut, result: Result) -> str:
    crossing = [t for t in result.segments[cut.consumer].inputs if t.name in cut.tensors]
    what = (
        listed([f"{tensor.label} ({phrases.tensor_type(tensor)})" for tensor in crossing])
        or "a scalar"
    )
    read = f", {size(cut.bytes)} read" if cut.bytes else ""
    return (
        f"- Segment {cut.producer} → {cut.consumer}: {markup.text(what)}{read}. {_why(cut.reason)}"
    )


def _why(reason: Reason | None) -> str:
    return markup.prose(_OPENINGS[reason.source].format(reason.text)) if reason else ""


def _finding(finding: Finding, result: Result, shorten: Shorten) -> Iterator[str]:
    name = markup.text(finding.kind.replace("-", " ").capitalize().replace("Aten", "ATen"))
    said = markup.prose(phrases.headline(finding, result))
    where = numbered("segment", finding.segments)
    if finding.kind != misses.KIND:
        lines = f", {numbered('line', finding.lines)}" if finding.lines else ""
        yield f"**{name}** ({where}{lines}). {said}"
        return
    saved = count(finding.launches_saved, "launch", "launches")
    saved += (
        f" and {size(finding.bytes_saved)} of reads" if finding.bytes_saved else " and no bytes"
    )
    yield f"**{name}** ({where}, {finding.relation}). {said} It would save {saved}."
    yield _why(finding.reason)
    members, more = shorten(finding.segments, "segments")
    yield "\n".join(f"- Segment {index}: {_briefly(result.segments[index])}" for index in members)
    yield from more
    last = [each for each in result.findings if each.kind == misses.KIND][-1]
    if result.selected_by and finding is last:  # one command mends them all
        yield "To search for a rewrite that merges them:"
        yield markup.fenced(phrases.fix_command(result), "sh")


def _briefly(segment: Segment) -> str:
    names = listed(tally(markup.code(op.op) for op in segment.ops))
    return f"{names} ({numbered('line', segment.lines)})" if segment.lines else names
