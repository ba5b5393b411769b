"""Rendering a variant's findings and cuts, with their reasons."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fusionlab.analysis import merges, ranking
from fusionlab.formatting import (
    format_bytes,
    format_ranges,
    join_ranges,
    join_with_and,
    pluralize,
    tally,
)
from fusionlab.report import baselines, markup, models, phrases
from fusionlab.report.pages import ListLimit
from fusionlab.report.sections import segments
from fusionlab.results.result import NVFUSER, OVERFLOW, Cut, Finding, Reason, Result, Segment

_MAX_UNFOLDED_CUTS = 8
_COMMANDS = {
    "To get a checked module in which these kernels are merged:": phrases.merge_command,
    "To search for rewrites that the compiler confirms:": phrases.fix_command,
}
_NEVER_TRIED = "The segmenter never tried to merge exactly these segments"
_SENTENCE_BY_SOURCE = {
    "refused": "nvFuser refused to merge them: {}.",
    "hint": "They are never merged: {}.",
    "between": _NEVER_TRIED + ": {}.",
    "asked": _NEVER_TRIED + ". As a fusion of their own, nvFuser refuses them: {}.",
    "accepted": _NEVER_TRIED + ". As a fusion of their own with fixed sizes, {}.",
    "untried": _NEVER_TRIED + ", and {}.",
}


def findings(result: Result, limit: ListLimit) -> Iterator[str]:
    """Yield the paragraphs on a variant's findings, with the minor ones folded."""
    shown, more = limit(result.findings, "findings")
    major = [each for each in shown if not ranking.is_minor(each, result)]
    for finding in major:
        yield from _finding(finding, result, limit)
    if minor := [each for each in shown if ranking.is_minor(each, result)]:
        paragraphs = (text for each in minor for text in _finding(each, result, limit))
        yield markup.folded(pluralize(len(minor), "minor finding"), "\n\n".join(paragraphs))
    yield from more


def no_miss(result: Result, limit: ListLimit) -> Iterator[str]:
    """Say why a variant has no miss, if it has kernels that do not depend on each other."""
    has_limits = result.gpu.hardware and result.gpu.hardware.limits  # older results lack them
    if result.plan == NVFUSER and has_limits and not result.has_miss:
        shown, more = limit(merges.choose(result).declined, "such groups")
        if shown:
            yield " ".join(["**Why there is no miss.**", *map(markup.prose, shown), *more])


def commands(result: Result) -> Iterator[str]:
    """Yield the commands that can work on a variant's findings, after what each is for."""
    major = [each for each in result.findings if not ranking.is_minor(each, result)]
    for purpose, command in _COMMANDS.items():
        if found := dict.fromkeys(filter(None, (command(result, each) for each in major))):
            yield purpose
            yield markup.fenced("\n".join(found), "sh")


def cuts(result: Result, limit: ListLimit) -> Iterator[str]:
    """Yield the paragraphs on a variant's cuts, with those that move nothing folded."""
    shown, more = limit(ranking.equal_cuts_by_cost(result), "cuts")
    unfolded = [alike for alike, cost in shown[:_MAX_UNFOLDED_CUTS] if cost]
    folded = shown[len(unfolded) :]
    if unfolded:
        yield "**Why it was cut**"
        yield _by_reason(unfolded, result)
    if folded:
        count = sum(len(alike) for alike, _ in folded)
        title = pluralize(count, "more cut")
        if not any(cost for _, cost in folded):
            title = f"{pluralize(count, 'cut')} at views, which move nothing"
        yield markup.folded(title, _by_reason([alike for alike, _ in folded], result))
    yield from more
    yield from _original_refusals([alike[0] for alike, _ in shown], result.findings, limit)


def _original_refusals(
    cuts: Sequence[Cut], findings: Sequence[Finding], limit: ListLimit
) -> Iterator[str]:
    reasons: list[tuple[Sequence[int], Reason | None]] = [
        *(((cut.producer, cut.consumer), cut.reason) for cut in cuts),
        *((finding.segments, finding.reason) for finding in findings),
    ]
    places = defaultdict(list)
    for indices, reason in reasons:
        if reason and reason.original:
            places[reason.original].append(join_with_and([str(index) for index in indices]))
    originals = [f"Segments {'; '.join(where)}\n{words}" for words, where in places.items()]
    if originals:
        shown, _ = limit(originals, "refusals")
        yield markup.folded("The schedulers' own words", markup.fenced("\n\n".join(shown)))


