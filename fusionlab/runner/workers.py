"""A worker process, and the jobs that run in its forks. Any thread may ask for one."""

import contextlib
import itertools
import json
import os
import queue
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from fusionlab.errors import UsageError
from fusionlab.model.codec import decode, encode
from fusionlab.model.messages import Failure

T = TypeVar("T")

# Loads the package by its file, so that nothing else of this environment gets on the worker's path.
_START = """
import importlib.util, sys
del sys.path[0]
spec = importlib.util.spec_from_file_location("fusionlab", sys.argv[1])
sys.modules["fusionlab"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["fusionlab"])
from fusionlab.worker.server import main
main()
"""
_PACKAGE = Path(__file__).parents[1] / "__init__.py"
_START_SECONDS, _END_SECONDS = 600, 5


class Stopped(Exception):
    """The run is over, and the job's answer no longer wanted."""


class JobFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass(frozen=True)
class Job:
    kind: str
    arguments: dict[str, Any]
    timeout: float  # between two of its events
    environment: dict[str, str] = field(default_factory=dict)
    on_output: Callable[[str], None] | None = None


class Worker:
    """Starts its process on first use, and again if that dies."""

    def __init__(self, python: str, environment: dict[str, str], remedy: str) -> None:
        self._python, self._environment, self._remedy = python, environment, remedy
        self._lock = threading.Lock()
        self._process: _Process | None = None
        self._closed = False

    def ask(self, job: Job, answer: type[T]) -> T:
        *_, (_, data) = self.events(job)
        return decode(answer, data)

    def events(self, job: Job) -> Iterator[tuple[str, Any]]:
        """What the job sends, ending with its answer. Raises JobFailed if it gives none."""
        process = self._running()
        with process.job(job) as (number, inbox):
            outcome: tuple[str, Any] | None = None
            late = False
            while True:
                try:
                    event, data = inbox.get(timeout=min(job.timeout, threading.TIMEOUT_MAX))
                except queue.Empty:
                    late = True
                    process.send({"kind": "stop", "job": number})
                    continue
                if event == "ended":
                    break
                if event in ("answer", "failed"):
                    outcome = event, data
                else:
                    yield event, data
        if self._closed:
            raise Stopped
        if outcome is None:
            raise JobFailed(_death(job, data, late))
        if job.on_output and data["printed"].strip():
            job.on_output(data["printed"])
        if outcome[0] == "failed":
            raise JobFailed(decode(Failure, outcome[1]))
        yield outcome

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._process:
            self._process.close()

    def _running(self) -> "_Process":
        with self._lock:
            if self._closed:
                raise Stopped
            if self._process is None or (self._process.is_ready and self._process.is_over):
                if self._process:
                    self._process.close()
                self._process = _Process(self._python, self._environment)
            process = self._process
        process.settled.wait(_START_SECONDS)
        if self._closed:
            raise Stopped
        if not process.is_ready:
            raise UsageError(
                f"{self._python} could not import torch and nvFuser. {self._remedy}\n"
                f"{process.last_words()}"
            )
        return process


class _Process:
    def __init__(self, python: str, environment: dict[str, str]) -> None:
        self.settled = threading.Event()  # it is ready, or never will be
        self.is_ready = self.is_over = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._numbers = itertools.count(1)
        self._inboxes: dict[int, queue.SimpleQueue[tuple[str, Any]]] = {}
        self._forks: dict[int, int] = {}
        self._mark = os.urandom(16).hex()  # all that it starts inherits this
        self._popen = subprocess.Popen(
            [python, "-c", _START, str(_PACKAGE)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **environment, "FUSIONLAB_WORKER": self._mark},
            start_new_session=True,  # Ctrl-C is the command's to handle
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @contextlib.contextmanager
    def job(self, job: Job) -> Iterator[tuple[int, "queue.SimpleQueue[tuple[str, Any]]"]]:
        inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        with self._lock:
            number = next(self._numbers)
            self._inboxes[number] = inbox
            if self.is_over:
                inbox.put(("ended", {"code": None, "printed": ""}))
        request = {"job": number, "kind": job.kind, "environment": job.environment}
        self.send(request | {"arguments": encode(job.arguments)})
        try:
            yield number, inbox
        finally:
            with self._lock:
                del self._inboxes[number]
            if number in self._forks:  # whoever asked has lost interest
                self.send({"kind": "stop", "job": number})

    def send(self, request: dict[str, Any]) -> None:
        assert self._popen.stdin
        # If the process is gone, the reader tells every job.
        with self._sending, contextlib.suppress(OSError, ValueError):
            self._popen.stdin.write(json.dumps(request).encode() + b"\n")
            self._popen.stdin.flush()

    def last_words(self) -> str:
        said = os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace").strip()
        code = self._popen.poll()
        return said.rpartition("\n")[2] or (
            f"It {_ending(code)}." if code else "It did not answer."
        )

    def close(self) -> None:
        self._popen.send_signal(signal.SIGTERM if self.is_ready else signal.SIGKILL)
        try:
            self._popen.wait(_END_SECONDS)
        except subprocess.TimeoutExpired:
            self._popen.kill()
            self._popen.wait()
        with self._sending, contextlib.suppress(OSError):
            assert self._popen.stdin
            self._popen.stdin.close()
        self._reader.join(_END_SECONDS)
        self._log.close()

    def _read(self) -> None:
        assert self._popen.stdout
        with self._popen.stdout as lines:
            for line in lines:
                number, _, message = line.partition(b" ")
                if number.isdigit() and line.endswith(b"]\n"):
                    self._deliver(int(number), *json.loads(message))
        if self._popen.wait():  # it was killed, and could not end what it had started
            _end_processes(list(self._forks.values()), self._mark)
        with self._lock:
            self.is_over = True
            for inbox in self._inboxes.values():
                inbox.put(("ended", {"code": None, "printed": ""}))
        self.settled.set()

    def _deliver(self, number: int, event: str, data: Any) -> None:
        with self._lock:
            if event == "ready":
                self.is_ready = True
                self.settled.set()
            elif event == "started":
                self._forks[number] = data
            else:
                if event == "ended":
                    del self._forks[number]
                if number in self._inboxes:
                    self._inboxes[number].put((event, data))


def _end_processes(groups: list[int], mark: str) -> None:
    """Those of these groups, and any that left its group but has the mark in its environment."""
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if f"FUSIONLAB_WORKER={mark}".encode() in environment.read_bytes():
                os.kill(int(environment.parent.name), signal.SIGKILL)


def _death(job: Job, ended: dict[str, Any], late: bool) -> Failure:
    """Why a fork gave no answer. Python's fault handler has printed where it was."""
    printed = ended["printed"].strip()
    file = re.escape(job.arguments.get("file", "").encode("ascii", "backslashreplace").decode())
    stack = printed.rpartition("Current thread")[2]
    frame = re.search(rf'File "{file}", line (\d+)', stack)
    line = int(frame[1]) if frame else None
    if late:
        return Failure("timeout", f"not finished after {job.timeout:g} s (see --timeout)", line)
    if ended["code"] is None:
        return Failure("crash", "its worker was killed")
    last_words = re.split(r"Fatal Python error", printed)[0].strip() or None
    return Failure("crash", f"the process {_ending(ended['code'])}", line, last_words)


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"died of {names.get(-code, f'signal {-code}')} ({signal.strsignal(-code)})"
