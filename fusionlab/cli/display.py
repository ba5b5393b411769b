"""Showing a command's progress in the terminal. All of it goes to standard error."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.text import Text

from fusionlab.cli.console import console
from fusionlab.listener import Listener
from fusionlab.report import markup
from fusionlab.results.result import Result

_LOG_SECONDS, _STATUS_SECONDS = 2, 10


class Display(Listener):
    def __init__(self, progress: Progress, on_read: Sequence[Callable[[Path], None]]) -> None:
        self._progress, self._on_read = progress, on_read
        self._task = progress.add_task("starting nvFuser", total=None)
        self._total = 0
        self._seen: set[str] = set()
        self._logged, self._quiet_until = "", 0.0

    def say(self, text: str) -> None:
        self._progress.console.print(Text(text), soft_wrap=True)

    def status(self, text: str) -> None:
        self._progress.update(self._task, description=markup.plain(text)[:60])

    def log_until(self, ended: threading.Event) -> None:
        """Without a terminal, tell now and then what the progress bar would show."""
        while not ended.wait(_STATUS_SECONDS):
            (task,) = self._progress.tasks
            count = f"{task.completed:.0f} of {task.total:.0f} done, " if task.total else ""
            self.say(f"  {task.elapsed or 0:.0f} s: {count}{task.description}")

    def progress(self, reached: str, effort: str) -> None:
        """Show the status. Without a terminal, log each advance, at most every few seconds."""
        self.status(f"{reached}, {effort}")
        if (
            self._progress.disable
            and reached != self._logged
            and time.monotonic() > self._quiet_until
        ):
            self._logged, self._quiet_until = reached, time.monotonic() + _LOG_SECONDS
            self.say(f"  {reached}, {effort}")

    def file_read(self, file: Path) -> None:
        for take in self._on_read:
            take(file)

    def variants_found(self, count: int) -> None:
        self._total += count
        self._progress.update(self._task, total=self._total, description="running")

    def variant_finished(self, result: Result) -> None:
        self.status(f"finished {result.case}")
        self._progress.advance(self._task)

    def printed(self, text: str) -> None:
        """Pass on what a user's file printed, once."""
        if text not in self._seen:
            self._seen.add(text)
            self._progress.console.print(Text(text.rstrip(), "dim"), soft_wrap=True)

    def installing(self, line: str) -> None:
        self.status(line)
        if self._progress.disable and line.startswith(("Downloading", "Prepared", "Installed")):
            self.say(f"  {line}")


@contextlib.contextmanager
def display(*on_read: Callable[[Path], None]) -> Iterator[Display]:
    with Progress(
        SpinnerColumn(),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as progress:
        shown, ended = Display(progress, on_read), threading.Event()
        if progress.disable:
            threading.Thread(target=shown.log_until, args=[ended], daemon=True).start()
        try:
            yield shown
        finally:
            ended.set()
