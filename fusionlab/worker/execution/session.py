"""Executing all that a fork launches on the virtual GPU, until something cannot be."""

import contextlib
import ctypes
import os
import re
import resource
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fusionlab.dumps.launches import short_name
from fusionlab.formatting import format_bytes
from fusionlab.jobs import ExecutorSettings
from fusionlab.results.answers import Fault
from fusionlab.virtual_gpu.executor.runtime import (
    Executor,
    KernelCall,
    Libraries,
    MemoryRegion,
    Shape,
)
from fusionlab.virtual_gpu.ptx.parser import Unsupported
from fusionlab.worker.execution import aten, attention
from fusionlab.worker.execution.written import WrittenBytes
from fusionlab.worker.gpu import device, driver

_OPTIMIZE_FROM_BYTES = 1 << 20  # of all tensors; below that, compiling takes longer than running
_M_MMAP_THRESHOLD, _HUGE_PAGE_BYTES = -3, 1 << 21
_BAD_INDEX = re.compile(r"index.* out of (?:range|bounds)")
_TIMING_KERNEL = "spin_kernel"  # torch.cuda._sleep, which computes nothing

current: "Session | None" = None  # of this fork


def start(settings: ExecutorSettings) -> None:
    """Execute from now on. It must come before the first CUDA tensor."""
    global current  # noqa: PLW0603
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # so that bounds are each tensor's own
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # large CPU tensors get huge pages, which is quicker
    # malloc would raise this threshold by itself, and then keep the memory of freed tensors.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _HUGE_PAGE_BYTES)
    current = Session(settings)
    current.__enter__()
    current.resume()
    _print_with_values(current)


def _print_with_values(session: "Session") -> None:
    """Keep the session on while torch formats a tensor, for which it turns dispatch modes off."""
    original = torch._tensor_str._str_intern

    def format_tensor(*args: Any, **kwargs: Any) -> Any:
        with session:
            return original(*args, **kwargs)

    torch._tensor_str._str_intern = format_tensor


def why_stopped() -> str | None:
    """Return why the virtual GPU has stopped computing values, if it has."""
    return current.stopped if current else None


def paused() -> contextlib.AbstractContextManager[None]:
    """Launch without executing for a while, if there is a session."""
    return current.paused() if current else contextlib.nullcontext()


