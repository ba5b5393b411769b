"""Comparing values with the torch reference."""

from math import prod
from typing import Any

import torch

from fusionlab.model import dtypes
from fusionlab.model.codec import decode
from fusionlab.model.program import Op, Program, TensorInput
from fusionlab.model.result import Check
from fusionlab.model.words import listed
from fusionlab.worker import device, inputs, reference
from fusionlab.worker.replay import Replay, set_options

_MOST_ELEMENTS_ON_CPU = 1 << 28  # in one tensor
_TOLERANCE = {"bfloat16": 3e-2, "half": 4e-3, "float": 1e-4, "complex64": 1e-4}
_FINEST_TOLERANCE = 1e-9
# After these, a difference in the last bit may flip a rare element altogether.
_JUMPS = {
    *("lt", "le", "gt", "ge", "eq", "ne", "sign", "threshold"),
    *("ceil", "floor", "round", "trunc", "frac", "fmod", "remainder"),
}
_FLIPPED = 1e-4  # the share of elements that may do so
# A sum that nearly cancels magnifies the order of its terms: so many may be so much further off.
_ILL_CONDITIONED, _MAGNIFIED = 1e-3, 100
_SAMPLE = 1 << 16


def check(program: Program) -> Check:
    """nvFuser's outputs on a real GPU against the reference, which runs on the CPU if it fits."""
    set_options(program)
    if refusal := _cannot_check(program):
        return refusal
    where = "cpu" if _fits_cpu(program) else "cuda"
    ours, theirs = inputs.make(program, where), inputs.make(program, where, then_move=True)
    returned = iter(Replay(program).runner(theirs)())
    positions = [op.defines[0] for op in program.input_ops]
    got = [
        next(returned) if o.alias is None else theirs[positions.index(o.alias)]
        for o in program.outputs
    ]
    try:
        wanted = reference.run(program, ours, where)
        precise = reference.run(program, ours, where, widen=True)
    except Exception as error:
        return _failed(error)
    return compare(program, got, wanted, precise)


def check_rewrite(program: Program, rewritten: Any) -> Check:
    """Two programs against each other, both by the reference, on the CPU."""
    other = decode(Program, rewritten)
    if refusal := _cannot_check(program) or _cannot_check(other):
        return refusal
    if not _fits_cpu(program):
        return Check("not checked", "its tensors are too large for the CPU")
    given = inputs.make(program, "cpu")
    try:
        wanted, got = (reference.run(each, given, "cpu") for each in (program, other))
    except Exception as error:
        return _failed(error)
    return compare(program, got, wanted, wanted)


def _cannot_check(program: Program) -> Check | None:
    if lacking := reference.unsupported(program, allow_random=True):
        return Check("not checked", f"the torch reference has no {listed(lacking)}")
    if random := reference.unsupported(program):
        return Check("not checked", f"{listed(random)} is random")
    if any(op.name == "scatter" for op in program.ops) and not device.is_virtual():
        return Check("not checked", "scatter's result is undefined where random indices repeat")
    return None


def _failed(error: Exception) -> Check:
    return Check("not checked", f"the torch reference failed: {str(error).splitlines()[0][:200]}")


def _fits_cpu(program: Program) -> bool:
    spans = [each.span for each in program.inputs if isinstance(each, TensorInput)]
    return max([0, *spans, *(prod(v.shape or ()) for v in program.values)]) <= _MOST_ELEMENTS_ON_CPU


def compare(program: Program, got: list[Any], wanted: list[Any], precise: list[Any]) -> Check:
    used = {value.dtype for value in program.values if value.dtype in dtypes.BY_NAME}
    tolerance = max([_FINEST_TOLERANCE, *(_TOLERANCE.get(name or "", 0) for name in used)])
    flipped = _FLIPPED if any(_jumps(op, program) for op in program.ops) else 0
    for index, each in enumerate(zip(got, wanted, precise, strict=True)):
        found, expected, exact = (
            torch.as_tensor(t).to(torch.as_tensor(each[1]).device) for t in each
        )
        if found.shape != expected.shape:
            return Check(
                "differs",
                f"output {index} has the shape {list(found.shape)}, not {list(expected.shape)}",
            )
        expected = expected.to(found.dtype)
        if not (wrong := int(_wrong(found, expected, exact, tolerance).sum())):
            continue
        far_off = int(_wrong(found, expected, exact, tolerance * _MAGNIFIED).sum())
        if wrong > _ILL_CONDITIONED * found.numel() or far_off > flipped * found.numel():
            return Check(
                "differs", f"{wrong:,} of the {found.numel():,} elements of output {index} differ"
            )
    return Check("equal")


def _jumps(op: Op, program: Program) -> bool:
    if op.name != "cast" or not op.operands:
        return op.name in _JUMPS
    before, after = (program.values[value].dtype for value in (op.operands[0], op.defines[0]))
    return before in dtypes.FLOATING and after not in dtypes.FLOATING


def _usual(size: Any) -> Any:
    """The lower quartile, zeros aside. A mean would be lost to one -inf of a mask."""
    some = size.flatten()[:: (size.numel() // _SAMPLE) | 1]
    return some[some > 0].double().quantile(0.25).item() if some.any() else 0.0


def _wrong(found: Any, expected: Any, exact: Any, tolerance: float) -> Any:
    """Beyond rounding: what float itself loses against double is allowed several times over."""
    if not (found.is_floating_point() or found.is_complex()):
        return (found != expected) & (found != exact)
    if found.element_size() < 4:
        found, expected, exact = found.float(), expected.float(), exact.float()
    size = expected.abs().nan_to_num(0, 0, 0)
    lost = (expected - exact).abs().nan_to_num(0, 0, 0)
    allowed = tolerance * (size + _usual(size)) + 8 * lost
    same = (found == expected) | (found.isnan() & expected.isnan())
    return ~(same | ((found - expected).abs() <= allowed))
