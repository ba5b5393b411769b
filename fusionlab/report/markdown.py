"""Rendering the markdown report of a run, for a file or for a notebook."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fusionlab.analysis import ranking
from fusionlab.analysis.sweeps import Sweep
from fusionlab.analysis.sweeps import sweeps as find_sweeps
from fusionlab.formatting import format_number, join_with_and, pluralize
from fusionlab.report import (
    baselines,
    changes,
    markup,
    models,
    overview,
    pages,
    phrases,
    schedules,
    values,
)
from fusionlab.report.pages import ListLimit, Part, Rank
from fusionlab.report.sections import charts, sweeps, variant
from fusionlab.results.result import Result
from fusionlab.results.saved import Run
from fusionlab.version import __version__

_MAX_ROWS, _MAX_LISTED, _MAX_UNFOLDED_ROWS = 60, 5, 12
_MAX_LINES = 700  # of a page that has CUDA
SUFFIXES = (".md", ".full.md")  # of a report's files


def render(run: Run, name: str) -> dict[str, str]:
    """Return the report's files by their names: the page to paste, and one with everything.

    The page always fits in a GitHub comment. If it has everything, it is the only file.
    """
    run = replace(run, results=ranking.in_report_order(run.results))
    found, full_file = find_sweeps(run.results), f"{name}.full.md"
    everything = _sections(run, found, ListLimit(), "")
    full = pages.join(everything)
    if pages.join_to_fit(everything, _MAX_LINES) == full:
        return {f"{name}.md": pages.with_checksum(full)}
    notice = f"The full report, with every variant and kernel, is {markup.code(full_file)}."
    page = pages.join_to_fit(_sections(run, found, ListLimit(_MAX_ROWS), notice), _MAX_LINES)
    return {f"{name}.md": pages.with_checksum(page), full_file: pages.with_checksum(full)}


def title(results: Sequence[Result]) -> str:
    """Return a report's first line."""
    files = [markup.code(file) for file in dict.fromkeys(r.file for r in results) if file]
    return f"# nvFuser report on {join_with_and(files)}" if files else "# nvFuser report"


def _sections(run: Run, found: Sequence[Sweep], limit: ListLimit, notice: str) -> list[list[Part]]:
    compared = schedules.comparisons(run.results, phrases.labels(run.results))
    run = replace(run, results=phrases.without_settings(run.results))
    labels = phrases.labels(run.results)
    variants = _table(overview.variants(run.results, labels), limit, "variants")
    matrices = "\n\n".join(sweeps.matrices(found, limit))
    all_in_matrix = sum(len(sweep.results) for sweep in found) == len(run.results)
    if all_in_matrix and len(run.results) > _MAX_UNFOLDED_ROWS:
        variants, matrices = matrices, markup.folded("A row for each variant", variants)
    verdict = f"**{phrases.verdict_of(run)}**"
    setting = phrases.setting(run.results, values.caveat(run.results)) if run.results else ""
    first_screen = [
        title(run.results),
        f"{verdict} {markup.figures(setting)}".rstrip(),
        *(f"> {markup.prose(note)}" for note in run.failures),
        "\n".join(_failures(run.results, labels)),
        _table(changes.toggled(run.results, labels), limit, "comparisons"),
        *(_schedules(each, limit) for each in limit(compared, "comparisons")[0]),
        *map(markup.figures, models.overall(run.results, labels)[:_MAX_LISTED]),
        _table(overview.directions(run.results, labels), limit, "directions"),
        _table(overview.outside(run.results, labels), limit, "ops"),
        variants,
        _table(overview.findings(run.results, labels), limit, "findings"),
        _commands(run.results),
        _table(overview.by_dtype(run.results, labels), limit, "cases"),
        _values(run.results, labels),
        baselines.caveat(run.results),
        _not_compared(run.results, labels),
        phrases.bound_by_host(run.results, list(map(markup.code, labels))),
        markup.prose(" ".join(limit(phrases.compile_totals(run.results), "files")[0])),
        *(f"> {markup.prose(note)}" for note in run.notes if note not in run.failures),
        notice,
        matrices,
        *sweeps.cliffs(found, limit),
    ]
    return [
        *([Part(Rank.HEAD, text)] for text in first_screen),
        *([Part(Rank.GRAPH, chart)] for sweep in found for chart in charts.of_sweep(sweep)),
        *([part] for each in compared for part in schedules.scripts(each)),
        *_variants(run.results, labels, limit),
        [Part(Rank.HEAD, _environment(run))],
    ]


