"""What both ways of computing on the virtual GPU share: `eager.py`'s and `lazy.py`'s."""

import contextlib
import ctypes
import os
import re
import resource
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fusionlab.dumps.launches import short_name
from fusionlab.jobs import ExecutorSettings
from fusionlab.virtual_gpu.executor.runtime import Executor, KernelCall, Libraries, Shape
from fusionlab.virtual_gpu.ptx.parser import Unsupported
from fusionlab.worker.execution import aten
from fusionlab.worker.execution.pending import CannotCompute, lacks_memory
from fusionlab.worker.gpu import device, driver

_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD = -3, -1
_LARGE_TENSOR_BYTES = 1 << 25
_TIMING_KERNEL = "spin_kernel"  # torch.cuda._sleep, which computes nothing
_NO_MEMORY = re.compile("can't allocate memory|out of memory|bad_alloc")
_LACKS_OP = re.compile(
    "not implemented for|Could not run|ZeroDivisionError|not supported on CPU|SparseTensor"
)


class Session(TorchDispatchMode):  # type: ignore[misc]
    """As a dispatch mode it also gets the ATen calls that nvFuser makes from C++."""

    def __init__(self, settings: ExecutorSettings, finds_races: bool, **hooks: Any) -> None:
        super().__init__()
        self.settings, self._finds_races = settings, finds_races
        self.hooks = driver.Hooks(on_launch=self._on_launch, **hooks)

    def run_aten(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Return the results of an op that launches a kernel."""
        raise NotImplementedError

    def takes_whole(self, op: Any) -> bool:
        """Whether an op that launches a kernel goes to `run_aten`."""
        return device.is_computing()

    def run_other(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return op(*args, **kwargs)

    def run_kernel(self, kernel: str, call: KernelCall) -> bool:
        """Take a generated kernel's launch, and tell whether it failed."""
        raise NotImplementedError

    def cannot_run(self, why: str) -> None:
        """Hear of a launch that computes nothing here."""
        raise NotImplementedError

    def start(self) -> None:
        """It must come before the first CUDA tensor."""
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # so that bounds are each tensor's own
        os.environ["THP_MEM_ALLOC_ENABLE"] = (
            "1"  # large CPU tensors get huge pages, which is quicker
        )
        # Large tensors go back to the system when they are freed. Other memory is used again.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_TENSOR_BYTES)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_TENSOR_BYTES)
        self.__enter__()
        self.hooks.switch(is_on=True)

    def within(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that runs with this session on, although its caller turns it off."""

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return call

    @cached_property
    def executor(self) -> Executor:
        libraries = Libraries(self.settings.compiler, Path(self.settings.cache))
        return Executor(libraries, self._finds_races)

    @contextlib.contextmanager
    def on_cpu(self, op: Any, used_bytes: int, own_errors: bool = False) -> Iterator[None]:
        """Raise CannotCompute if the CPU's version of an op fails in this block.

        With `own_errors`, those that a GPU would raise too are passed on.
        """
        try:
            with _memory_limit(self.settings.memory_bytes - used_bytes):
                yield
        except Unsupported as error:
            raise CannotCompute(f"the executor cannot run {error}") from None
        except (IndexError, RuntimeError, MemoryError) as error:
            if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
                raise CannotCompute(lacks_memory(self.settings.memory_bytes)) from None
            if own_errors and not _LACKS_OP.search(str(error)):
                raise
            raise CannotCompute(aten.why_refused(op.__name__, error)) from None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Spare the seconds that importing Dynamo takes."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_faking():
            return op(*args, **kwargs)
        if set(types) - {torch.Tensor, torch.nn.Parameter}:
            return NotImplemented  # a subclass takes it first
        try:
            if aten.launches_kernel(op, args, kwargs) and self.takes_whole(op):
                return self.run_aten(op, args, kwargs)
            return self.run_other(op, args, kwargs)
        except RuntimeError as error:
            if str(error).startswith("CUDA error: out of memory"):  # as torch's cache would tell it
                raise torch.cuda.OutOfMemoryError("CUDA out of memory.") from None
            raise

    def _on_launch(self, name: bytes, ptx: bytes | None, shape: Any, arguments: Any) -> bool:
        """No exception may leave this for C."""
        kernel = _short_name(name)
        try:
            if ptx is not None:
                with explained(kernel):
                    call = KernelCall.of(_text(ptx), Shape.from_sizes(shape), arguments.__getitem__)
                    return self.run_kernel(kernel, call)
            if _TIMING_KERNEL not in kernel:
                self.cannot_run(f"the executor has no PTX of {kernel}")
        except BaseException as error:
            self.cannot_run(str(error) or type(error).__name__)
        return False


def _is_faking() -> bool:
    """Whether torch traces with fake tensors, which have no values."""
    keys = getattr(torch._C, "_TorchDispatchModeKey", None)
    return bool(keys and torch._C._get_dispatch_mode(keys.FAKE))


_text = cache(bytes.decode)  # so that all launches of a kernel share one copy


@cache
def _short_name(name: bytes) -> str:
    return short_name(name.decode())


@contextlib.contextmanager
def explained(kernel: str) -> Iterator[None]:
    """Raise CannotCompute if the executor fails on a kernel in this block."""
    try:
        yield
    except Unsupported as error:
        raise CannotCompute(f"the executor does not know {error}, in {kernel}") from None
    except Exception as error:
        why = error or type(error).__name__
        raise CannotCompute(f"the executor failed on {kernel}: {why}") from None


@contextlib.contextmanager
def _memory_limit(room: int) -> Iterator[None]:
    """Make a CPU op fail before it takes more than this, as its size is not known."""
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_bytes().split()[5]) * resource.getpagesize()
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (used + max(room, 0), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
