"""Computing each launch of a check at once, and watching it for faults, until one cannot be."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch.utils._pytree import tree_map

from fusionlab.errors import UsageError
from fusionlab.jobs import ExecutorSettings
from fusionlab.results.answers import Fault
from fusionlab.virtual_gpu.executor.runtime import KernelCall, MemoryRegion
from fusionlab.worker.execution import aten, attention
from fusionlab.worker.execution.pending import CannotCompute, lacks_memory
from fusionlab.worker.execution.session import Session
from fusionlab.worker.execution.written import WrittenBytes
from fusionlab.worker.gpu import device, driver

_BAD_INDEX = re.compile(r"index.* out of (?:range|bounds)")

current: "EagerSession | None" = None  # of this fork


def start(settings: ExecutorSettings) -> None:
    """It must come before the first CUDA tensor."""
    global current  # noqa: PLW0603
    current = EagerSession(settings)
    current.start()


def why_stopped() -> str | None:
    """Return why the virtual GPU has stopped computing values, if it has.

    It raises if that is this machine's fault, such as a full disk.
    """
    if current and current.machine_error:
        raise current.machine_error
    return current.stopped if current else None


def paused() -> contextlib.AbstractContextManager[None]:
    """Launch without executing for a while, if there is a session."""
    return current.paused() if current else contextlib.nullcontext()


class EagerSession(Session):
    def __init__(self, settings: ExecutorSettings) -> None:
        super().__init__(settings, finds_races=True, before_allocation=self._before_allocation)
        self.stopped: str | None = None
        self.machine_error: Exception | None = None
        self.fault: Fault | None = None  # the last
        self.race: Fault | None = None  # the first; it stops no launch
        self._written: WrittenBytes | None = None
        self._launches = 0

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_on = device.is_computing()
        self.hooks.switch(is_on=False)
        try:
            yield
        finally:
            self.hooks.switch(was_on)

    def watch_writes(self) -> WrittenBytes:
        """Count launches from here, and track the stores to all memory that is allocated later."""
        self._launches, self._written, self.race = 0, WrittenBytes(), None
        return self._written

    def run_aten(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._require_written(op, args, kwargs)
        try:
            with self.on_cpu(op, driver.allocated_bytes()):
                results = self._computed(op, args, kwargs)
        except CannotCompute as error:
            if bad_index := _BAD_INDEX.search(str(error)):
                # nvFuser would pass the error on without its text.
                cause = str(error)[bad_index.start() :].removesuffix(")")
                self.fault = Fault("abort", f"in ATen's {aten.name_of(op)}, {cause}")
                raise IndexError(cause) from None
            with self.paused():
                results = op(*args, **kwargs)  # it raises what a GPU would
            self.cannot_run(str(error))
        if self._written:
            for tensor in aten.gpu_tensors(results, {}):
                self._written.mark_whole(tensor)
        return results

    def run_kernel(self, kernel: str, call: KernelCall) -> bool:
        launch, written = self._launches, self._written
        self._launches += 1
        regions: dict[int, MemoryRegion] = {}
        for parameter, word in call.words():
            if (found := driver.find_allocation(word)) and found.start not in regions:
                plain = MemoryRegion(found.start, found.size, parameter)
                tracked = written and written.region(found, launch, kernel, parameter)
                regions[found.start] = tracked or plain
        try:
            fault = self.executor.launch(call, list(regions.values()))
        except (OSError, UsageError) as error:
            self.machine_error = error
            raise
        if written:
            written.forget_whole()
        if fault and fault.kind == "race":
            self.race = self.race or replace(fault, launch=launch, kernel=kernel)
            return False
        if fault and fault.kind == "never written" and written:
            start = next(at for at, each in regions.items() if each.parameter == fault.parameter)
            self.fault = written.gap_at(start + fault.offset)
        elif fault:
            self.fault = replace(fault, launch=launch, kernel=kernel)
        return fault is not None

    def cannot_run(self, why: str) -> None:
        self.stopped = self.stopped or why
        self.hooks.switch(is_on=False)

    def _computed(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not attention.is_fused(op):
            return aten.run(op, args, kwargs, aten.next_seed(op, kwargs))
        with self.paused():
            results = op(*args, **kwargs)
        attention.fill(op, *tree_map(aten.readable, (args, kwargs, results)))
        return results

    def _require_written(self, op: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if self._written is None or op._schema.is_mutable:
            return
        for tensor in aten.gpu_tensors(args, kwargs):
            if gap := self._written.gap_in(tensor):
                self.fault = gap
                raise RuntimeError("an earlier kernel left part of this op's operand unwritten")

    def _before_allocation(self, size: int) -> None:
        if driver.allocated_bytes() + size > self.settings.memory_bytes:
            self.cannot_run(lacks_memory(self.settings.memory_bytes))
