"""Executing a program with nvFuser's dumps on, and collecting what comes out."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from fusionlab.dumps import segments
from fusionlab.dumps.capture import DUMP_OPTIONS, Activity, Capture, Execution
from fusionlab.model import dtypes
from fusionlab.model.messages import Observation
from fusionlab.model.program import Program
from fusionlab.model.result import Layout
from fusionlab.worker import device, inputs, timing
from fusionlab.worker.cupti import Cupti, Unavailable
from fusionlab.worker.replay import Replay, set_options
from fusionlab.worker.tap import Tap, tapped

_TIMED_PASSES = 9
_HOST_IR = (
    "With `host_ir_lowering`, nvFuser prints only the segments that it generates kernels for. "
    "The others are missing here, and their launches are unattributed."
)


def inspect(program: Program) -> Observation:
    captured, seen = capture(program)
    read = segments.read(seen.program, captured)
    notes = (*seen.notes, *[_HOST_IR] * ("host_ir_lowering" in program.enable))
    return replace(seen, **vars(read), notes=notes)


def capture(program: Program) -> tuple[Capture, Observation]:
    """nvFuser's output, and all of the observation that is not read from it."""
    # One segment at a time, or their dumps interleave.
    set_options(program, DUMP_OPTIONS, disable=["parallel_compile"])
    with tapped(with_trace=True) as tap:
        replay = Replay(program)
        program, defined, names = replay.described()
        given = inputs.make(program)
        execute = replay.runner(given)
        began = time.perf_counter()
        first = tap.during(execute)
        compile_s = round(time.perf_counter() - began, 3)
        outputs, peak_bytes = _memory(execute, given)  # this execution also fills the last caches
        seen = Observation(program, (), (), (), outputs, compile_s, peak_bytes)
        try:
            return Capture(defined, names, first, *_watch(execute, tap)), seen
        except Unavailable as reason:
            note = f"CUPTI gave no records ({reason}), so only generated kernels are listed."
            seen = replace(seen, saw_all_launches=False, notes=(note,))
            return Capture(defined, names, first, tap.during(execute), None), seen


def _memory(execute: Callable[[], Any], given: list[Any]) -> tuple[tuple[Layout, ...], int]:
    """The outputs' layouts, and the most that inputs, intermediates and outputs hold at once."""
    storages = {
        each.untyped_storage() for each in given if isinstance(each, torch.Tensor) and each.is_cuda
    }
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats().get("requested_bytes.all.current", 0)
    outputs = execute()
    more = torch.cuda.memory_stats().get("requested_bytes.all.peak", 0) - before
    held = {storage.data_ptr(): storage.nbytes() for storage in storages}
    return tuple(_layouts(given, outputs)), sum(held.values()) + more


def _layouts(given: list[Any], outputs: list[Any]) -> Iterator[Layout]:
    owners: dict[int, str] = {}
    for position, each in enumerate(given):
        if isinstance(each, torch.Tensor):
            owners.setdefault(each.untyped_storage()._cdata, f"input {position}")
    for position, output in enumerate(map(torch.as_tensor, outputs)):
        storage = output.untyped_storage()._cdata
        dtype = str(output.dtype).removeprefix("torch.")
        yield Layout(
            tuple(output.shape),
            dtypes.BY_TORCH[dtype].name if dtype in dtypes.BY_TORCH else dtype,
            tuple(output.stride()),
            owners.get(storage),
        )
        owners.setdefault(storage, f"output {position}")


def _watch(execute: Callable[[], Any], tap: Tap) -> tuple[Execution, tuple[Activity, ...]]:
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
        replace(column[0], us=_median_us(column)) for column in zip(*alike, strict=True)
    )


def _median_us(activities: Sequence[Activity]) -> float | None:
    known = [activity.us for activity in activities if activity.us is not None]
    return statistics.median(known) if known else None
