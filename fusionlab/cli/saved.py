"""The commands that work on saved results."""

from pathlib import Path

from fusionlab.cli import saving
from fusionlab.cli.display import console
from fusionlab.model import saved
from fusionlab.report import terminal


def report(results: Path, out: Path) -> None:
    run = saved.load(results)
    saving.require_writable(out)
    written = saving.write_report(run, out, results.stem)
    screen = console()
    terminal.show(run, screen)
    screen.print(f"Report: {' and '.join(map(str, written))}", soft_wrap=True)
