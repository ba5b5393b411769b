"""The markdown report of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse

from fusionlab.analysis import findings, misses
from fusionlab.model.result import Result
from fusionlab.model.saved import Run
from fusionlab.model.words import figure, listed, size
from fusionlab.report import fitting, markup, phrases, variant
from fusionlab.report.fitting import Part, Rank, Shorten

_MOST_ROWS, _MOST_HEADLINES = 60, 5
_LONGEST_HEADLINE = 200


@dataclass(frozen=True)
class Report:
    comment: str  # always fits in a GitHub comment
    full: str | None  # everything, where the comment could not hold it


def render(run: Run, full_name: str) -> Report:
    full = fitting.joined(_sections(run, Shorten(), ""))
    if fitting.fits(full):
        return Report(full, None)
    notice = (
        f"Cut to fit a GitHub comment. All of it is in {markup.code(full_name)}: attach that too."
    )
    return Report(fitting.fitted(_sections(run, Shorten(_MOST_ROWS), notice)), full)


def _sections(run: Run, shorten: Shorten, notice: str) -> list[list[Part]]:
    run = replace(run, results=phrases.ranked(run.results))
    labels = phrases.labels(run.results)
    files = listed(
        [markup.code(file) for file in dict.fromkeys(r.file for r in run.results) if file]
    )
    head = [
        f"# nvFuser report{f' on {files}' if files else ''}",
        f"**{phrases.verdict(run.results)}**",
        "\n".join(_headlines(run.results, labels)),
        *_overview(run.results, labels, shorten),
        *(f"> {markup.prose(note)}" for note in run.notes),
        _where(run.results),
    ]
    sections = [[Part(Rank.HEAD, text)] for text in head]
    sections.append([Part(Rank.HEAD, notice)])
    sections += [
        list(variant.parts(r, label, shorten)) for r, label in zip(run.results, labels, strict=True)
    ]
    return [*sections, [Part(Rank.HEAD, _environment(run))]]


def _headlines(results: Sequence[Result], labels: Sequence[str]) -> Iterator[str]:
    """Failures, misses, then what else weighs most. A case says each thing once."""
    ranked: dict[tuple[str, str], list[tuple[float, str, str]]] = {}
    for result, label in zip(results, labels, strict=True):
        if result.error:
            line = markup.plain(result.error)
            line = line if len(line) <= _LONGEST_HEADLINE else f"{line[:_LONGEST_HEADLINE]} …"
            ranked.setdefault((result.case, line), []).append((3, label, markup.code(line)))
        for finding in filterfalse(findings.is_trifle, result.findings):
            said = markup.prose(phrases.headline(finding, result))
            ranked.setdefault((result.case, finding.kind), []).append(
                ((finding.share or 0) + (finding.kind == misses.KIND), label, said)
            )
    tops = [
        (max(each, key=lambda item: item[0]), len({item[1] for item in each}))
        for each in ranked.values()
    ]
    tops.sort(key=lambda top: -top[0][0])
    for (_, label, said), variants in tops[:_MOST_HEADLINES]:
        others = f" (and {variants - 1} more of this case)" if variants > 1 else ""
        yield f"- {markup.code(label)}{others}: {said}"


def _overview(results: Sequence[Result], labels: Sequence[str], shorten: Shorten) -> list[str]:
    if not results:
        return []
    time_header = phrases.time_header(results)
    headers = ["Variant", "Segments", "Kernels", "Schedulers", "Moved", time_header, "Findings"]
    rows = []
    for result, label in zip(results, labels, strict=True):
        cells = ["–"] * 5
        if result.segments:
            cells = [
                str(len(result.segments)),
                phrases.kernels(result),
                markup.text(phrases.schedulers(result)),
                size(sum(segment.bytes for segment in result.segments)),
                phrases.time(result.time, name_kind=time_header.startswith("Time")),
            ]
        outcome = markup.text(phrases.outcome(result))
        rows.append(
            [markup.code(label), *cells, outcome if result.status == "ok" else f"**{outcome}**"]
        )
    if any((result.calls or 0) > 1 for result in results):
        headers.insert(1, "Calls")
        for row, result in zip(rows, results, strict=True):
            row.insert(1, str(result.calls or "–"))
    shown, more = shorten(rows, "variants")
    return [markup.table(headers, shown, left=["Variant", "Schedulers", "Findings"]), *more]


def _where(results: Sequence[Result]) -> str:
    if not results:
        return ""
    virtual = any(result.gpu.virtual for result in results)
    return f"{markup.text(phrases.where_run(results))} {phrases.VIRTUAL * virtual}".strip()


def _environment(run: Run) -> str:
    machines = dict.fromkeys((result.gpu, result.toolchain) for result in run.results)
    headers = ["GPU", "Peak (GB/s)", "Toolchain", "nvFuser", "torch", "CUDA"]
    rows = [
        [
            markup.text(f"{gpu.title or gpu.name} ({'virtual' if gpu.virtual else gpu.name})"),
            figure(gpu.peak_gb_s) if gpu.peak_gb_s else "unknown",
            *map(markup.text, (toolchain.name, toolchain.nvfuser, toolchain.torch, toolchain.cuda)),
        ]
        for gpu, toolchain in machines
    ]
    table = markup.table(headers, rows, left=[headers[0], *headers[2:]])
    return markup.folded(
        "Environment", f"{table}\n\nMade by fusionlab {markup.text(run.fusionlab)}."
    )
