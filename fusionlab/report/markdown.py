"""The markdown report of a run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import filterfalse
from urllib.parse import quote

from fusionlab.analysis import findings, misses
from fusionlab.analysis.sweeps import Sweep, case_of, segmentation
from fusionlab.analysis.sweeps import sweeps as find_sweeps
from fusionlab.model.result import Result
from fusionlab.model.saved import Run
from fusionlab.model.words import figure, listed, size
from fusionlab.report import fitting, markup, phrases, plot, sweeps, variant
from fusionlab.report.fitting import Part, Rank, Shorten

_MOST_ROWS, _MOST_HEADLINES, _MOST_OPEN_ROWS = 60, 5, 12
_LONGEST_HEADLINE = 200


def render(run: Run, name: str) -> dict[str, str]:
    """The report's files by their names. The first always fits in a GitHub comment."""
    run = replace(run, results=phrases.ranked(run.results))
    found = find_sweeps(run.results)
    plots = _plots(found, name)
    full = fitting.joined(_sections(run, found, list(plots), Shorten(), ""))
    if fitting.fits(full):
        return {f"{name}.md": full, **plots}
    beside = f"{name}.full.md"
    notice = f"Cut to fit a GitHub comment. All of it is in {markup.code(beside)}: attach that too."
    cut = fitting.fitted(_sections(run, found, list(plots), Shorten(_MOST_ROWS), notice))
    return {f"{name}.md": cut, beside: full, **plots}


def _plots(found: Sequence[Sweep], name: str) -> dict[str, str]:
    plots: dict[str, str] = {}
    for sweep in found:
        for axis in filter(sweep.is_numeric, sweep.axes):
            stem = re.sub(r"\W", "_", f"{sweep.results[0].case}_by_{axis}", flags=re.ASCII)[:80]
            again = f"_{len(plots)}" * (f"{name}.{stem}.svg" in plots)
            plots[f"{name}.{stem}{again}.svg"] = plot.svg(sweep, axis)
    return plots


def _sections(
    run: Run, found: Sequence[Sweep], plots: Sequence[str], shorten: Shorten, notice: str
) -> list[list[Part]]:
    labels = phrases.labels(run.results)
    files = listed(
        [markup.code(file) for file in dict.fromkeys(r.file for r in run.results) if file]
    )
    overview = "\n\n".join(_overview(run.results, labels, shorten))
    all_in_matrix = sum(len(sweep.results) for sweep in found) == len(run.results)
    if all_in_matrix and len(run.results) > _MOST_OPEN_ROWS:
        overview = markup.folded("A row for each variant", overview)
    head = [
        f"# nvFuser report{f' on {files}' if files else ''}",
        f"**{phrases.verdict(run.results)}**",
        *sweeps.matrices(found, shorten),
        "\n".join(_headlines(run.results, labels)),
        *sweeps.cliffs(found, shorten),
        overview,
        *(f"> {markup.prose(note)}" for note in run.notes),
        _where(run.results),
        notice,
        *(
            f"![Time and kernels of a sweep; attach this file to show it]({quote(file)})"
            for file in plots
        ),
    ]
    sections = [[Part(Rank.HEAD, text)] for text in head]
    return [
        *sections,
        *_variants(run.results, labels, shorten),
        [Part(Rank.HEAD, _environment(run))],
    ]


def _variants(
    results: Sequence[Result], labels: Sequence[str], shorten: Shorten
) -> list[list[Part]]:
    """A variant that was cut just as an earlier one of its case is folded away below that one."""
    sections: dict[object, list[Part]] = {}
    for number, (result, label) in enumerate(zip(results, labels, strict=True)):
        key = (case_of(result), segmentation(result)) if result.passed else number
        if key in sections:
            sections[key].append(variant.repeated(result, label, shorten))
        else:
            sections[key] = list(variant.parts(result, label, shorten))
    return list(sections.values())


def _headlines(results: Sequence[Result], labels: Sequence[str]) -> Iterator[str]:
    """Failures, misses, then what else weighs most. A case says each thing once."""
    ranked: dict[tuple[object, str], list[tuple[tuple[int, float], str, str]]] = {}
    for result, label in zip(results, labels, strict=True):
        for fault in filter(None, [result.error, *result.missed]):
            line = markup.plain(fault)
            line = line if len(line) <= _LONGEST_HEADLINE else f"{line[:_LONGEST_HEADLINE]} …"
            ranked.setdefault((case_of(result), line), []).append(
                ((2, 0), label, markup.code(line))
            )
        for finding in filterfalse(findings.is_trifle, result.findings):
            weight = (finding.kind == misses.KIND, finding.stake_us)
            said = markup.prose(phrases.headline(finding, result))
            ranked.setdefault((case_of(result), finding.kind), []).append((weight, label, said))
    tops = [
        (max(each, key=lambda item: item[0]), len({item[1] for item in each}))
        for each in ranked.values()
    ]
    tops.sort(key=lambda top: top[0][0], reverse=True)
    for (_, label, said), variants in tops[:_MOST_HEADLINES]:
        others = f" (and {variants - 1} more of this case)" if variants > 1 else ""
        yield f"- {markup.code(label)}{others}: {said}"


def _overview(results: Sequence[Result], labels: Sequence[str], shorten: Shorten) -> list[str]:
    if not results:
        return []
    time_header = phrases.time_header(results)
    headers = ["Variant", "Segments", "Kernels", "Schedulers", "Moved", "Peak memory"]
    headers += [time_header, "Compile (s)", "Findings"]
    rows = []
    for result, label in zip(results, labels, strict=True):
        cells = ["–"] * 7
        if result.segments:
            cells = [
                str(len(result.segments)),
                phrases.kernels(result),
                markup.text(phrases.schedulers(result)),
                size(result.bytes),
                "missing" if result.peak_bytes is None else size(result.peak_bytes),
                phrases.time(result.time, name_kind=time_header.startswith("Time")),
                "missing" if result.compile_s is None else figure(result.compile_s),
            ]
        outcome = markup.text(phrases.outcome(result))
        rows.append([markup.code(label), *cells, outcome if result.passed else f"**{outcome}**"])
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
