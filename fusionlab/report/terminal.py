"""Printing the short form of a report in the terminal."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fusionlab.analysis import ranking
from fusionlab.formatting import join_with_and
from fusionlab.report import (
    baselines,
    changes,
    markup,
    models,
    overview,
    phrases,
    schedules,
    values,
)
from fusionlab.report.pages import ListLimit
from fusionlab.results.result import Result
from fusionlab.results.saved import Run

_MAX_SENTENCES = 10
_COLOURS = {"notable": "yellow", "failure": "red"}


def show(run: Run, written: Sequence[Path], console: Console) -> None:
    """Print the report's first tables, the failures and notes, and the files written."""
    if run.results:
        _show_results(run, console)
    if written:
        report, *others = written
        beside = f", with {join_with_and([file.name for file in others])}" if others else ""
        console.print(Text(f"Report: {report}{beside}"), soft_wrap=True)


def show_changes(before: Run, after: Run, console: Console) -> None:
    """Print how each variant differs from the last run."""
    lines, more = ListLimit(_MAX_SENTENCES)(changes.since_last_run(before, after), "variants")
    title = "Since the last run:" if lines else f"Since the last run, {changes.NOTHING}."
    console.print(Text(title, "bold"))
    for line in [*lines, *more]:
        console.print(Text(f"  {markup.plain(line)}"), soft_wrap=True)


def _show_results(run: Run, console: Console) -> None:
    compared = schedules.comparisons(run.results, phrases.labels(run.results))
    results = ranking.in_report_order(phrases.without_settings(run.results))
    labels = [markup.plain(label) for label in phrases.labels(results)]
    verdict = phrases.verdict_of(replace(run, results=results, failures=()))
    setting = phrases.setting(results, values.caveat(results))
    console.print(Text.assemble((verdict, "bold"), " ", markup.plain(setting)), soft_wrap=True)
    for line in _limited(models.overall(results, labels)):
        console.print(Text(markup.plain(line)), soft_wrap=True)
    tables = overview.directions, overview.outside, overview.variants, overview.findings
    for make_table in (changes.toggled, *tables, overview.by_dtype):
        if (table := make_table(results, labels)).rows:
            console.print(_table(table))
    for each in compared[:_MAX_SENTENCES]:
        console.print(Text(f"{markup.plain(each.title)}:"), _table(schedules.table(each)))
        for line in filter(None, schedules.sentences(each)):
            console.print(Text(markup.plain(line)), soft_wrap=True)
    failed = [
        (result, label) for result, label in zip(results, labels, strict=True) if not result.passed
    ]
    lines = _limited([markup.plain(phrases.failure(*each)) for each in failed])
    lines += map(markup.plain, _limited(phrases.compile_totals(results)))
    for note in [*_limited(_notes(results, labels)), *run.notes]:
        lines.append(f"note: {markup.plain(note)}")
    lines += _limited([f"{labels[index]}: {why}" for index, why in values.unchecked(results)])
    lines += _limited(
        [markup.plain(": ".join(each)) for each in baselines.unavailable(results, labels)]
    )
    lines.append(baselines.caveat(results))
    lines.append(phrases.bound_by_host(results, labels))
    lines.append(values.summary(results))
    lines += _limited([f"Try: {markup.plain(each)}" for each in phrases.commands(results)])
    for line in filter(None, lines):
        console.print(Text(line), soft_wrap=True)


def _table(table: overview.Table) -> Table:
    columns = [
        Column(header, overflow="fold")
        if header in table.left_aligned
        else Column(header, justify="right")
        for header in table.headers
    ]
    shown = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in table.rows:
        texts = (markup.plain(cell.text + cell.suffix) for cell in row)
        shown.add_row(*map(Text, texts, (_COLOURS.get(cell.style, "") for cell in row)))
    return shown


def _notes(results: Sequence[Result], labels: Sequence[str]) -> list[str]:
    """Return each distinct note, after its variant unless all variants have it."""
    variants_by_note = defaultdict(list)
    for result, label in zip(results, labels, strict=True):
        for note in result.notes:
            variants_by_note[note].append(label)
    lines = []
    for note, variants in variants_by_note.items():
        more = f" and {len(variants) - 1} more" if len(variants) > 1 else ""
        lines.append(note if len(variants) == len(labels) else f"{variants[0]}{more}: {note}")
    return lines


def _limited(sentences: Sequence[str]) -> list[str]:
    shown, more = ListLimit(_MAX_SENTENCES)(sentences, "in the report")
    return [*shown, *more]
