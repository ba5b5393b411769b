"""Comparing a rewrite with its original: by their torch references, their kernels and the host."""

import statistics
import time
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import torch

from fusionlab.ir.program import Packing, Program
from fusionlab.jobs import CompareKernels, CompareReferences, TimeCalls
from fusionlab.plans import NvFuser
from fusionlab.results.answers import RewriteCheck
from fusionlab.results.result import Check
from fusionlab.transforms import randomness
from fusionlab.worker import plans
from fusionlab.worker.execution import eager
from fusionlab.worker.fork import handles
from fusionlab.worker.gpu.tensors import chunks, copies, make_inputs
from fusionlab.worker.nvfuser import sampling
from fusionlab.worker.nvfuser.options import set_options
from fusionlab.worker.probes import values
from fusionlab.worker.values import comparison, reference

_MAX_NARROWING_ERROR = 0.05  # of an output's largest magnitude
_CALLS_PER_TURN = 5
_MIN_TURNS, _MAX_TURNS = 10, 400
_SAMPLING_SECONDS = 0.3


@handles(CompareReferences)
def by_references(job: CompareReferences) -> RewriteCheck:
    old, new, packing = job.versions.original, job.versions.rewritten, job.versions.packing
    if not_checked := comparison.why_not_checkable(old) or comparison.why_not_checkable(new):
        return RewriteCheck(not_checked)
    if not comparison.fits_cpu(old):
        return RewriteCheck(Check("not checked", "its tensors are too large for the CPU"))
    inputs = make_inputs(old, "cpu")
    try:
        got = _unpacked(reference.run(new, _packed(inputs, packing), "cpu"), old, packing)
        wanted = partial(reference.run, old, inputs, "cpu")
        if job.versions.narrows:
            return _rounded(old, got, wanted(None))
        return RewriteCheck(comparison.compare(old, got, wanted).check)
    except Exception as error:
        return RewriteCheck(comparison.reference_failed(error))


@handles(CompareKernels)
def by_kernels(job: CompareKernels) -> RewriteCheck:
    """Without a reference to disturb, an element is right only if it is right at once."""
    old, new, packing = job.versions.original, job.versions.rewritten, job.versions.packing
    if not_checked := comparison.why_undefined(old):
        return RewriteCheck(not_checked)
    where, outputs = values.prepare(old), []
    for program, held in ((old, None), (new, packing)):
        inputs = _packed(copies(old, make_inputs(old, where)), held)
        returned, fault = values.execute(plans.build(NvFuser(), program).executor(inputs))
        fault = fault or (eager.current.race if eager.current and program is new else None)
        if why := eager.why_stopped() or (fault and f"a kernel has a fault: {fault.kind}"):
            return RewriteCheck(Check("not checked", why))
        found = values.all_outputs(program, inputs, returned)
        outputs.append(_unpacked([_copied(each, where) for each in found], old, held))
    wanted, got = randomness.without_random(old, outputs[0], with_seeded=False), outputs[1]
    with eager.paused():
        if job.versions.narrows:
            return replace(_rounded(old, got, wanted), by_kernels=True)
        check = comparison.compare(old, got, lambda rounding: wanted).check
    if check.outcome == "differs":
        check = Check("differs", f"its kernels differ from the original's: {check.detail}")
    return RewriteCheck(check, by_kernels=True)


def _copied(output: Any, where: str) -> Any:
    is_tensor = isinstance(output, torch.Tensor)
    return values.readable(output).to(where, copy=True) if is_tensor else output


def _packed(inputs: list[Any], packing: Packing | None) -> list[Any]:
    if packing is None:
        return inputs
    return [
        torch.cat([inputs[i].flatten() for i in held]) if len(held) > 1 else inputs[held[0]]
        for held in packing.inputs
    ]


def _unpacked(outputs: list[Any], original: Program, packing: Packing | None) -> list[Any]:
    if packing is None:
        return outputs
    found = {}
    for output, held in zip(outputs, packing.outputs, strict=True):
        if len(held) == 1:
            found[held[0]] = output
            continue
        shapes = [original.values[original.outputs[i].value].shape or () for i in held]
        parts = output.split(list(map(prod, shapes)))
        found |= {i: part.view(shape) for i, part, shape in zip(held, parts, shapes, strict=True)}
    return [found[position] for position in sorted(found)]


def _rounded(program: Program, got: list[Any], wanted: list[Any]) -> RewriteCheck:
    """Measure how far a narrower dtype moves the outputs. An overflow is infinitely far."""
    worst = 0.0
    for position, (new, old) in enumerate(zip(got, wanted, strict=True)):
        if isinstance(old, torch.Tensor) and new is not None and old.numel():
            if old.element_size() > 1 and not old.isfinite().any():
                why = f"{program.output_name(position)} has no finite element, which proves nothing"
                return RewriteCheck(Check("not checked", why))
            error = _relative_error(new, old)
            if error > _MAX_NARROWING_ERROR:
                how = "overflow" if error == torch.inf else f"be off by {error:.0%} of its largest"
                return RewriteCheck(
                    Check("differs", f"{program.output_name(position)} would {how}")
                )
            worst = max(worst, error)
    return RewriteCheck(Check("equal"), narrowing_error=worst)


def _relative_error(new: Any, old: Any) -> float:
    error = largest = 0.0
    for index in chunks(old.shape):
        wanted = old[index].to(torch.complex128 if old.is_complex() else torch.double)
        is_finite = wanted.isfinite()
        gaps = (new[index].to(wanted.dtype) - wanted).abs().nan_to_num(torch.inf, torch.inf)
        error = max(error, float(gaps.where(is_finite, 0).max()))
        largest = max(largest, float(wanted.abs().where(is_finite, 0).max()))
    return error / largest if largest else error


@handles(TimeCalls)
def time_calls(job: TimeCalls) -> tuple[float, ...]:
    """Time the host's share of the calls in turns, so that drift hits all alike."""
    set_options(job.trials[0][0])
    executors = [plans.build(plan, program).executor() for program, plan in job.trials]
    for execute in executors:
        execute()
    turns: list[list[float]] = []
    deadline = time.monotonic() + _SAMPLING_SECONDS
    while len(turns) < (_MAX_TURNS if time.monotonic() < deadline else _MIN_TURNS):
        turns.append([])
        for execute in executors:
            torch.cuda.synchronize()  # so that no launch waits for room in the queue
            turns[-1].append(min(sampling.once_us(execute) for _ in range(_CALLS_PER_TURN)))
    # A turn's times share the machine's speed of that moment, so their ratios are what is steady.
    first = statistics.median(turn[0] for turn in turns)
    ratios = zip(*([us / turn[0] for us in turn] for turn in turns), strict=True)
    return tuple(round(first * statistics.median(each), 1) for each in ratios)
