"""`fusionlab run`."""

import sys
from dataclasses import replace
from pathlib import Path

from fusionlab.analysis import findings
from fusionlab.cli import INTERRUPTED, journal, saving
from fusionlab.cli.display import display
from fusionlab.cli.screen import console
from fusionlab.errors import UsageError, unknown
from fusionlab.model.saved import Run, to_json
from fusionlab.report import terminal
from fusionlab.runner import run as runner
from fusionlab.runner.request import Request
from fusionlab.runner.selection import split
from fusionlab.runner.targets import opened
from fusionlab.sources import files


def run(request: Request, out: Path, json: str | None, fail_on: list[str]) -> int:
    failing = _finding_kinds(fail_on)
    sources = files.find(request.paths)
    for folder in [out, Path(json).parent] if json not in (None, "-") and json else [out]:
        saving.require_writable(folder)
    name = saving.report_name(request)
    kept = journal.Journal(out, name)
    with kept.pointed_to_if_interrupted():
        with display() as shown, opened(request, shown.installer) as targets:
            for folder in journal.abandoned(out):
                shown.say(f"note: a run that was killed left {journal.advice(folder)}")
            outcome = runner.run(sources, targets, request, shown, kept.add)
        if outcome.run.results:
            # What was cut short must not replace a whole report.
            _publish(outcome, out, name + "-interrupted" * outcome.interrupted, json, kept)
    for message in outcome.unreadable:
        print(f"error: {message}", file=sys.stderr)
    if outcome.interrupted:
        return INTERRUPTED
    return 2 if outcome.unreadable else int(outcome.script_failed or _failed(outcome.run, failing))


def _finding_kinds(names: list[str]) -> set[str]:
    kinds = {name.lower().replace("_", "-") for name in split(names)}
    for kind in kinds - findings.KINDS.keys():
        raise UsageError(unknown("finding", kind, findings.KINDS))
    return kinds


def _publish(
    outcome: runner.Outcome, out: Path, name: str, json: str | None, kept: journal.Journal
) -> None:
    """The files come first: a closed pipe must not cost the results."""
    run, data = outcome.run, to_json(outcome.run)
    written: list[Path] = []
    try:
        saving.write(out / f"{name}.json", data)
        kept.discard()
        written = saving.write_report(run, out, name)
        if json and json != "-":
            saving.write(Path(json), data)
    except UsageError as error:
        if not (rescued := journal.rescue(data, name)):
            raise
        kept.discard()
        raise UsageError(
            f"{error}. The results are in {rescued}: give that to `fusionlab report`."
        ) from None
    finally:
        if json == "-":
            sys.stdout.write(data)
        told_later = len(outcome.unreadable)  # the last notes, which become errors
        shown = replace(run, notes=run.notes[: len(run.notes) - told_later])
        terminal.show(shown, written, console(stderr=json == "-"))


def _failed(run: Run, failing: set[str]) -> bool:
    return any(
        not result.passed or any(finding.kind in failing for finding in result.findings)
        for result in run.results
    )
