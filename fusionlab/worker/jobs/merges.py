"""The jobs of `merge`: tracing nvFuser's execution, and comparing a module with that."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from fusionlab.ir.program import Program, TensorInput
from fusionlab.jobs import CompareBits, TraceSteps
from fusionlab.plans import NvFuser
from fusionlab.results.answers import Checked
from fusionlab.results.merged import Trace
from fusionlab.results.result import Check
from fusionlab.worker import plans
from fusionlab.worker.execution import aten, eager
from fusionlab.worker.fork import handles
from fusionlab.worker.gpu.tensors import chunks, copies, make_inputs, whole_storage
from fusionlab.worker.nvfuser.observer import layouts
from fusionlab.worker.probes import values
from fusionlab.worker.record import steps
from fusionlab.worker.values import comparison

Outcome = tuple[list[Any], list[Any]]  # the inputs afterwards, and the outputs


@handles(TraceSteps)
def trace_steps(job: TraceSteps) -> Trace:
    return steps.trace(job.program, job.free_scalars)


@handles(CompareBits)
def compare_bits(job: CompareBits) -> Checked:
    """A fault in the answer is the module's. One of nvFuser's own leaves it not checked."""
    program, outcomes = job.program, []
    given = make_inputs(program, values.prepare(program))
    for plan in (NvFuser(), job.plan):
        inputs = copies(program, given)
        returned, fault = values.execute(plans.build(plan, program).executor(inputs))
        fault = fault or (eager.current.race if eager.current else None)
        if why := eager.why_stopped():
            return Checked(Check("not checked", why))
        if fault and plan is job.plan:
            return Checked(Check("not checked"), fault)
        if fault:
            return Checked(Check("not checked", f"nvFuser's own kernel has a fault: {fault.kind}"))
        outcomes.append((inputs, returned))
    with aten.undisturbed():
        difference = next(_differences(program, *outcomes), None)
    check = Check("differs", difference) if difference else Check("equal")
    return Checked(replace(check, covers_races=bool(eager.current)))


def _differences(program: Program, theirs: Outcome, ours: Outcome) -> Iterator[str]:
    for position, (old, new) in enumerate(zip(layouts(*theirs), layouts(*ours), strict=True)):
        if old != new:
            yield f"output {position} is laid out as {new}, and not as {old}"
    pairs = {f"output {i}": pair for i, pair in enumerate(zip(theirs[1], ours[1], strict=True))}
    for position, recorded in enumerate(program.inputs):
        if isinstance(recorded, TensorInput) and program.storage_owner(position) == position:
            old, new = (whole_storage(program, recorded, x[0][position]) for x in (theirs, ours))
            pairs[f"the memory of input {position}"] = old, new
    for name, (old, new) in pairs.items():
        if old.is_cuda and (count := _count_unlike(values.readable(old), values.readable(new))):
            yield f"{name} differs in {count:,} of {old.numel():,} elements"


def _count_unlike(old: Any, new: Any) -> int:
    """Count the elements whose bits differ. All NaNs are alike, as the CPU picks their payloads."""
    if old.is_complex():
        old, new = torch.view_as_real(old), torch.view_as_real(new)
    bits, count = comparison.BITS[old.element_size()], 0
    for index in chunks(old.shape):
        is_unlike = old[index].view(bits) != new[index].view(bits)
        if is_unlike.any():
            count += int((is_unlike & ~(old[index].isnan() & new[index].isnan())).sum())
    return count