class Session(TorchDispatchMode):  # type: ignore[misc]
    """As a dispatch mode it also gets the ATen calls that nvFuser makes from C++."""

    def __init__(self, settings: ExecutorSettings) -> None:
        super().__init__()
        self.stopped: str | None = None
        self.fault: Fault | None = None  # the last
        self._settings = settings
        self._hooks = driver.Hooks(self._on_launch, self._before_allocation)
        self._executor: Executor | None = None
        self._written: WrittenBytes | None = None
        self._launches = 0

    def resume(self) -> None:
        """Compute again. What was launched since the stop still has no values."""
        self.stopped = None
        self._hooks.switch(is_on=True)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_on = device.is_computing()
        self._hooks.switch(is_on=False)
        try:
            yield
        finally:
            self._hooks.switch(was_on)

    def watch_writes(self) -> WrittenBytes:
        """Count launches from here, and track the stores to all memory that is allocated later."""
        self._launches, self._written = 0, WrittenBytes()
        return self._written

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let torch.compile, and Thunder on it, trace as they would without this mode."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Spare the seconds that importing Dynamo takes."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if types and set(types) != {torch.Tensor}:
            return NotImplemented  # a subclass, such as a fake tensor, takes it first
        if device.is_computing() and aten.launches_kernel(op, args, kwargs):
            self._require_written(op, args, kwargs)
            try:
                return self._run_aten(op, args, kwargs)
            except Unsupported as error:
                self._stop(f"the executor cannot run {error}")
            except MemoryError:
                self._stop_for_memory()
            except (IndexError, RuntimeError) as error:
                return self._after_refusal(op, args, kwargs, error)
        return op(*args, **kwargs)

    def _require_written(self, op: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if self._written is None or op._schema.is_mutable:
            return
        for tensor in aten.gpu_tensors(args, kwargs):
            if gap := self._written.gap_in(tensor):
                self.fault = gap
                raise RuntimeError("an earlier kernel left part of this op's operand unwritten")

    def _after_refusal(self, op: Any, args: Any, kwargs: dict[str, Any], error: Exception) -> Any:
        """Raise what a GPU would, or stop computing if it takes what the CPU has refused."""
        name, cause = aten.name_of(op), str(error).partition("\n")[0].partition(". ")[0]
        if _BAD_INDEX.search(cause):  # nvFuser would pass the error on without its text
            self.fault = Fault("abort", f"in ATen's {name}, {cause}")
            raise error
        with self.paused():
            results = op(*args, **kwargs)
        self._stop(f"the CPU cannot run ATen's {name} ({cause})")
        return results

    def _run_aten(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with _memory_limit(self._settings.memory_bytes - driver.allocated_bytes()):
            if attention.is_fused(op):
                with self.paused():
                    results = op(*args, **kwargs)
                attention.fill(op, args, kwargs, results)
            else:
                results = aten.run(op, args, kwargs)
        if self._written:
            for tensor in aten.gpu_tensors(results, {}):
                self._written.mark_whole(tensor)
        return results

    def _on_launch(self, name: bytes, ptx: bytes | None, shape: Any, arguments: Any) -> bool:
        """Run a launch, and tell whether it failed. No exception may leave this for C."""
        kernel = short_name(name.decode())
        try:
            if ptx is not None:
                return self._run_kernel(kernel, ptx.decode(), shape, arguments)
            if _TIMING_KERNEL not in kernel:
                self._stop(f"the executor has no PTX of {kernel}")
        except Unsupported as error:
            self._stop(f"the executor does not know {error}, in {kernel}")
        except BaseException as error:
            self._stop(f"the executor failed on {kernel}: {error or type(error).__name__}")
        return False

    def _run_kernel(self, kernel: str, ptx: str, sizes: Any, arguments: Any) -> bool:
        settings, launch = self._settings, self._launches
        self._launches += 1
        call = KernelCall.of(ptx, Shape.from_sizes(sizes), arguments.__getitem__)
        regions, starts = {}, {}
        for parameter, word in call.words():
            if (found := driver.find_allocation(word)) and found.start not in regions:
                starts.setdefault(parameter, found.start)
                regions[found.start] = (
                    self._written.region(found, launch, kernel, parameter)
                    if self._written
                    else MemoryRegion(found.start, found.size, parameter)
                )
        if self._executor is None:
            self._executor = Executor(
                Libraries(settings.compiler, Path(settings.cache)), not os.environ.get("NORACE")
            )
        fault = self._executor.launch(call, list(regions.values()))
        if self._written:
            self._written.forget_whole()
        if fault and fault.kind == "never written" and self._written:
            self.fault = self._written.gap_at(starts[fault.parameter] + fault.offset)
        elif fault:
            self.fault = replace(fault, launch=launch, kernel=kernel)
        return fault is not None

    def _before_allocation(self, size: int) -> None:
        if driver.allocated_bytes() + size > self._settings.memory_bytes:
            self._stop_for_memory()

    def _stop_for_memory(self) -> None:
        free = format_bytes(self._settings.memory_bytes)
        self._stop(f"it needs more than the {free} of memory that are free; use smaller sizes")

    def _stop(self, why: str) -> None:
        self.stopped = self.stopped or why
        self._hooks.switch(is_on=False)


@contextlib.contextmanager
def _memory_limit(room: int) -> Iterator[None]:
    """Make a CPU op raise MemoryError before it takes more than this, as its size is not known."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_bytes().split()[5]) * resource.getpagesize()
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (used + max(room, 0), hard))
    try:
        yield
    except RuntimeError as error:
        if re.search("can't allocate memory|out of memory|bad_alloc", str(error)):
            raise MemoryError from None
        raise
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
