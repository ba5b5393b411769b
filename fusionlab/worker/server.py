"""The fork server: it runs each job in a fork of its own.

It never touches CUDA, which does not survive a fork. Each request is a line of JSON, and each reply
is a line that starts with the number of its job.
"""

import contextlib
import ctypes
import faulthandler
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
_MAX_OUTPUT_BYTES = 16_384
_POLL_SECONDS = 0.02
_TRACEBACK_SECONDS = 0.2
_libc = ctypes.CDLL(None)


@dataclass
class _Fork:
    job: int
    pid: int
    events: int
    output: int
    partial_line: bytearray = field(default_factory=bytearray)
    printed: bytes = b""


def serve(requests: int, replies: int, handle: Handler) -> None:
    """Serve requests until their descriptor closes, then end every process that was started."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        with contextlib.suppress(BrokenPipeError, SystemExit):
            _Server(requests, replies, handle).serve()
    finally:
        _end_descendants()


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
                    for line in _complete_lines(pending, chunk):
                        self._dispatch(json.loads(line))
                else:
                    return
            self._reap()

    def _dispatch(self, request: dict[str, Any]) -> None:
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
        """Forward what a fork has written, and return whether there was anything."""
        try:
            chunk = os.read(descriptor, 1 << 20)
        except BlockingIOError:
            return False
        if not chunk:
            self.selector.unregister(descriptor)
        elif descriptor == fork.output:
            fork.printed = (fork.printed + chunk)[-_MAX_OUTPUT_BYTES:]
        else:
            for line in _complete_lines(fork.partial_line, chunk):
                _write(self.replies, b"%d %s\n" % (fork.job, line))
        return bool(chunk)

    def _reap(self) -> None:
        """Report each fork that has ended, and end the processes that it started."""
        for fork in list(self.forks.values()):
            # Until it is waited for, a fork keeps its number, so its group is safe to signal.
            if not os.waitid(os.P_PID, fork.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                continue
            with contextlib.suppress(ProcessLookupError):
                os.killpg(fork.pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(fork.pid, 0)[1])
            for descriptor in (fork.events, fork.output):
                self._drain_and_close(fork, descriptor)
            del self.forks[fork.job]
            printed = fork.printed.decode(errors="replace")
            self._reply(fork.job, "ended", {"code": code, "printed": printed})

    def _drain_and_close(self, fork: _Fork, descriptor: int) -> None:
        for _ in range(16):  # bounded, as a process that left the group may still be writing
            if descriptor not in self.selector.get_map() or not self._read(fork, descriptor):
                break
        if descriptor in self.selector.get_map():
            self.selector.unregister(descriptor)
        os.close(descriptor)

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
    """Kill all descendants. Orphans become children of this process, so this repeats."""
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


def _complete_lines(pending: bytearray, chunk: bytes) -> list[bytearray]:
    """Return the lines that `chunk` completes, and leave the rest in `pending`."""
    pending += chunk
    if b"\n" not in chunk:
        return []
    *lines, pending[:] = pending.split(b"\n")
    return lines


def _write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
