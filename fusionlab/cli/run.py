"""`fusionlab run`: running the pipeline, and writing and showing its report."""

import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from fusionlab.analysis import findings
from fusionlab.cli import INTERRUPTED, journal, naming, writing
from fusionlab.cli.console import console
from fusionlab.cli.display import display
from fusionlab.cli.journal import Journal
from fusionlab.cli.writing import Writer
from fusionlab.errors import UsageError, unknown_name
from fusionlab.options import Request, hyphenated, split_commas
from fusionlab.report import terminal
from fusionlab.results.saved import Run, to_json
from fusionlab.runner import pipeline
from fusionlab.runner.pipeline import RunSummary
from fusionlab.sources import files
from fusionlab.targets.pool import WorkerPool


def run(request: Request, out: Path, json: str | None, fail_on: list[str]) -> int:
    failing_kinds = _finding_kinds(fail_on)
    return _exit_status(run_once(request, out, json), failing_kinds)


def run_once(
    request: Request,
    out: Path,
    json: str | None,
    workers: WorkerPool | None = None,
    on_read: Callable[[Path], None] = lambda file: None,
) -> RunSummary:
    """Run the pipeline, write its report, and show that with any errors."""
    sources = files.find(request.paths)
    writing.require_writable(out)
    writer = Writer(files.in_use(request.paths, sources))
    name = naming.report_name(request)
    if json and json != "-":
        _require_free_for_json(Path(json), writer, out / f"{name}.md")
    finished = Journal(out, name)
    with finished.mentioned_on_interrupt():
        with display(writer.protect, on_read) as listener:
            for folder in journal.abandoned(out):
                listener.say(f"note: a run that was killed left {journal.advice(folder)}")
            summary = pipeline.run(sources, request, listener, finished.add, workers)
        if summary.interrupted:
            name += "-interrupted"  # so that it does not replace a whole report
        if summary.results:
            saved = replace(summary.export(), input_id=naming.input_id(request.paths, sources, out))
            free = naming.for_run(name, saved, out, writer)
            if free != name:
                print(
                    f"note: {out / name}.md or .json is kept, as it is edited or another input's",
                    file=sys.stderr,
                )
            notes = saved.notes[: len(summary.notes)]  # the errors follow, and are printed last
            _publish(saved, notes, out / free, json, finished, writer)
    for message in summary.errors:
        print(f"error: {message}", file=sys.stderr)
    return summary


def _require_free_for_json(file: Path, writer: Writer, report: Path) -> None:
    writer.require_named("--json", file)
    if file.suffix == ".py" and file.exists():
        raise UsageError(f"--json {file}: that is Python code; name another")
    if file.resolve() == report.resolve():
        raise UsageError(f"--json {file}: the report goes there; name another")


def _finding_kinds(names: list[str]) -> list[str]:
    kinds = [hyphenated(name) for name in split_commas(names)]
    if unknown := [kind for kind in kinds if kind not in findings.KINDS]:
        raise UsageError(unknown_name("finding", unknown[0], findings.KINDS))
    return kinds


def _publish(
    run: Run,
    notes: tuple[str, ...],
    stem: Path,
    json: str | None,
    finished: Journal,
    writer: Writer,
) -> None:
    """Write the JSON and the report, and only then print, so a closed pipe loses no result."""
    data, beside = to_json(run), Path(f"{stem}.json")
    written: list[Path] = []
    try:
        writer.write(beside, data)
        finished.discard()
        written = writer.write_report(run, stem.parent, stem.name)
        if json and json != "-" and Path(json).resolve() != beside.resolve():
            writer.write(Path(json), data)
    except UsageError as error:
        if not (rescued := writing.rescue(beside.name, data)):
            raise
        finished.discard()
        raise UsageError(
            f"{error}. The results are in {rescued}: give that to `fusionlab report`."
        ) from None
    finally:
        if json == "-":
            print(data, end="", flush=True)
        terminal.show(replace(run, notes=notes), written, console(stderr=json == "-"))


def _exit_status(summary: RunSummary, failing_kinds: Collection[str]) -> int:
    if summary.interrupted:
        return INTERRUPTED
    if summary.errors:
        return 2
    kinds = {finding.kind for result in summary.results for finding in result.findings}
    return 0 if summary.passed and kinds.isdisjoint(failing_kinds) else 1
