"""Work that has been launched on the virtual GPU, and is done only if something needs its results.

A step holds the memory that it uses and the steps that come before it. Only memory that is still
allocated holds its last step, so work that nothing can need any more goes away by itself.
"""

import ctypes
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from weakref import WeakSet

from fusionlab.formatting import format_bytes
from fusionlab.worker.gpu import driver
from fusionlab.worker.gpu.draws import Draw


class CannotCompute(Exception):
    """A step fails. The message says why, as a clause."""


class Buffer:
    """One allocation. Its memory outlives `cudaFree` for as long as this does."""

    count = resident_bytes = 0  # of all buffers

    def __init__(self, allocation: driver.Allocation) -> None:
        self.start, self.size, self.serial = allocation.start, allocation.size, allocation.serial
        self.is_resident = False
        self.lost: str | None = None  # why its values cannot be computed
        self.draw: Draw | None = None  # what it will hold when its last step is done
        self.readers: WeakSet[Step] = WeakSet()  # since its last step was added
        Buffer.count += 1
        driver.hold(self.start)

    def __del__(self) -> None:
        Buffer.count -= 1
        Buffer.resident_bytes -= self.size * self.is_resident
        driver.release(self.start)

    def make_resident(self, is_filled: bool = False) -> None:
        if not self.is_resident:
            self.is_resident = True
            Buffer.resident_bytes += self.size
            if not is_filled:  # NaN, so that a read before a write shows
                ctypes.memset(self.start, 0xFF, self.size)


@dataclass(eq=False)
class Step:
    run: Callable[[], None] | None  # None when it is done
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    work: int  # as in analysis/budget.py
    draw: Draw | None = None  # then it overwrites all of its one buffer
    number: int = field(default_factory=itertools.count().__next__)
    after: list["Step"] = field(default_factory=list)
    after_readers: list[WeakSet["Step"]] = field(default_factory=list)  # of what it overwrites


class Pending:
    def __init__(self, memory_bytes: int) -> None:
        self._memory_bytes = memory_bytes
        self._buffers: dict[int, Buffer] = {}  # those that are still allocated, by their starts
        self._last: dict[Buffer, Step] = {}
        self._lost_until = 0, ""  # the serial of an allocation, and why

    @property
    def freed_buffers(self) -> int:
        """How many buffers are kept for steps alone."""
        return Buffer.count - len(self._buffers)

    @property
    def waiting(self) -> list[Buffer]:
        return list(self._last)

    def buffer_at(self, address: int) -> Buffer | None:
        if address in self._buffers:
            return self._buffers[address]
        if not (allocation := driver.find_allocation(address)):
            return None
        if allocation.start not in self._buffers:
            buffer = self._buffers[allocation.start] = Buffer(allocation)
            buffer.lost = self._lost_until[1] if buffer.serial <= self._lost_until[0] else None
        return self._buffers[allocation.start]

    def add(self, step: Step) -> None:
        step.after = [
            self._last[each] for each in {*step.reads, *step.writes} if each in self._last
        ]
        for buffer in step.writes:
            step.after_readers.append(buffer.readers)
            buffer.readers, buffer.draw, self._last[buffer] = WeakSet(), step.draw, step
        for buffer in step.reads:
            buffer.readers.add(step)
        self._forget_freed()

    def work_for(self, buffers: Iterable[Buffer]) -> int:
        return sum(step.work for step in self._steps_for(buffers))

    def compute(self, buffers: Sequence[Buffer]) -> str | None:
        """Give these buffers their values. Return why one of them cannot get them, if so."""
        self._forget_freed()
        for step in self._steps_for(buffers):
            self._run(step)
        for buffer in buffers:
            self._last.pop(buffer, None)
        return self._prepare(buffers)

    def lose(self, buffers: Iterable[Buffer], why: str) -> None:
        """Note that these buffers have values that cannot be computed."""
        for buffer in buffers:
            buffer.lost, buffer.draw = why, None
            self._last.pop(buffer, None)

    def lose_all(self, why: str) -> None:
        """Note that for all memory which has been allocated so far."""
        self._lost_until = driver.allocations_made(), why
        self.lose(self._buffers.values(), why)

    def _forget_freed(self) -> None:
        while start := driver.next_freed():
            self._last.pop(self._buffers.pop(start), None)

    def _steps_for(self, buffers: Iterable[Buffer]) -> list[Step]:
        found: set[Step] = set()
        unvisited = [self._last[each] for each in buffers if each in self._last]
        while unvisited:
            if (step := unvisited.pop()).run and step not in found:
                found.add(step)
                unvisited += itertools.chain(step.after, *step.after_readers)
        return sorted(found, key=lambda step: step.number)

    def _run(self, step: Step) -> None:
        assert step.run
        lost = self._prepare([*step.reads, *step.writes], is_filled=bool(step.draw))
        try:
            if not lost:
                step.run()
        except CannotCompute as error:
            lost = str(error)
        for buffer in step.writes:
            buffer.lost = buffer.lost or lost
        step.run, step.reads, step.writes, step.after, step.after_readers = None, (), (), [], []

    def _prepare(self, buffers: Sequence[Buffer], is_filled: bool = False) -> str | None:
        """Put buffers into the host's memory, or return why they cannot be used."""
        if lost := next((each.lost for each in buffers if each.lost), None):
            return lost
        more = sum(each.size for each in set(buffers) if not each.is_resident)
        if Buffer.resident_bytes + more > self._memory_bytes:
            return lacks_memory(self._memory_bytes)
        for buffer in buffers:
            buffer.make_resident(is_filled)
        return None


def lacks_memory(free_bytes: int) -> str:
    free = format_bytes(free_bytes)
    return f"it needs more than the {free} of memory that are free; use smaller sizes"
