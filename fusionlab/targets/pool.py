"""Owning workers, for one run or for as long as a user goes on editing."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fusionlab.ir.program import Program, TensorInput
from fusionlab.jobs import ForkRequest
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.targets.setup import Setup, prepare
from fusionlab.targets.worker import Worker

_KEPT_RUNS = 10
_NAME_FILES = {"NVFUSER_EXTERNAL_SRC", "NVFUSER_MATMUL_HEURISTIC_PLUGIN"}  # which may be edited


class AnswerCache:
    """The replies to the jobs of the last few runs. Those of a job that failed are not kept."""

    def __init__(self) -> None:
        self._run = 0
        self._entries: dict[str, tuple[int, list[Any]]] = {}  # with the last run that used each

    def next_run(self) -> None:
        self._run += 1
        oldest = self._run - _KEPT_RUNS
        self._entries = {key: each for key, each in self._entries.items() if each[0] >= oldest}

    def clear(self) -> None:
        self._entries.clear()

    def replies(self, worker: str, request: ForkRequest, fresh: Iterator[Any]) -> Iterator[Any]:
        """Yield the remembered replies to a request, or else the fresh ones of this worker."""
        job, programs = request.job, request.job.depends_on
        if programs is None or any(_NAME_FILES & each.variables.keys() for each in programs):
            yield from fresh
            return
        # On a real GPU every job runs its kernels, and so sees the values.
        sees_values = job.needs_values or request.abilities.computes_values
        values = [_saved_values(each, sees_values) for each in programs]
        key = hashlib.sha256(repr((worker, request.environment, job, values)).encode()).hexdigest()
        replies = []
        for reply in self._entries[key][1] if key in self._entries else fresh:
            replies.append(reply)
            yield reply
        if not getattr(replies[-1], "shared_gpu", False):  # else a measurement was disturbed
            self._entries[key] = self._run, replies


class WorkerPool:
    """Gives the same worker for the same Python and variables, until it is closed."""

    def __init__(self, answers: AnswerCache | None = None) -> None:
        self.answers = answers
        self._workers: dict[str, Worker] = {}
        self._setups: dict[tuple[object, ...], Setup] = {}
        self._inherited: dict[str, str] = {}

    def next_run(self) -> None:
        """Drop the workers and their answers if a notebook has changed what they inherited.

        The folder and nvFuser's variables go to each fork, and so may change freely.
        """
        inherited = dict(os.environ.items() - nvfuser_variables().items())
        if inherited != self._inherited:
            self._inherited = inherited
            self.close()
            self._setups.clear()
            if self.answers:
                self.answers.clear()
        if self.answers:
            self.answers.next_run()

    def setup(self, request: Request, listener: Listener) -> Setup:
        key = (request.gpu, request.toolchain, request.python, Path.cwd())
        if key not in self._setups:
            self._setups[key] = prepare(request, listener)
        return self._setups[key]

    def worker(self, python: str, environment: dict[str, str], remedy: str) -> Worker:
        worker = Worker(python, self._inherited | environment, remedy)
        return self._workers.setdefault(worker.key, worker)

    def close(self) -> None:
        """End the workers and their jobs. The pool starts new ones if it is used again."""
        while self._workers:
            self._workers.popitem()[1].close()


def nvfuser_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith("NVFUSER_")}


def _saved_values(program: Program, by_content: bool) -> list[str | bool]:
    """Tell the inputs' values apart. Their files have new names in every run."""
    saved = [each.saved_files for each in program.inputs if isinstance(each, TensorInput)]
    return [_digest(files) if files and by_content else bool(files) for files in saved]


def _digest(files: tuple[str, ...]) -> str:
    digest = hashlib.sha256()
    for name in files:
        with Path(name).open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
