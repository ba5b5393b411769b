"""Comparing a rewritten program with its original, both by the torch reference on the CPU."""

from functools import partial
from math import prod
from typing import Any

import torch

from fusionlab.model.answers import RewriteCheck
from fusionlab.model.jobs import CheckRewrite
from fusionlab.model.packing import Packing
from fusionlab.model.program import Program
from fusionlab.model.result import Check
from fusionlab.worker.baselines import comparison, reference
from fusionlab.worker.baselines.chunks import chunks
from fusionlab.worker.gpu.tensors import make_inputs

_MAX_NARROWING_ERROR = 0.05  # of an output's largest magnitude


def run(job: CheckRewrite) -> RewriteCheck:
    for program in (job.original, job.rewritten):
        if not_checked := comparison.why_not_checkable(program):
            return RewriteCheck(not_checked)
    if not comparison.fits_cpu(job.original):
        return RewriteCheck(Check("not checked", "its tensors are too large for the CPU"))
    inputs = make_inputs(job.original, "cpu")
    try:
        got = reference.run(job.rewritten, _packed(inputs, job.packing), "cpu")
        got = _unpacked(got, job.original, job.packing)
        wanted = partial(reference.run, job.original, inputs, "cpu")
        if job.narrows:
            return _rounded(job.original, got, wanted(None))
        return RewriteCheck(comparison.compare(job.original, got, wanted).check)
    except Exception as error:
        return RewriteCheck(comparison.reference_failed(error))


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
        if isinstance(old, torch.Tensor) and old.numel():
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
