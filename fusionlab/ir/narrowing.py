"""The outputs that could have a narrower dtype: that of the inputs which they are computed from."""

from collections import Counter, defaultdict
from math import prod

from fusionlab.ir import dtypes
from fusionlab.ir.program import Program, TensorInput

_LARGE_SHARE = 0.1  # of the largest one's elements; a scale, a bias or a statistic is less


def wide_outputs(program: Program) -> dict[str, list[int]]:
    """Return the large returned values that are wider than their large inputs, by that dtype."""
    sources, wide = _floating_sources(program), {}
    for value in program.returned:
        most = max(sources[value].values(), default=0)
        large = sorted(dtype for dtype, n in sources[value].items() if n >= _LARGE_SHARE * most)
        widest = max(large, key=dtypes.bits, default="")
        if dtypes.is_wider(program.values[value].dtype, widest):
            wide[value] = widest
    elements = {value: prod(program.values[value].shape or ()) for value in wide}
    least, by_dtype = _LARGE_SHARE * max(elements.values(), default=0), defaultdict(list)
    for value, dtype in wide.items():
        if elements[value] >= least:
            by_dtype[dtype].append(value)
    return by_dtype


def _floating_sources(program: Program) -> dict[int, Counter[str]]:
    """Return, for each value, the elements of the largest input of each dtype that it needs."""
    sources: dict[int, Counter[str]] = defaultdict(Counter)
    for value, given in zip(program.input_values, program.inputs, strict=True):
        if isinstance(given, TensorInput) and given.dtype in dtypes.FLOATING:
            stored = (size for size, step in zip(given.shape, given.strides, strict=True) if step)
            sources[value][given.dtype] = prod(stored)
    for op in program.ops:
        for operand in filter(lambda each: program.values[each].is_tensor, op.operands):
            for value in op.defines:
                sources[value] |= sources[operand]
    return sources
