"""Running a user's code on the virtual GPU, and computing only the values that it reads.

Each of ATen's ops first has a *dry run*: its CUDA version lays out the results, or refuses as a GPU
would, and its launches do nothing. What it computes is kept as a pending step, as is each generated
kernel. An op whose dry run reads device memory, such as `item` or `nonzero`, is computed at once.
"""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar, cast

import torch
from torch.utils._pytree import tree_map

from fusionlab.analysis import budget
from fusionlab.errors import NotComputed
from fusionlab.jobs import ExecutorSettings
from fusionlab.virtual_gpu.executor.runtime import KernelCall, MemoryRegion
from fusionlab.worker.execution import aten, attention, convolution, patches, session
from fusionlab.worker.execution.pending import Buffer, CannotCompute, Pending, Step
from fusionlab.worker.gpu import device, draws, driver
from fusionlab.worker.gpu.draws import Draw
from fusionlab.worker.gpu.driver import Verdict

Method = TypeVar("Method", bound=Callable[..., Any])

_MAX_FREED_BUFFERS = 10_000  # each takes two of the 65,530 mappings that Linux allows
_TOO_LONG = f"they depend on more than {_MAX_FREED_BUFFERS:,} tensors that were freed unread"
_ANY_DEVICE = "CompositeExplicitAutograd"  # the dispatch key of such a kernel
_ONLY_SHAPE = ("_like", "new_zeros", "new_ones", "new_full")  # the ends of ops' names
HAS_FAULT = "has a fault"

current: "LazySession | None" = None  # of this fork


def start(settings: ExecutorSettings) -> None:
    """It must come before the first CUDA tensor."""
    global current  # noqa: PLW0603
    current = LazySession(settings)
    current.start()
    patches.apply(current)


def lose(values: Any, why: str) -> None:
    """Note that these tensors hold nothing that was computed, if there is a session."""
    if current:
        current.pending.lose(current.buffers(values), why)


def require_launches() -> None:
    """Make an op fail if the virtual GPU cannot launch it, as its launches are to be counted."""
    if current:
        current.needs_launches = True