def _by_reason(groups: Sequence[Sequence[Cut]], result: Result) -> str:
    """List cuts. Those with the same reason stand below it."""
    cuts_by_reason = defaultdict(list)
    for alike in groups:
        reason = _reason(alike[0].reason, (alike[0].producer, alike[0].consumer), result)
        cuts_by_reason[reason].append(_cut(alike, result))
    return "\n".join(
        "\n  - ".join([f"- {reason}", *cuts]) if cuts[1:] else f"- {cuts[0]} {reason}"
        for reason, cuts in cuts_by_reason.items()
    )


def _cut(alike: Sequence[Cut], result: Result) -> str:
    first, size = alike[0], sum(cut.bytes for cut in alike)
    tensors = ranking.crossing_tensors(first, result)
    names = [t.label if alike[1:] else f"{t.label} ({phrases.tensor_type(t)})" for t in tensors]
    what = markup.text(join_with_and(names) or "a scalar")
    read = f", {format_bytes(size)} read" if size else ""
    consumers = join_ranges(cut.consumer for cut in alike)
    ends = f"{segments.name(cut.producer for cut in alike)} → {consumers}"
    return f"{ends}: {what}{read}."


def _reason(reason: Reason | None, indices: Sequence[int], result: Result) -> str:
    """Return a reason as a sentence. If it speaks of reductions, another says which they are."""
    if reason is None:
        return ""
    text = _SENTENCE_BY_SOURCE[reason.source].format(reason.text)
    reductions = dict.fromkeys(each for i in indices for each in result.segments[i].reductions)
    if reductions and "reduc" in reason.text:
        text += f" Here {join_with_and(list(map(_reduction, reductions)))}."
    return markup.prose(text)


def _reduction(axes: str) -> str:
    """Describe a segment's reduction, such as "axis 1 of 8×1024 is reduced"."""
    sizes = axes.split()
    reduced = [str(dim) for dim, size in enumerate(sizes) if size.startswith("r")]
    shape = "×".join(size.removeprefix("r") for size in sizes)
    if len(reduced) == len(sizes):
        return f"all of {shape} is reduced"
    which, verb = ("axes", "are") if reduced[1:] else ("axis", "is")
    return f"{which} {join_with_and(reduced)} of {shape} {verb} reduced"


def _finding(finding: Finding, result: Result, limit: ListLimit) -> Iterator[str]:
    name = markup.text(finding.kind.replace("-", " ").capitalize().replace("Aten", "ATen"))
    is_miss = finding.is_miss
    named = format_ranges("segment", finding.segments)
    where = [named] if finding.segments and named not in finding.summary else []
    if finding.lines and not is_miss:
        where.append(models.where(finding, result) or format_ranges("line", finding.lines))
    at_most = "at most " if finding.stake_us else ""
    text = f"{finding.summary}. It could save {at_most}{phrases.saving(finding, result)}"
    if finding.kind == OVERFLOW:
        text = finding.summary
    elif is_miss:
        launches = pluralize(finding.launches_saved, "launch", "launches")
        subject = "That" if finding.regions else "One kernel"
        text = f"{finding.summary}. {subject} would save {launches}"
        if finding.stake_us:
            text += f", which is {phrases.saving(finding, result)}"
        if finding.bytes_saved:
            text += f". A rewrite may also save {format_bytes(finding.bytes_saved)} of reads"
    remedy = f" What to do: {finding.remedy}." if finding.remedy else ""
    place = f" ({markup.prose(', '.join(where))})" if where else ""
    yield f"**{name}**{place}. {markup.figures(f'{text}.{remedy}')}"
    if finding.regions:
        shown, more = limit(finding.regions, "regions")
        yield " ".join([f"They are in {', '.join(map(markup.code, shown))}.", *more])
    elif is_miss:
        yield _reason(finding.reason, finding.segments, result)
        yield baselines.of_miss(finding, result)
        groups, more = limit(ranking.equal_segments(result, finding.segments), "segments")
        yield "\n".join(
            f"- {segments.name(g)}: {_ops_and_lines(result.segments[g[0]], result)}" for g in groups
        )
        yield from more
    elif finding.reason:
        yield _reason(finding.reason, finding.segments, result)


def _ops_and_lines(segment: Segment, result: Result) -> str:
    if any(op.file for op in segment.ops):
        return segments.of_model(segment.ops, result)
    names = join_with_and(tally(markup.code(op.op) for op in segment.ops))
    return f"{names} ({format_ranges('line', segment.lines)})" if segment.lines else names
