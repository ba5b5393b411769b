"""Comparing values with the torch reference, with a tolerance for rounding."""

from math import prod
from typing import Any

import torch

from fusionlab.formatting import join_with_and
from fusionlab.model import dtypes
from fusionlab.model.program import Op, Program, TensorInput
from fusionlab.model.result import Check
from fusionlab.worker.baselines import reference
from fusionlab.worker.gpu import device

_MAX_ELEMENTS_ON_CPU = 1 << 28  # in one tensor
_TOLERANCE = {"bfloat16": 3e-2, "half": 4e-3, "float": 1e-4, "complex64": 1e-4}
_FINEST_TOLERANCE = 1e-9
# After these, a difference in the last bit may flip a rare element altogether.
_DISCONTINUOUS = {
    *("lt", "le", "gt", "ge", "eq", "ne", "sign", "threshold"),
    *("ceil", "floor", "round", "trunc", "frac", "fmod", "remainder"),
}
_MAX_FLIPPED_SHARE = 1e-4  # the share of elements that may do so
# A sum that nearly cancels depends on the order of its terms, so a few may be much further off.
_MAX_ILL_CONDITIONED_SHARE, _ILL_CONDITIONED_FACTOR = 1e-3, 100
_SAMPLE_SIZE = 1 << 16


def why_not_checkable(program: Program) -> Check | None:
    """Return "not checked" with its reason, if the reference cannot decide on this program."""
    if missing := reference.unsupported(program, allow_random=True):
        return Check("not checked", f"the torch reference has no {join_with_and(missing)}")
    if random := reference.unsupported(program):
        return Check("not checked", f"{join_with_and(random)} is random")
    if any(op.name == "scatter" for op in program.ops) and device.abilities.computes_values:
        return Check("not checked", "scatter's result is undefined where random indices repeat")
    return None


def reference_failed(error: Exception) -> Check:
    return Check("not checked", f"the torch reference failed: {str(error).splitlines()[0][:200]}")


def fits_cpu(program: Program) -> bool:
    spans = [each.span for each in program.inputs if isinstance(each, TensorInput)]
    return max([0, *spans, *(prod(v.shape or ()) for v in program.values)]) <= _MAX_ELEMENTS_ON_CPU


def compare(program: Program, got: list[Any], wanted: list[Any], precise: list[Any]) -> Check:
    """Compare outputs with the reference, which `precise` has computed in double."""
    used = {value.dtype for value in program.values if value.dtype in dtypes.BY_NAME}
    tolerance = max([_FINEST_TOLERANCE, *(_TOLERANCE.get(name or "", 0) for name in used)])
    flipped = _MAX_FLIPPED_SHARE if any(_is_discontinuous(op, program) for op in program.ops) else 0
    for index, versions in enumerate(zip(got, wanted, precise, strict=True)):
        found, expected, exact = map(torch.as_tensor, versions)
        found, exact = found.to(expected.device), exact.to(expected.device)
        if found.shape != expected.shape:
            return Check(
                "differs",
                f"output {index} has the shape {list(found.shape)}, not {list(expected.shape)}",
            )
        expected = expected.to(found.dtype)
        wrong = int(_mismatches(found, expected, exact, tolerance).sum())
        if not wrong:
            continue
        loose_tolerance = tolerance * _ILL_CONDITIONED_FACTOR
        far_off = int(_mismatches(found, expected, exact, loose_tolerance).sum())
        if wrong > _MAX_ILL_CONDITIONED_SHARE * found.numel() or far_off > flipped * found.numel():
            return Check(
                "differs", f"{wrong:,} of the {found.numel():,} elements of output {index} differ"
            )
    return Check("equal")


def _is_discontinuous(op: Op, program: Program) -> bool:
    if op.name != "cast" or not op.operands:
        return op.name in _DISCONTINUOUS
    before, after = (program.values[value].dtype for value in (op.operands[0], op.defines[0]))
    return before in dtypes.FLOATING and after not in dtypes.FLOATING


def _typical_magnitude(size: Any) -> Any:
    """Return the lower quartile of the nonzero sizes. One -inf of a mask would spoil a mean."""
    step = (size.numel() // _SAMPLE_SIZE) | 1  # odd, so that it does not stay in one column
    sample = size.flatten()[::step]
    return sample[sample > 0].double().quantile(0.25).item() if sample.any() else 0.0


def _mismatches(found: Any, expected: Any, exact: Any, tolerance: float) -> Any:
    """Mark the elements that are further off than the tolerance and rounding allow."""
    if not (found.is_floating_point() or found.is_complex()):
        return (found != expected) & (found != exact)
    if found.element_size() < 4:
        found, expected, exact = found.float(), expected.float(), exact.float()
    size = expected.abs().nan_to_num(0, 0, 0)
    rounding_error = (expected - exact).abs().nan_to_num(0, 0, 0)
    allowed = tolerance * (size + _typical_magnitude(size)) + 8 * rounding_error
    same = (found == expected) | (found.isnan() & expected.isnan())
    return ~(same | ((found - expected).abs() <= allowed))
