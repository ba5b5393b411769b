"""Executing programs with nvFuser's dumps on, and watching what they launch."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from fusionlab.dumps.capture import DUMP_OPTIONS, Activity, Capture, Execution
from fusionlab.ir import dtypes
from fusionlab.ir.program import Program
from fusionlab.probes import Observation
from fusionlab.results.result import Layout
from fusionlab.worker.gpu import device, driver, timing
from fusionlab.worker.gpu.cupti import Cupti, CuptiUnavailable
from fusionlab.worker.nvfuser import sampling
from fusionlab.worker.nvfuser.capture import capture_output
from fusionlab.worker.nvfuser.loading import old_version
from fusionlab.worker.nvfuser.options import set_options
from fusionlab.worker.nvfuser.replay import Description

_HOST_IR = (
    "With `host_ir_lowering`, nvFuser prints only the segments that it generates kernels for. "
    "The others are missing here, and their launches are unattributed."
)
_MAX_THREADS = 8  # as many as nvFuser has by default
_BYTES_PER_THREAD = 250_000_000


class Observer:
    """Watches executions. A process has one, as CUPTI takes one subscriber."""

    def __init__(self, program: Program) -> None:
        """Set a program's options, and turn the dumps on for the rest of this process."""
        # Threads would interleave their dumps. Only the virtual GPU can keep them apart.
        # The old module may lose an error that is raised in a thread.
        are_apart = not (device.abilities.measures_time or old_version()) and driver.order_dumps()
        set_options(program, DUMP_OPTIONS, disable=[] if are_apart else ["parallel_compile"])
        os.environ["NVFUSER_NUM_THREADS"] = str(_compile_threads())
        self.output = capture_output(with_trace=True)
        self._cupti: Cupti | None = None

    def observe(
        self,
        defined: Description,
        inputs: list[Any],
        execute: Callable[[], Any],
        members: sampling.Members | None = None,
    ) -> Observation:
        began = time.perf_counter()
        first = self.output.run(execute)
        compile_s = round(time.perf_counter() - began, 3)
        outputs, peak_bytes = _memory(execute, inputs)  # this execution also fills the last caches
        is_estimated = not device.abilities.measures_time
        host_us = sampling.samples_us(execute, self.output) if is_estimated else ()
        notes = [_HOST_IR] if "host_ir_lowering" in defined.program.enable else []
        try:
            steady, activities = self._watch(execute)
        except CuptiUnavailable as reason:
            steady, activities = self.output.run(execute), None
            notes.append(f"CUPTI gave no records ({reason}), so only generated kernels are listed.")
        samples, uncounted = sampling.count(execute, members) if is_estimated else ({}, set())
        return Observation(
            defined.program.values,
            Capture(defined.ir, defined.names, first, steady, activities, samples=samples),
            outputs,
            compile_s,
            peak_bytes,
            tuple(notes),
            host_us,
            tuple(sorted(uncounted)),
        )

    def _watch(self, execute: Callable[[], Any]) -> tuple[Execution, tuple[Activity, ...]]:
        """Return one steady execution and its launches, each with its median time if it has one."""
        cupti = self._cupti = self._cupti or Cupti(self.output.trace_length)
        executions: list[Execution] = []

        def watch_once() -> list[Activity]:
            return cupti.watch(lambda: executions.append(self.output.run(execute)))

        if not device.abilities.measures_time:
            activities = [replace(activity, us=None) for activity in watch_once()]
            return executions[0], tuple(activities)
        flush, passes = timing.l2_flusher(), []
        for _ in range(timing.WATCHED_PASSES):
            flush()
            torch.cuda.synchronize()
            passes.append(watch_once())
        steady = executions[0]
        if not passes[0] and "Launch Parameters" in steady.printed and "cuLaunch" in steady.trace:
            raise CuptiUnavailable("it saw none of the kernels")
        alike = [each for each in passes if [a.name for a in each] == [a.name for a in passes[0]]]
        launches = zip(*alike, strict=True)
        return steady, tuple(
            replace(same[0], us=timing.median_us(a.us for a in same)) for same in launches
        )


def _compile_threads() -> int:
    """Return how many segments may compile at once. Each core may have a fork like this."""
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(cores, _MAX_THREADS, memory // (cores * _BYTES_PER_THREAD)))


def _memory(execute: Callable[[], Any], inputs: list[Any]) -> tuple[tuple[Layout, ...], int]:
    """Execute once. Return the outputs' layouts, and the peak of the bytes that tensors hold."""
    storages = {
        each.untyped_storage() for each in inputs if isinstance(each, torch.Tensor) and each.is_cuda
    }
    # The backend cudaMallocAsync counts only the bytes that it has allocated.
    count = "requested" if torch.cuda.get_allocator_backend() == "native" else "allocated"
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats().get(f"{count}_bytes.all.current", 0)
    outputs = execute()
    allocated = max(torch.cuda.memory_stats().get(f"{count}_bytes.all.peak", 0) - before, 0)
    input_bytes = {storage.data_ptr(): storage.nbytes() for storage in storages}
    return tuple(layouts(inputs, outputs)), sum(input_bytes.values()) + allocated


def layouts(inputs: list[Any], outputs: list[Any]) -> Iterator[Layout]:
    owners: dict[int, str] = {}
    for position, each in enumerate(inputs):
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
