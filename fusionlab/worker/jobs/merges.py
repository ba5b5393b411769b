"""The jobs of `merge`: tracing nvFuser's execution, and reading the bits of any plan's results."""

import ctypes
import hashlib
from typing import Any

import torch

from fusionlab.ir.program import Program, TensorInput
from fusionlab.jobs import CompareModule, ReadBits, TraceSteps
from fusionlab.results.answers import Bits
from fusionlab.results.merged import Trace
from fusionlab.worker import plans
from fusionlab.worker.execution import aten, eager
from fusionlab.worker.fork import handles
from fusionlab.worker.gpu.tensors import chunks, copies, make_inputs, whole_storage
from fusionlab.worker.nvfuser.observer import layouts
from fusionlab.worker.plans.merged import AsModule
from fusionlab.worker.probes import values
from fusionlab.worker.record import steps


@handles(TraceSteps)
def trace_steps(job: TraceSteps) -> Trace:
    return steps.trace(job.program, job.free_scalars)


@handles(CompareModule)
def compare_module(job: CompareModule) -> str | None:
    return AsModule(job.plan, job.program).difference(make_inputs(job.program))


@handles(ReadBits)
def read_bits(job: ReadBits) -> tuple[Bits, ...]:
    where, runnable = values.prepare(job.programs[0]), plans.build(job.plan, job.programs[0])
    return tuple(_bits(each, runnable, where) for each in job.programs)


def _bits(program: Program, runnable: plans.Runnable, where: str) -> Bits:
    inputs = copies(program, make_inputs(program, where))
    outputs, fault = values.execute(runnable.executor(inputs))
    fault = fault or (eager.current.race if eager.current else None)
    if (why := eager.why_stopped()) or fault:
        return Bits(fault=fault, not_computed=why)
    tensors = {f"output {position}": each for position, each in enumerate(outputs)}
    for position, recorded in enumerate(program.inputs):
        if isinstance(recorded, TensorInput) and program.storage_owner(position) == position:
            memory = whole_storage(program, recorded, inputs[position])
            tensors[f"the memory of input {position}"] = memory
    with aten.undisturbed():
        digests = {name: _digest(values.readable(x)) for name, x in tensors.items() if x.is_cuda}
    return Bits(digests, tuple(layouts(inputs, outputs)))


def _digest(tensor: Any) -> str:
    """All NaNs count as one, as the CPU picks their payloads."""
    tensor, digest = torch.view_as_real(tensor) if tensor.is_complex() else tensor, hashlib.sha256()
    for index in chunks(tensor.shape):
        part = tensor[index].cpu().contiguous()
        if part.element_size() > 1 and (is_nan := part.isnan()).any():
            part = part.masked_fill(is_nan, torch.nan)
        digest.update(ctypes.string_at(part.data_ptr(), part.numel() * part.element_size()))
    return digest.hexdigest()
