"""Listening in on nvFuser, which writes its dumps from C++."""

import contextlib
import ctypes
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from fusionlab.dumps.capture import Execution

_libc = ctypes.CDLL(None)


class Tap:
    """What nvFuser writes to standard output and to its trace."""

    def __init__(self, printed: IO[bytes], trace: IO[bytes]) -> None:
        self._files = (printed.fileno(), trace.fileno())
        self._starts = [0, 0]

    def during(self, work: Callable[[], Any]) -> Execution:
        _libc.fflush(None)
        self._starts = [os.fstat(file).st_size for file in self._files]
        work()
        _libc.fflush(None)
        printed, trace = (
            os.pread(file, os.fstat(file).st_size - start, start).decode(errors="replace")
            for file, start in zip(self._files, self._starts, strict=True)
        )
        return Execution(printed, trace)

    def place(self) -> int:
        """How much of the trace the current execution has written. The trace is unbuffered."""
        return os.fstat(self._files[1]).st_size - self._starts[1]


@contextlib.contextmanager
def tapped(with_trace: bool = False) -> Iterator[Tap]:
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as trace:
        if with_trace:
            os.environ["NVFUSER_TRACE"] = f"/proc/self/fd/{trace.fileno()}"
        os.dup2(printed.fileno(), 1)
        yield Tap(printed, trace)