def updating(tensors: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
    """Promise that the block's kernels write only to these tensors and to new ones."""
    return current.updating(tensors) if current else contextlib.nullcontext()


def _locked(method: Method) -> Method:
    @wraps(method)
    def locked(self: "LazySession", *args: Any) -> Any:
        with self._lock:
            return method(self, *args)

    return cast(Method, locked)


@dataclass(frozen=True)
class _View:
    """A CUDA tensor, without the storage that would keep its memory from being freed."""

    buffer: Buffer | None  # None if it is empty
    layout: aten.Layout

    def on_cpu(self) -> Any:
        return self.layout.over(*((self.buffer.start, self.buffer.size) if self.buffer else (0, 0)))


class LazySession(session.Session):
    supports_higher_order_operators = True

    def __init__(self, settings: ExecutorSettings) -> None:
        super().__init__(settings, finds_races=False, before_copy=self._before_copy)
        self.pending = Pending(settings.memory_bytes)
        self.needs_launches = False
        self.on_refusal: Callable[[NotComputed], None] = lambda error: None
        self._lock = threading.RLock()  # as a user's threads share one GPU
        self._is_dry = self._has_read = False
        self._updated: tuple[int, list[Buffer]] | None = None  # after the last old allocation

    def buffers(self, values: Any) -> list[Buffer]:
        tensors = filter(aten.is_on_gpu, aten.leaves(values))
        return list(dict.fromkeys(filter(None, map(self._buffer, tensors))))

    def draw_of(self, tensor: Any) -> Draw | None:
        buffer = self._buffer(tensor) if tensor.is_cuda else None
        return buffer.draw if buffer and buffer.draw and buffer.draw.dtype == tensor.dtype else None

    def compute(self, buffers: Sequence[Buffer]) -> str | None:
        """Give these buffers their values, or return why that cannot be done."""
        with self._lock, aten.undisturbed():
            return self.pending.compute(buffers)

    @contextlib.contextmanager
    def updating(self, tensors: Sequence[Any]) -> Iterator[None]:
        with self._lock:
            self._updated = driver.allocations_made(), self.buffers(tensors)
            try:
                yield
            finally:
                self._updated = None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let torch.compile, and Thunder on it, trace as they would without this mode."""
        return True

    def takes_whole(self, op: Any) -> bool:
        """A composite op arrives whole only in inference mode."""
        return not aten.is_composite(op)

    def run_other(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run an op that launches nothing itself. A custom op or `cond` may call some that do."""
        if isinstance(op, torch._ops.HigherOrderOperator):
            if op.name().startswith("auto_functionalized"):  # it copies, and calls a custom op
                return self.within(op.py_kernels[getattr(torch._C.DispatchKey, _ANY_DEVICE)])(
                    *args, **kwargs
                )
            return op(*(self.within(each) if callable(each) else each for each in args), **kwargs)
        if aten.is_composite(op) and aten.gpu_tensors(args, kwargs):
            return self.within(op._op_dk)(
                torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs
            )
        if op.namespace not in aten.NAMESPACES:
            for key in ("CUDA" if aten.gpu_tensors(args, kwargs) else "CPU", _ANY_DEVICE):
                if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
                    dispatch_key = getattr(torch._C.DispatchKey, key)
                    return self.within(op._op_dk)(dispatch_key, *args, **kwargs)
        return op(*aten.with_tensors(op, args), **kwargs)

    @_locked
    def run_aten(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        seed, lacked = aten.next_seed(op, kwargs), device.calls_lacked()
        self._is_dry, self._has_read = True, "assert" in aten.name_of(op)
        results = not_launched = None
        try:
            dry_run = partial(convolution.dry_run, op) if convolution.is_one(op) else op
            results = dry_run(*args, **kwargs)
        except Exception as error:
            if not (self._has_read or (device.calls_lacked() > lacked and not self.needs_launches)):
                raise
            not_launched = None if self._has_read else error
        finally:
            self._is_dry = False
        if self._has_read or not_launched:
            try:
                return self._run_at_once(op, args, kwargs, seed)
            except CannotCompute as error:
                raise not_launched or self._refusal(str(error)) from None
        self._defer(op, args, kwargs, results, seed)
        return results

    @_locked
    def run_kernel(self, kernel: str, call: KernelCall) -> bool:
        regions: dict[Buffer, MemoryRegion] = {}
        for parameter, word in call.words():
            if buffer := self.pending.buffer_at(word):
                regions.setdefault(buffer, MemoryRegion(buffer.start, buffer.size, parameter))
        last_old, updated = self._updated or (0, [])
        writes = [each for each in regions if each.serial > last_old or each in updated]

        def run() -> None:
            with session.explained(kernel):
                fault = self.executor.launch(call, list(regions.values()))
            if fault:
                raise CannotCompute(f"the kernel {kernel} {HAS_FAULT} ({fault.kind})")

        work = budget.of_kernel(sum(each.size for each in regions))
        self._add(Step(run, list(regions), writes, work))
        return False

    @_locked
    def cannot_run(self, why: str) -> None:
        """Nothing tells which memory such a launch writes, unless it belongs to a dry run."""
        if not self._is_dry:
            self.pending.lose_all(why)

    def _buffer(self, tensor: Any) -> Buffer | None:
        if tensor.layout != torch.strided or tensor.is_nested:
            self.pending.lose_all("it does not follow sparse or nested tensors")
            return None
        return self.pending.buffer_at(tensor.untyped_storage().data_ptr())

    def _add(self, step: Step) -> None:
        self.pending.add(step)
        if self.pending.freed_buffers > _MAX_FREED_BUFFERS:
            waiting = self.pending.waiting
            if self.pending.work_for(waiting) <= budget.LONG_CHAIN:
                self.compute(waiting)
            else:
                self.pending.lose(waiting, _TOO_LONG)

    def _defer(self, op: Any, args: Any, kwargs: dict[str, Any], results: Any, seed: int) -> None:
        given = self.buffers((args, kwargs))
        made = [each for each in self.buffers(results) if each not in given]
        writes = made + self.buffers(aten.mutated(op, args, kwargs))
        if all(each.lost for each in writes):
            return
        if len(writes) == 1 and (draw := self._draw(op, args, kwargs, results, seed)):
            whole = _View(writes[0], aten.Layout(draw.dtype, (draw.length,), (1,), 0))
            self._add(Step(partial(_fill, whole, draw), (), writes, draw.ops * draw.length, draw))
            return
        if aten.name_of(op).endswith(_ONLY_SHAPE):
            given = given[1:]
        views = tree_map(self._kept, (args, kwargs, results))
        run = partial(self._replay, op, views, seed, torch.get_default_dtype())
        self._add(Step(run, given, writes, aten.work(op, args, kwargs, results)))

    def _draw(self, op: Any, args: Any, kwargs: Any, result: Any, seed: int) -> Draw | None:
        def as_draw(value: Any) -> Any:
            is_whole = aten.is_on_gpu(value) and draws.is_whole(value)
            return (is_whole and self.draw_of(value)) or value

        if not (aten.is_on_gpu(result) and draws.is_whole(result)):
            return None
        return draws.of_op(op, list(map(as_draw, args)), kwargs, result, seed)

    def _kept(self, value: Any) -> Any:
        """Return an argument as a step keeps it. The user's code may change a CPU tensor later."""
        if aten.is_on_gpu(value):
            return _View(self._buffer(value), aten.Layout.of(value))
        return value.detach().clone() if isinstance(value, torch.Tensor) else value

    def _replay(self, op: Any, views: Any, seed: int, default_dtype: Any) -> None:
        args, kwargs, results = tree_map(
            lambda each: each.on_cpu() if isinstance(each, _View) else each, views
        )
        with self.on_cpu(op, Buffer.resident_bytes), _default_dtype(default_dtype):
            if attention.is_fused(op):
                attention.fill(op, args, kwargs, results, seed)
                return
            missing = aten.fill(op, args, kwargs, results, seed)
        for view in (aten.leaves(views[2])[position] for position in missing):
            if isinstance(view, _View) and view.buffer:
                view.buffer.lost = f"the CPU's {aten.name_of(op)} lacks one of CUDA's results"

    def _run_at_once(self, op: Any, args: Any, kwargs: dict[str, Any], seed: int) -> Any:
        given = self.buffers((args, kwargs))
        self._before_write(self.buffers(aten.mutated(op, args, kwargs)))
        if why := self.compute(given):
            raise CannotCompute(why)
        with self.on_cpu(op, Buffer.resident_bytes, own_errors=True):
            results = aten.run(op, args, kwargs, seed)
        for buffer in self.buffers(results):
            buffer.make_resident(is_filled=True)
        return results

    def _before_write(self, buffers: Sequence[Buffer]) -> None:
        """Make the steps that read these buffers come before their next computation."""
        if buffers:
            self.pending.add(Step(lambda: None, (), buffers, work=0))

    @_locked
    def _before_copy(self, to: int, source: int | None, size: int) -> Verdict:
        """Decide on a copy or a fill that the driver is asked for. No exception may leave for C."""
        try:
            return self._judge_copy(to, source, size)
        except BaseException as error:
            driver.explain_next_error(f"fusionlab failed to compute what is copied: {error!r}")
            return Verdict.FAIL

    def _judge_copy(self, to: int, source: int | None, size: int) -> Verdict:
        written, read = self.pending.buffer_at(to), self.pending.buffer_at(source or 0)
        if self._is_dry:
            if read and not written:
                self._has_read = True
                ctypes.memset(to, 0, size)
            return Verdict.SKIP
        self._before_write([written] if written else [])
        why = self.compute([each for each in (read, written) if each])
        if why and written:
            self.pending.lose([written], why)
            return Verdict.SKIP
        if why:
            driver.explain_next_error(str(self._refusal(why)))
        return Verdict.FAIL if why else Verdict.COPY

    def _refusal(self, why: str) -> NotComputed:
        error = NotComputed(f"it reads values that the virtual GPU cannot compute, as {why}")
        self.on_refusal(error)
        return error


@contextlib.contextmanager
def _default_dtype(dtype: Any) -> Iterator[None]:
    now = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(now)


def _fill(whole: _View, draw: Draw) -> None:
    try:
        draw.fill(whole.on_cpu())
    except RuntimeError as error:
        raise CannotCompute(aten.why_refused(draw.function, error)) from None
