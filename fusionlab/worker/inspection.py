"""Executing a program with nvFuser's dumps on, and collecting what comes out."""

import contextlib
import ctypes
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any

import torch

from fusionlab.dumps import segments
from fusionlab.dumps.capture import DUMP_OPTIONS, Activity, Capture, Execution
from fusionlab.model.messages import Observation
from fusionlab.model.program import Program
from fusionlab.worker import device, timing
from fusionlab.worker.cupti import Cupti, Unavailable
from fusionlab.worker.replay import Replay, set_options

_TIMED_PASSES = 9
_libc = ctypes.CDLL(None)


def inspect(program: Program) -> Observation:
    program, captured, compile_s, notes = capture(program)
    read = segments.read(program, captured)
    return Observation(
        program, read.segments, read.unattributed, compile_s, captured.activities is not None, notes
    )


def capture(program: Program) -> tuple[Program, Capture, float, tuple[str, ...]]:
    # One segment at a time, or their dumps interleave.
    set_options(program, DUMP_OPTIONS, disable=["parallel_compile"])
    with _tapped() as tap:
        replay = Replay(program)
        program, defined, names = replay.described()
        execute = replay.runner()
        began = time.perf_counter()
        first = tap.during(execute)
        compile_s = round(time.perf_counter() - began, 3)
        execute()  # the second execution fills the last caches
        try:
            steady, activities = _watch(execute, tap)
        except Unavailable as reason:
            note = f"CUPTI gave no records ({reason}), so only generated kernels are listed."
            return (
                program,
                Capture(defined, names, first, tap.during(execute), None),
                compile_s,
                (note,),
            )
    return program, Capture(defined, names, first, steady, activities), compile_s, ()


class _Tap:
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
def _tapped() -> Iterator[_Tap]:
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as trace:
        os.environ["NVFUSER_TRACE"] = f"/proc/self/fd/{trace.fileno()}"
        os.dup2(printed.fileno(), 1)
        yield _Tap(printed, trace)


def _watch(execute: Callable[[], Any], tap: _Tap) -> tuple[Execution, tuple[Activity, ...]]:
    """One steady execution and its launches; on a real GPU, each with its median duration."""
    cupti = Cupti(tap.place)
    executions: list[Execution] = []

    def watched() -> list[Activity]:
        return cupti.watch(lambda: executions.append(tap.during(execute)))

    if device.is_virtual():
        activities = [replace(activity, us=None) for activity in watched()]
        return executions[0], tuple(activities)
    flush, passes = timing.l2_flusher(), []
    for _ in range(_TIMED_PASSES):
        flush()
        torch.cuda.synchronize()
        passes.append(watched())
    if (
        not passes[0]
        and "Launch Parameters" in executions[0].printed
        and "cuLaunch" in executions[0].trace
    ):
        raise Unavailable("it saw none of the kernels")
    alike = [each for each in passes if [a.name for a in each] == [a.name for a in passes[0]]]
    return executions[0], tuple(
        replace(column[0], us=statistics.median(activity.us or 0 for activity in column))
        for column in zip(*alike, strict=True)
    )