def _variants(
    results: Sequence[Result], labels: Sequence[str], limit: ListLimit
) -> Iterator[list[Part]]:
    """Yield a section for each segmentation: its first variant, and the others folded below."""
    on_page = ranking.for_the_page(results)
    for first, *others in ranking.equally_segmented(results):
        parts = [
            *variant.parts(results[first], labels[first], limit),
            *(variant.repeated(results[index], labels[index], limit) for index in others),
        ]
        yield parts if first in on_page else [replace(each, rank=Rank.FULL) for each in parts]


def _commands(results: Sequence[Result]) -> str:
    commands = phrases.commands(results)
    return markup.fenced("\n".join(commands), "sh") if commands else ""


def _schedules(comparison: schedules.Comparison, limit: ListLimit) -> str:
    sentences = " ".join(map(markup.figures, schedules.sentences(comparison)))
    table = _table(schedules.table(comparison), limit, "schedules")
    return f"{markup.prose(comparison.title)}:\n\n{table}\n\n{sentences}".rstrip()


def _failures(results: Sequence[Result], labels: Sequence[str]) -> Iterator[str]:
    for failure in ranking.failures(results)[:_MAX_LISTED]:
        message = markup.plain(failure.message)
        if len(message) > ranking.MAX_MESSAGE_LENGTH:
            message = f"{message[: ranking.MAX_MESSAGE_LENGTH]} …"
        others = f" (and {failure.others} more of this case)" if failure.others else ""
        yield f"- {markup.code(labels[failure.variant])}{others}: {markup.code(message)}"


def _table(table: overview.Table, limit: ListLimit, noun: str) -> str:
    if not table.rows:
        return ""
    shown, more = limit(table.rows, noun)
    rows = [list(map(_cell, row)) for row in shown]
    return "\n\n".join([markup.table(table.headers, rows, table.left_aligned), *more])


def _cell(cell: overview.Cell) -> str:
    if cell.style == "name":
        return markup.code(cell.text) + cell.suffix
    return markup.figures(cell.text) if cell.style == "plain" else f"**{markup.text(cell.text)}**"


def _values(results: Sequence[Result], labels: Sequence[str]) -> str:
    reasons = [
        f"- {markup.code(labels[index])}: {markup.text(why)}."
        for index, why in values.unchecked(results)
    ]
    shown, more = ListLimit(_MAX_LISTED)(reasons, "variants that were not checked")
    return "\n\n".join(
        filter(None, [markup.text(values.summary(results)), "\n".join(shown), *more])
    )


def _not_compared(results: Sequence[Result], labels: Sequence[str]) -> str:
    shown = baselines.unavailable(results, labels)[:_MAX_LISTED]
    return "\n".join(f"- {markup.code(label)}: {markup.text(why)}" for label, why in shown)


def _environment(run: Run) -> str:
    machines = dict.fromkeys((result.gpu, result.toolchain) for result in run.results)
    headers = ["GPU", "Peak (GB/s)", "Toolchain", "nvFuser", "torch", "CUDA"]
    rows = [
        [
            markup.text(f"{gpu.title or gpu.name} ({'virtual' if gpu.virtual else gpu.name})"),
            format_number(gpu.peak_gb_s) if gpu.peak_gb_s else "unknown",
            *map(markup.text, (toolchain.name, toolchain.nvfuser, toolchain.torch, toolchain.cuda)),
        ]
        for gpu, toolchain in machines
    ]
    table = markup.table(headers, rows, left=[headers[0], *headers[2:]])
    packages = {f"{name} {version}": 0 for r in run.results for name, version in r.packages.items()}
    with_packages = f"With {', '.join(packages)}. " if packages else ""
    closing = markup.text(f"{with_packages}Made by fusionlab {run.fusionlab}.")
    return markup.folded("Environment", f"{table}\n\n{closing}")


class Results(list[Result]):
    """A list of results that remembers the notes on their run."""

    _run = Run((), __version__)

    @classmethod
    def of(cls, run: Run) -> "Results":
        results = cls(run.results)
        results._run = replace(run, results=())
        return results

    def __repr__(self) -> str:
        verdict = phrases.verdict_of(replace(self._run, results=tuple(self)))
        return f"<{pluralize(len(self), 'result')}: {verdict}>"

    def _repr_markdown_(self) -> str:
        files = render(replace(self._run, results=tuple(self)), "results")
        return files.get("results.full.md") or files["results.md"]
