"""`fusionlab run`: running the pipeline, and writing and showing its report."""

import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from fusionlab.analysis import findings
from fusionlab.cli import INTERRUPTED, journal, naming, writing
from fusionlab.cli.console import console
from fusionlab.cli.display import display
from fusionlab.cli.journal import Journal
from fusionlab.client.pool import WorkerPool
from fusionlab.errors import UsageError, unknown_name
from fusionlab.model.saved import Run, to_json
from fusionlab.report import terminal
from fusionlab.runner import pipeline
from fusionlab.runner.arguments import hyphenated, split_commas
from fusionlab.runner.pipeline import RunSummary
from fusionlab.runner.request import Request
from fusionlab.sources import files


def run(request: Request, out: Path, json: str | None, fail_on: list[str]) -> int:
    failing_kinds = _finding_kinds(fail_on)
    return _exit_status(run_once(request, out, json), failing_kinds)


def run_once(
    request: Request, out: Path, json: str | None, workers: WorkerPool | None = None
) -> RunSummary:
    """Run the pipeline, write its report, and show that with any errors."""
    sources = files.find(request.paths)
    writing.require_writable(out)
    inputs = [*map(files.on_disk, request.paths), *(Path(source.file) for source in sources)]
    name = naming.report_name(request)
    if json and json != "-":
        _require_free_for_json(Path(json), inputs, out / f"{name}.md")
    finished = Journal(out, name)
    with finished.mentioned_on_interrupt():
        with display() as listener:
            for folder in journal.abandoned(out):
                listener.say(f"note: a run that was killed left {journal.advice(folder)}")
            summary = pipeline.run(sources, request, listener, finished.add, workers)
        if summary.interrupted:
            name += "-interrupted"  # so that it does not replace a whole report
        if summary.results:
            saved = replace(
                summary.to_save(), input_id=naming.input_id(request.paths, sources, out)
            )
            free = naming.for_run(name, saved, out, inputs)
            if free != name:
                print(
                    f"note: {out / name}.md or .json is another file's, and is kept",
                    file=sys.stderr,
                )
            _publish(saved, summary.notes, out, free, json, finished)
    for message in summary.errors:
        print(f"error: {message}", file=sys.stderr)
    return summary


def _require_free_for_json(file: Path, inputs: list[Path], report: Path) -> None:
    may_be_imported = file.suffix == ".py" and file.exists()
    if may_be_imported or naming.is_among(file, inputs):
        raise UsageError(f"--json {file}: that is a file to read; name another")
    if file.resolve() == report.resolve():
        raise UsageError(f"--json {file}: the report goes there; name another")
    writing.require_writable(file.parent)


def _finding_kinds(names: list[str]) -> list[str]:
    kinds = [hyphenated(name) for name in split_commas(names)]
    if unknown := [kind for kind in kinds if kind not in findings.KINDS]:
        raise UsageError(unknown_name("finding", unknown[0], findings.KINDS))
    return kinds


def _publish(
    run: Run, notes: tuple[str, ...], out: Path, name: str, json: str | None, finished: Journal
) -> None:
    """Write the JSON and the report, and only then print, so a closed pipe loses no result."""
    data = to_json(run)
    written: list[Path] = []
    try:
        writing.write(out / f"{name}.json", data)
        finished.discard()
        written = writing.write_report(run, out, name)
        if json and json != "-":
            writing.write(Path(json), data)
    except UsageError as error:
        if not (rescued := journal.rescue(data, name)):
            raise
        finished.discard()
        raise UsageError(
            f"{error}. The results are in {rescued}: give that to `fusionlab report`."
        ) from None
    finally:
        if json == "-":
            print(data, end="", flush=True)
        without_errors = Run(run.results, notes=notes)  # those are printed last
        terminal.show(without_errors, written, console(stderr=json == "-"))


def _exit_status(summary: RunSummary, failing_kinds: Collection[str]) -> int:
    if summary.interrupted:
        return INTERRUPTED
    if summary.errors:
        return 2
    kinds = {finding.kind for result in summary.results for finding in result.findings}
    return 0 if summary.passed and kinds.isdisjoint(failing_kinds) else 1
