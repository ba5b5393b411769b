"""The worker's parent process: it imports torch once and forks for every job.

It never touches CUDA, which does not survive a fork. Requests arrive on standard input as lines of
JSON, and each line that goes back starts with the number of its job. When standard input closes,
for whatever reason, every process that the worker started is ended.
"""

import contextlib
import ctypes
import faulthandler
import gc
import json
import os
import selectors
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

Send = Callable[[str, Any], None]
Handler = Callable[[dict[str, Any], Send], None]

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_KEPT_OUTPUT = 16_384
_POLL_SECONDS = 0.02
_TRACEBACK_SECONDS = 0.2
_libc = ctypes.CDLL(None)


@dataclass
class _Fork:
    job: int
    pid: int
    events: int
    output: int
    unfinished: bytearray = field(default_factory=bytearray)
    printed: bytes = b""


def main() -> None:
    requests, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # nothing that torch prints may reach the protocol
    for stream in (sys.stdout, sys.stderr):  # as the command reads them, whatever the locale
        stream.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    # torch 2.1 would load nvFuser with itself, which then reads its variables before any fork.
    os.environ["TORCH_NVFUSER_LIBRARY_PATH"] = f"{os.devnull}/"
    gc.disable()  # importing torch makes much, and frees next to nothing
    from fusionlab.worker import jobs

    jobs.warm_up()
    gc.freeze()
    gc.enable()
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        with contextlib.suppress(BrokenPipeError, SystemExit):
            _Server(requests, replies, jobs.handle).serve()
    finally:
        _end_descendants()
    os._exit(0)  # torch's own teardown takes a second


class _Server:
    def __init__(self, requests: int, replies: int, handle: Handler) -> None:
        self.requests, self.replies, self.handle = requests, replies, handle
        self.forks: dict[int, _Fork] = {}
        self.selector = selectors.DefaultSelector()
        self.selector.register(requests, selectors.EVENT_READ)

    def serve(self) -> None:
        pending = bytearray()
        self._reply(0, "ready", None)
        while True:
            for key, _ in self.selector.select(_POLL_SECONDS if self.forks else None):
                if key.data:
                    self._read(key.data, key.fd)
                elif chunk := os.read(self.requests, 1 << 20):
                    for line in _lines(pending, chunk):
                        self._obey(json.loads(line))
                else:
                    return
            self._reap()

    def _obey(self, request: dict[str, Any]) -> None:
        if request["kind"] != "stop":
            self._fork(request)
        elif fork := self.forks.get(request["job"]):
            os.kill(fork.pid, signal.SIGUSR1)  # it prints where it is
            time.sleep(_TRACEBACK_SECONDS)
            os.kill(fork.pid, signal.SIGKILL)

    def _fork(self, request: dict[str, Any]) -> None:
        (events, to_events), (output, to_output) = os.pipe(), os.pipe()
        if (pid := os.fork()) == 0:
            for descriptor in [self.replies, events, output, *self.selector.get_map()]:
                os.close(descriptor)  # type: ignore[arg-type]
            _run_job(request, self.handle, to_events, to_output)
        os.close(to_events)
        os.close(to_output)
        fork = self.forks[request["job"]] = _Fork(request["job"], pid, events, output)
        for descriptor in (events, output):
            os.set_blocking(descriptor, False)
            self.selector.register(descriptor, selectors.EVENT_READ, fork)
        self._reply(fork.job, "started", pid)

    def _read(self, fork: _Fork, descriptor: int) -> bool:
        try:
            chunk = os.read(descriptor, 1 << 20)
        except BlockingIOError:
            return False
        if not chunk:
            self.selector.unregister(descriptor)
        elif descriptor == fork.output:
            fork.printed = (fork.printed + chunk)[-_KEPT_OUTPUT:]
        else:
            for line in _lines(fork.unfinished, chunk):
                _write(self.replies, b"%d %s\n" % (fork.job, line))
        return bool(chunk)

    def _reap(self) -> None:
        for fork in list(self.forks.values()):
            # Until it is waited for, a fork keeps its number, so its group is safe to signal.
            if not os.waitid(os.P_PID, fork.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                continue
            with contextlib.suppress(ProcessLookupError):
                os.killpg(fork.pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(fork.pid, 0)[1])
            for descriptor in (fork.events, fork.output):
                # Bounded: a process that left the group may still be writing.
                for _ in range(16):
                    if descriptor not in self.selector.get_map() or not self._read(
                        fork, descriptor
                    ):
                        break
                if descriptor in self.selector.get_map():
                    self.selector.unregister(descriptor)
                os.close(descriptor)
            del self.forks[fork.job]
            printed = fork.printed.decode(errors="replace")
            self._reply(fork.job, "ended", {"code": code, "printed": printed})

    def _reply(self, job: int, event: str, data: Any) -> None:
        _write(self.replies, f"{job} {json.dumps([event, data])}\n".encode())


def _run_job(request: dict[str, Any], handle: Handler, events: int, output: int) -> NoReturn:
    pid, code = os.getpid(), 1

    def send(event: str, data: Any) -> None:
        if os.getpid() == pid:  # not from a fork of the user's own
            _write(events, f"{json.dumps([event, data])}\n".encode())

    try:
        os.setsid()
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(output, 1)
        os.dup2(output, 2)
        faulthandler.enable(output)
        faulthandler.register(signal.SIGUSR1, output)
        handle(request, send)
        code = 0
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        _libc.fflush(None)
        os._exit(code)


def _end_descendants() -> None:
    """Orphans fall to this process, so ending its children over and over ends them all."""
    while children := [pid for pid, parent in _parents().items() if parent == os.getpid()]:
        for pid in children:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _parents() -> dict[int, int]:
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(stat.parent.name)] = int(stat.read_bytes().rpartition(b")")[2].split()[1])
    return parents


def _lines(pending: bytearray, chunk: bytes) -> list[bytearray]:
    """The lines that `chunk` completes; the rest stays in `pending`."""
    pending += chunk
    if b"\n" not in chunk:
        return []
    *lines, pending[:] = pending.split(b"\n")
    return lines


def _write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
