"""`fusionlab report` and `diff`, which work on saved results."""

import sys
from collections.abc import Sequence
from pathlib import Path

from fusionlab.analysis.diff import new_failures
from fusionlab.analysis.pairing import pairs
from fusionlab.cli import naming, writing
from fusionlab.cli.console import console
from fusionlab.errors import UsageError
from fusionlab.model import saved
from fusionlab.model.saved import Run
from fusionlab.report import diff as diff_report
from fusionlab.report import terminal


def report(paths: Sequence[Path], out: Path, name: str | None) -> None:
    runs = [saved.load(file) for path in paths for file in _files(path)]
    if name is not None and (not name or Path(name).name != name):
        raise UsageError(f"--name {name}: give a name without a folder; --out gives that")
    results = tuple(result for each in runs for result in each.results)
    notes = tuple(dict.fromkeys(note for each in runs for note in each.notes))
    failures = tuple(dict.fromkeys(note for each in runs for note in each.failures))
    run = Run(results, runs[-1].fusionlab, notes, failures=failures)
    writing.require_writable(out)
    stems = [path.resolve().name if path.is_dir() else path.stem for path in paths]
    name = name or naming.file_name("+".join(stems), keep_as_is=len(paths) == 1)
    written = writing.write_report(run, out, naming.for_rendering(name, out))
    terminal.show(run, written, console())


def _files(path: Path) -> list[Path]:
    if not (files := sorted(path.glob("*.json")) if path.is_dir() else [path]):
        raise UsageError(f"{path}: this folder holds no JSON file")
    return files


def diff(before: Path, after: Path, output: Path | None, fail_on_regression: bool) -> int:
    old, new = saved.load(before), saved.load(after)
    paired, failures = pairs(old.results, new.results), new_failures(old, new)
    text = diff_report.render(paired, failures, (before.name, after.name))
    if output:
        writing.require_writable(output.parent)
        writing.write(output, text)
    else:
        sys.stdout.write(text)
    if fail_on_regression and not any(pair.before and pair.after for pair in paired):
        raise UsageError(f"{before} and {after} have no variant in common: nothing was compared")
    has_regressed = bool(failures) or any(pair.regressions() for pair in paired)
    return int(fail_on_regression and has_regressed)
