"""The short form of a report, for the terminal."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fusionlab.analysis import misses
from fusionlab.analysis.findings import is_trifle
from fusionlab.model.saved import Run
from fusionlab.model.words import listed
from fusionlab.report import markup, phrases
from fusionlab.report.fitting import Shorten

_MOST_SENTENCES = 10


def show(run: Run, written: Sequence[Path], console: Console) -> None:
    if run.results:
        _results(run, console)
    if written:
        beside = f", with {listed([file.name for file in written[1:]])}" * (len(written) > 1)
        console.print(Text(f"Report: {written[0]}{beside}"), soft_wrap=True)


def _results(run: Run, console: Console) -> None:
    run = replace(run, results=phrases.ranked(run.results))
    labels = [markup.plain(label) for label in phrases.labels(run.results)]
    time_header = phrases.time_header(run.results)
    numbers = [Column(name, justify="right") for name in ("Segments", "Kernels", time_header)]
    names = Column("Variant", overflow="fold")
    table = Table(
        names, *numbers, Column("Findings", overflow="fold"), box=box.SIMPLE_HEAD, pad_edge=False
    )
    sentences = []
    for result, label in zip(run.results, labels, strict=True):
        time = phrases.time(result.time, name_kind=time_header.startswith("Time"))
        cells = [str(len(result.segments)), phrases.kernels(result), time]
        style = (
            "red"
            if not result.passed
            else "yellow"
            if not all(map(is_trifle, result.findings))
            else ""
        )
        outcome = Text(phrases.outcome(result), style)
        calls = f", {result.calls} calls" if (result.calls or 0) > 1 else ""
        table.add_row(Text(label + calls), *(cells if result.segments else "–––"), outcome)
        if not result.passed:
            sentences.append(
                (0, markup.plain(phrases.failure(replace(result, case=label, params={}))))
            )
        missed = [finding for finding in result.findings if finding.kind == misses.KIND]
        sentences += [(1, f"{label}: {phrases.headline(miss, result)}") for miss in missed[:1]]
    console.print(table)
    said = [sentence for _, sentence in sorted(sentences, key=lambda pair: pair[0])]
    notes = [*_few(_notes(run, labels)), *run.notes]
    for line in [*_few(said), *(f"note: {markup.plain(note)}" for note in notes)]:
        console.print(Text(line), soft_wrap=True)
    virtual = any(result.gpu.virtual for result in run.results)
    where = f"{phrases.where_run(run.results)}{' No kernel ran: times are estimates.' * virtual}"
    console.print(Text(where, "dim"), soft_wrap=True)


def _notes(run: Run, labels: Sequence[str]) -> list[str]:
    """Each once, and with its variant unless all have it."""
    whose = defaultdict(list)
    for result, label in zip(run.results, labels, strict=True):
        for note in result.notes:
            whose[note].append(label)
    return [
        note
        if len(some) == len(labels)
        else f"{some[0]}{f' and {len(some) - 1} more' * (len(some) > 1)}: {note}"
        for note, some in whose.items()
    ]


def _few(sentences: Sequence[str]) -> list[str]:
    shown, more = Shorten(_MOST_SENTENCES)(sentences, "in the report")
    return [*shown, *more]
