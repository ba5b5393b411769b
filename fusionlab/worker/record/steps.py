"""Recording what one of nvFuser's executions does on a virtual GPU: launches, ops and memory."""

import os
import re
import struct
from collections.abc import Collection, Hashable
from dataclasses import replace
from importlib import metadata
from itertools import count
from math import prod
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from fusionlab.dumps.kernels import parse_calls, parse_source
from fusionlab.errors import FusionError
from fusionlab.ir.program import Program, ScalarInput, TensorInput, span
from fusionlab.results.merged import (
    SCALAR_FORMATS,
    AtenStep,
    Code,
    KernelStep,
    Parameter,
    Step,
    Trace,
    View,
)
from fusionlab.virtual_gpu.executor.runtime import KernelCall, Shape
from fusionlab.worker.execution import aten
from fusionlab.worker.gpu import driver
from fusionlab.worker.gpu.tensors import make_inputs
from fusionlab.worker.nvfuser.capture import capture_output
from fusionlab.worker.nvfuser.options import set_options
from fusionlab.worker.nvfuser.replay import Replay

_READS_ON_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def trace(program: Program, free_scalars: Collection[int]) -> Trace:
    """Trace a steady execution. The free scalars get values that tell which input each is."""
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # so that an allocation is one tensor's
    set_options(program, ("launch_param", "kernel_args"))
    output = capture_output()
    driver.keep_sources()
    stand_ins = (_stand_in(each, i, i in free_scalars) for i, each in enumerate(program.inputs))
    inputs = make_inputs(replace(program, inputs=tuple(stand_ins)))
    execute = Replay(program).executor(inputs)
    execute()
    tracer, outputs = _Tracer(program, inputs, free_scalars), list[Any]()
    with driver.sampling(tracer.on_launch), tracer:
        printed = output.run(lambda: outputs.extend(execute())).printed
    return tracer.finished(outputs, printed)


