"""`fusionlab run --watch`: running again on each save, with the workers kept warm."""

import contextlib
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

import watchfiles

from fusionlab import folders
from fusionlab.cli import run
from fusionlab.cli.console import console
from fusionlab.client.answers import AnswerCache
from fusionlab.client.pool import WorkerPool
from fusionlab.errors import UsageError
from fusionlab.model.result import Result
from fusionlab.report import terminal
from fusionlab.runner.request import Request
from fusionlab.sources import files

_QUIET_MS = 25  # an editor may save in several steps
_CHECK_MS = 1000  # for what sends no event, such as a network's file system
_Stamp = tuple[int, int] | None  # a file's time and size, if it exists


class Inputs:
    """The files that a run depends on, as they were before it read them."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = [path.absolute() for path in paths]
        self._imported: set[Path] = set()
        self._stamps: dict[Path, _Stamp] = {}

    def before_run(self) -> None:
        self._stamps = _stamps(self._files(with_neighbours=True))
        self._imported = set()

    def add_import(self, file: Path) -> None:
        if not file.is_relative_to(folders.cache()):
            self._stamps.setdefault(file, _stamps([file])[file])
            self._imported.add(file)

    def wait_for_save(self, has_failed: bool) -> None:
        """Return once a file has changed.

        After a failure its neighbours count too, as one of them may be a module that was missing.
        """
        if self._has_changed(has_failed):  # while it ran
            return
        places = {file.resolve().parent for file in self._files(with_neighbours=False)}
        events = watchfiles.watch(
            *filter(Path.is_dir, places | {Path.cwd()}),
            watch_filter=None,
            step=_QUIET_MS,
            rust_timeout=_CHECK_MS,
            yield_on_timeout=True,
            recursive=False,
        )
        with contextlib.closing(events):
            for _ in events:
                if self._has_changed(has_failed):
                    return

    def _has_changed(self, with_neighbours: bool) -> bool:
        now = _stamps(self._files(with_neighbours))
        return any(stamp != self._stamps.get(file) for file, stamp in now.items())

    def _files(self, with_neighbours: bool) -> set[Path]:
        found = set(self._imported)
        for path in self._paths:
            if path.is_dir():
                found |= {file for file in self._stamps if file.is_relative_to(path)}
                found.update(files.python_files(path))
            else:
                found |= {path, *(path.parent.glob("*.py") if with_neighbours else ())}
        return found


def run_on_each_save(request: Request, out: Path, json: str | None) -> NoReturn:
    """Run until Ctrl-C. A mistake in a file is shown, and the watch goes on."""
    for path in request.paths:
        if not (path.is_file() or path.is_dir()):
            raise UsageError(f"--watch {path}: name a file or a folder that exists")
    inputs = Inputs(request.paths)
    screen = console(stderr=json == "-")
    last: Sequence[Result] = ()
    with contextlib.closing(WorkerPool(AnswerCache(), inputs.add_import)) as pool:
        while True:
            inputs.before_run()
            began = time.monotonic()
            try:
                summary = run.run_once(request, out, json, pool)
            except UsageError as error:
                print(f"error: {error}", file=sys.stderr)
                has_failed = True
            else:
                if summary.interrupted:
                    raise KeyboardInterrupt
                if last:
                    terminal.show_changes(last, summary.results, screen)
                last, has_failed = summary.results, not summary.passed
            seconds = time.monotonic() - began
            screen.print(f"That took {seconds:.1f} s. Watching for a save; Ctrl-C ends this.")
            inputs.wait_for_save(has_failed)
            screen.rule(time.strftime("%H:%M:%S"))


def _stamps(watched: Iterable[Path]) -> dict[Path, _Stamp]:
    stamps: dict[Path, _Stamp] = dict.fromkeys(watched)
    for file in stamps:
        with contextlib.suppress(OSError):
            status = file.stat()
            stamps[file] = status.st_mtime_ns, status.st_size
    return stamps
