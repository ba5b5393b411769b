"""The finding of an inf or a NaN that the same arithmetic in float64 does not have."""

from collections.abc import Iterator
from math import prod

from fusionlab.analysis.findings.savings import Claim, FindingKind
from fusionlab.formatting import format_error
from fusionlab.ir.program import Op
from fusionlab.results.result import HARMLESS, Finding, Profile


def overflows(profile: Profile, kind: FindingKind) -> Iterator[Claim]:
    program, check = profile.checked_program or profile.program, profile.check
    if not (program and check and check.overflow):
        return
    op, count = program.ops[check.overflow.op], check.overflow.elements
    value = program.values[op.defines[0]]
    share = f"{count:,} of {prod(value.shape or ()):,} elements"
    what = _what(op, value.dtype, program.input_ops)
    smaller = " at the smaller sizes that were checked" if check.shapes else ""
    is_harmless = check.overflow.is_harmless
    effect = ". That does no harm to the outputs" if is_harmless else ""
    if check.error is not None:
        effect += f". The outputs' error against float64 is {format_error(check.error)}"
    holders = (i for i, each in enumerate(profile.segments) if each.holds(check.overflow.op))
    finding = Finding(
        kind.name,
        tuple(holders),
        f"{what[0].upper()}{what[1:]} gives inf or NaN in {share}{smaller}, "
        f"where the same arithmetic in float64 does not{effect}",
        lines=(op.line,) if op.line else (),
        title=f"overflow: {what} gives inf or NaN in {share}{' checked' if check.shapes else ''}",
        remedy="" if is_harmless else _remedy(op, value.dtype),
        cause=HARMLESS if is_harmless else op.name,
    )
    yield Claim(finding, {})


def _what(op: Op, dtype: str | None, inputs: list[Op]) -> str:
    if op.is_input:
        return f"input {inputs.index(op)} as {dtype}"
    return f"the cast to {dtype}" if op.name == "cast" else f"`{op.name}` in {dtype}"


def _remedy(op: Op, dtype: str | None) -> str:
    if op.name in ("exp", "exp2"):
        return f"subtract the maximum before `{op.name}`, or clamp its argument"
    if op.name in ("div", "truediv", "reciprocal", "rsqrt", "log", "log2", "log10", "sqrt"):
        return "if its operand was rounded to 0 or below, keep that in float, or add an epsilon"
    if dtype == "half":
        return "keep this value in float, use bfloat16, or scale it down: half ends at 65,504"
    return "scale the values down before this op, or use a wider dtype"