def _stand_in(given: Any, position: int, is_free: bool) -> TensorInput | ScalarInput:
    """Return a tensor in memory of its own, or a number that is no size and that a float holds."""
    if isinstance(given, TensorInput):
        return replace(given, storage=None)
    return ScalarInput(type(given.value)((0xABC001 + 2 * position) << 20)) if is_free else given


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, program: Program, inputs: list[Any], free: Collection[int]) -> None:
        super().__init__()
        self._program, self._free = program, {inputs[position]: position for position in free}
        self._tensors = {i: x for i, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
        self._new_numbers, self._last_old = count(len(inputs)), driver.allocations_made()
        # Each buffer's number and first byte, by its memory
        self._buffers = {
            self._memory(x): (i, x.storage_offset() * x.element_size())
            for i, x in self._tensors.items()
        }
        self._bytes: dict[int, int] = {}
        self._seen: dict[int, list[View]] = {}  # the tensors in each buffer
        self._made: dict[int, View] = {}  # by ATen's ops
        self._zeroed: dict[int, int] = {}  # with their bytes
        self._alive: list[Any] = []  # so that no two storages have one address
        self._steps: list[Step] = []
        self._views: dict[View, AtenStep] = {}
        self._headers: dict[str, int] = {}
        self._addresses: list[dict[int, int]] = []  # the buffers of each launch
        self._error: Exception | None = None
        self._inputs = {position: self._view(x) for position, x in self._tensors.items()}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **(kwargs or {}))
        try:
            self._on_op(op, args, kwargs or {}, results)
        except FusionError as error:  # nvFuser would not pass its text on
            self._error = self._error or error
        return results

    def on_launch(self, name: bytes, ptx: bytes, sizes: Any, arguments: Any) -> None:
        """No exception may leave this for C."""
        try:
            call = KernelCall.of(ptx.decode(), Shape.from_sizes(sizes), arguments.__getitem__)
            self._steps.append(self._kernel_step(call, *driver.launched()))
        except Exception as error:
            self._error = self._error or error

    def finished(self, outputs: list[Any], printed: str) -> Trace:
        if self._error:
            raise self._error
        if not all(map(torch.is_tensor, outputs)):
            raise FusionError("it has a number among its outputs")
        returned = tuple(map(self._view, outputs))
        steps = self._with_writes(printed)
        # The zeros that only a kernel sees are its semaphores.
        fills = {
            step.results.buffer: step
            for step in steps
            if isinstance(step, AtenStep)
            and step.op.startswith("aten.zeros.")
            and len(self._seen[step.results.buffer]) == 1
        }
        semaphores = self._zeroed | {buffer: self._bytes[buffer] for buffer in fills}
        others = self._bytes.keys() - self._inputs.keys() - semaphores.keys()
        alignment = (
            32 if torch.cuda.get_device_capability()[0] >= 10 else 16
        )  # of the widest vector
        return Trace(
            tuple(step for step in steps if not any(step is fill for fill in fills.values())),
            self._inputs,
            {position: x.data_ptr() % alignment for position, x in self._tensors.items()},
            alignment,
            frozenset(self._free.values()),
            {buffer: self._whole(buffer) for buffer in sorted(others)},
            semaphores,
            returned,
            self._views,
            tuple(self._headers),
            _licence(),
        )

    def _on_op(self, op: Any, args: Any, kwargs: dict[str, Any], results: Any) -> None:
        made = list(filter(torch.is_tensor, aten.leaves(results)))
        if not aten.launches_kernel(op, args, kwargs):
            if op.is_view and torch.is_tensor(results) and "as_strided" not in op.__name__:
                self._note_view(op, args, kwargs, results)
            return
        if _READS_ON_HOST.intersection(op.tags) or not any(map(aten.is_on_gpu, made)):
            raise FusionError(f"nvFuser reads values on the host as it runs, in {op}")
        given = tree_map(self._argument, (args, kwargs))
        reads = frozenset(each.buffer for each in aten.leaves(given) if isinstance(each, View))
        step = AtenStep(str(op), given[0], given[1], reads=reads)
        if op._schema.is_mutable:
            changed = filter(torch.is_tensor, aten.leaves(aten.mutated(op, args, kwargs)))
            writes = frozenset(self._view(each).buffer for each in changed)
            self._steps.append(replace(step, writes=writes))
            return
        views = tree_map(lambda x: self._view(x) if torch.is_tensor(x) else None, results)
        new = [each for each in aten.leaves(views) if each]
        writes = frozenset(each.buffer for each in new)
        if len(writes - reads) < len(new) or any(each.offset for each in new):
            raise FusionError(f"the results of {op} share memory")
        self._made |= {each.buffer: each for each in new}
        self._steps.append(replace(step, results=views, writes=writes))

    def _note_view(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if self._buffers.get(self._memory(result), (None,))[0] in self._inputs:
            view = self._view(result)
            given = tree_map(self._argument, (args, kwargs))
            if view not in (self._inputs[view.buffer], given[0][0]):
                self._views.setdefault(view, AtenStep(str(op), *given))

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.device):
            return Code("device" if value.type == "cuda" else repr(str(value)))
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return Code(str(value))
        if (
            torch.is_tensor(value)
            and not value.is_cuda
            and self._memory(value) not in self._buffers
        ):
            raise FusionError("nvFuser gives one of ATen's ops a tensor on the CPU")
        return self._view(value) if torch.is_tensor(value) else value

    def _memory(self, tensor: Any) -> Hashable:
        storage = tensor.untyped_storage()
        found = driver.find_allocation(storage.data_ptr())
        return found.serial if found else ("storage", storage._cdata)

    def _buffer(self, memory: Hashable, size: int) -> tuple[int, int]:
        if memory not in self._buffers:
            self._buffers[memory] = next(self._new_numbers), 0
        self._bytes[self._buffers[memory][0]] = size
        return self._buffers[memory]

    def _view(self, x: Any) -> View:
        self._alive.append(x)
        buffer, first_byte = self._buffer(self._memory(x), x.untyped_storage().nbytes())
        offset = x.storage_offset() - first_byte // x.element_size()
        view = View(buffer, str(x.dtype), tuple(x.shape), tuple(x.stride()), offset)
        self._seen.setdefault(buffer, []).append(view)
        return view

    def _whole(self, buffer: int) -> View:
        """Return a buffer as a tensor. One that fills it spares a call of `as_strided`."""
        if buffer in self._made:
            return self._made[buffer]
        views = self._seen.get(buffer, [])
        dtype = views[0].dtype if views else "torch.uint8"
        length = self._bytes[buffer] // getattr(torch, dtype.removeprefix("torch.")).itemsize
        filling = (
            each
            for each in views
            if each.dtype == dtype and span(each.shape, each.strides) == prod(each.shape) == length
        )
        return next(filling, View(buffer, dtype, (length,), (1,)))

    def _kernel_step(self, call: KernelCall, source: str, is_cooperative: bool) -> KernelStep:
        code, shape = parse_source(source), call.shape
        index = (
            "i"
            if re.search(r"typedef int nvfuser_index_t|nvfuser_index_t = int;", code.headers)
            else "q"
        )
        self._addresses.append({})
        parameters = tuple(
            self._parameter(*each, data, index)
            for each, data in zip(code.parameters, call.arguments, strict=True)
        )
        headers = self._headers.setdefault(code.headers, len(self._headers))
        return KernelStep(
            *(code.name, headers, code.helpers, code.attributes, parameters, code.body),
            *(code.options, shape.grid, shape.block, prod(shape.cluster), shape.dynamic_shared),
            is_cooperative,
            reads=frozenset(self._addresses[-1].values()),
        )

    def _parameter(self, type: str, name: str, data: bytes, index: str) -> Parameter:
        if ranks := re.fullmatch(r"Tensor<.*?, (\d+)(?:, (\d+))?>", type):
            length = int(ranks[1]) and int(ranks[1]) + int(ranks[2] or ranks[1])
            address, *sizes = struct.unpack_from(f"Q{length}{index}", data)
            if not (found := driver.find_allocation(address)):
                return Parameter(type, name, sizes=tuple(sizes))
            if found.serial <= self._last_old and found.serial not in self._buffers:
                # nvFuser keeps some zeroed memory, which its kernels leave as they find it.
                buffer, offset = next(self._new_numbers), 0
                self._zeroed[buffer] = found.start + found.size - address
            else:
                buffer, first_byte = self._buffer(found.serial, found.size)
                offset = address - found.start - first_byte
            self._addresses[-1][address] = buffer
            return Parameter(type, name, buffer, offset, tuple(sizes))
        type = ("int" if index == "i" else "int64_t") if type == "nvfuser_index_t" else type
        if type not in SCALAR_FORMATS:
            raise FusionError(f"a kernel takes a parameter of the type {type}")
        (value,) = struct.unpack_from(SCALAR_FORMATS[type][0], data)
        return Parameter(type, name, input=self._free.get(value), value=value)

    def _with_writes(self, printed: str) -> list[Step]:
        """Tell what each kernel writes: the buffers that are new to it, and nvFuser's outputs."""
        # A kernel whose outputs are all empty is printed, but not launched.
        calls = [c for c in parse_calls(printed) if any(x and all(x.shape) for x in c.outputs)]
        if len(calls) != len(self._addresses):
            raise FusionError("the kernels that nvFuser prints are not those that it launches")
        launches = zip(calls, self._addresses, strict=True)
        only_read = self._inputs.keys() - self._program.updates.values()
        steps, known = list[Step](), set(self._inputs)
        for step in self._steps:
            if isinstance(step, KernelStep):
                call, buffers = next(launches)
                outputs = {buffers.get(each.address) for each in call.outputs if each}
                writes = {b for b in step.reads if b in outputs or b not in known} - only_read
                steps.append(replace(step, writes=frozenset(writes)))
            else:
                steps.append(step)
            known |= step.reads | step.writes
        return steps


def _licence() -> str:
    for distribution in metadata.distributions():
        if (distribution.name or "").startswith("nvfuser"):
            for file in distribution.files or ():
                if file.name == "LICENSE":
                    return str(file.read_text())
    return "See https://github.com/NVIDIA/Fuser/blob/main/LICENSE"
