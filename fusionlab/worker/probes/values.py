"""The probe that executes a trial on its own inputs, and checks it against the torch reference."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from fusionlab.ir import ops
from fusionlab.ir.program import Op, Program
from fusionlab.probes import Values
from fusionlab.results.answers import BadIndex, Checked, Fault
from fusionlab.results.result import Check
from fusionlab.transforms import randomness
from fusionlab.worker import plans
from fusionlab.worker.execution import aten, eager
from fusionlab.worker.fork import handles
from fusionlab.worker.gpu.tensors import copies, make_inputs
from fusionlab.worker.nvfuser.options import set_options
from fusionlab.worker.values import accuracy, comparison, reference, sorting
from fusionlab.worker.values.rounding import Rounding

_EQUAL = Checked(Check("equal"))
_FAILED = Check("not checked", "it did not run to its end")
_RACES = Check("not checked", "a kernel has a race, so the values may change from run to run")
# How a real GPU tells of a kernel's fault.
_KERNEL_FAILURE = re.compile(
    r"illegal (?:memory access|address|instruction)|misaligned address|device-side assert"
    r"|unspecified launch failure"
)


@handles(Values)
def check_values(job: Values) -> Checked:
    program = job.program
    where = prepare(program)
    before = make_inputs(program, where)
    inputs = copies(program, before)
    returned, fault = execute(plans.build(job.plan, program).executor(inputs))
    if why := eager.why_stopped():
        return Checked(Check("not checked", why))
    if fault:
        return Checked(_FAILED, fault, bad_index=_bad_index(program, before))
    after = list(map(readable, inputs))
    got = all_outputs(program, after, list(map(readable, returned)))
    stray = comparison.stray_writes(program, before, after)
    if eager.current and not stray and not (program.updates or comparison.scaled_in_place(program)):
        before = after  # they are equal, so one copy will do
    with _disable_current_modes():
        checked = _compare(program, got, before, where)
    if stray and checked.check.outcome == "differs":
        detail = f"{checked.check.detail}. And {stray.check.detail}"
        checked = replace(checked, check=replace(checked.check, detail=detail))
    elif stray:
        checked = stray
    return _with_race(checked, eager.current.race) if eager.current else checked


def _with_race(checked: Checked, race: Fault | None) -> Checked:
    """Add a race, unless it is that of a scatter whose indices repeat."""
    has_two_writers = race and race.is_store and race.rival and race.rival.is_store
    if race is None or (has_two_writers and checked.check.detail == reference.REPEATED_INDICES):
        return replace(checked, check=replace(checked.check, covers_races=True))
    check = checked.check if checked.check.outcome == "differs" else _RACES
    return replace(checked, check=replace(check, covers_races=True), fault=race)


def prepare(program: Program) -> str:
    """Set the options for checking a program, and return the device on which to compare."""
    set_options(program, disable=["parallel_compile"])  # each of its threads takes much memory
    _use_exact_products()
    return "cpu" if eager.current or comparison.fits_cpu(program) else "cuda"


def _use_exact_products() -> None:
    """Make cuBLAS accumulate in float. NVIDIA's containers turn TF32 on by this variable."""
    os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", None)
    settings = torch.backends.cuda.matmul
    settings.allow_tf32 = False
    settings.allow_fp16_reduced_precision_reduction = False
    settings.allow_bf16_reduced_precision_reduction = False


def execute(executor: Callable[[], list[Any]]) -> tuple[list[Any], Fault | None]:
    """Return the outputs, or the fault of a kernel."""
    executing = eager.current
    written = executing.watch_writes() if executing else None
    try:
        returned = executor()
        torch.cuda.synchronize()
    except (RuntimeError, IndexError) as error:
        if executing and executing.fault:
            return [], executing.fault
        if failure := _KERNEL_FAILURE.search(str(error)):
            return [], Fault("abort", failure[0])
        raise
    gaps = map(written.gap_in, filter(aten.is_on_gpu, returned)) if written else ()
    return returned, next(filter(None, gaps), None)


def readable(value: Any) -> Any:
    """Return a tensor of the virtual GPU as one of the CPU, which spares a copy."""
    return aten.cpu_view(value) if eager.current and aten.is_on_gpu(value) else value


def all_outputs(program: Program, inputs: list[Any], returned: list[Any]) -> list[Any]:
    """Return the outputs with the updates among them, and None for a view of an updated input.

    As in PyTorch, such a view shows the new values. The reference's shows the old ones.
    """
    input_of, rest = dict(zip(program.input_values, inputs, strict=True)), iter(returned)
    views = set(input_of)
    for op in program.ops:
        if op.name in ops.VIEWS and op.operands[0] in views:
            views.update(op.defines)
    updated = [_memory(inputs[position]) for position in program.updates.values()]
    outputs = []
    for output in program.outputs:
        found = next(rest) if output.alias is None else input_of[output.alias]
        is_view = output.alias is None and output.value in views and _memory(found) in updated
        outputs.append(None if is_view else found)
    return outputs


def _memory(value: Any) -> int:
    return int(torch.as_tensor(value).untyped_storage().data_ptr())


def _compare(program: Program, got: list[Any], inputs: list[Any], where: str) -> Checked:
    not_checked = comparison.why_not_checkable(program)
    if not not_checked:
        return _against_reference(program, got, inputs, where)
    got = randomness.without_random(program, got)
    if any(each is not None for each in got) and not comparison.why_not_checkable(
        program, allow_random=True
    ):
        others = _against_reference(program, got, inputs, where)
        if others.check.outcome == "differs":
            return others
    return Checked(not_checked)


def _against_reference(program: Program, got: list[Any], inputs: list[Any], where: str) -> Checked:
    orders, non_finite = sorting.Orders(program, got), accuracy.NonFinite()

    def on_first_run(op: Op, operands: list[Any], results: list[Any]) -> None:
        orders.adopt(op, operands, results)
        non_finite.count(op, operands, results)

    def run_reference(rounding: Rounding | None) -> list[Any]:
        if rounding:
            return reference.run(program, inputs, where, rounding, orders.adopt)
        non_finite.clear()
        return reference.run(program, inputs, where, on_op=on_first_run)

    try:
        in_parts = partial(reference.run_in_parts, program, inputs, where, on_op=on_first_run)
        is_equal = comparison.is_plainly_equal(program, got, in_parts)
        checked = _EQUAL if is_equal else comparison.compare(program, got, run_reference)
    except reference.IndexOutOfRange as error:
        return Checked(Check("not checked", "an index is out of range"), bad_index=error.bad_index)
    except Exception as error:
        return Checked(comparison.reference_failed(error))
    if checked.check.outcome == "differs":
        why = orders.why_open(checked.output)
        return Checked(Check("not checked", why)) if why else checked
    if reference.unsupported(program):  # it is random
        return checked
    check = checked.check
    try:
        check = accuracy.with_accuracy(check, program, got, inputs, where, non_finite, orders.adopt)
    except (RuntimeError, IndexError) as error:
        cause = comparison.reference_failed(error).detail
        why = f"overflow was not checked, because in float64 {cause}"
        check = check.with_detail(why)
    return replace(checked, check=check)


def _bad_index(program: Program, inputs: list[Any]) -> BadIndex | None:
    """Return what the reference says of an index out of range: then the inputs are at fault."""
    if not comparison.fits_cpu(program):
        return None
    try:
        reference.run(program, inputs, "cpu")
    except Exception as error:
        return error.bad_index if isinstance(error, reference.IndexOutOfRange) else None
    return None
