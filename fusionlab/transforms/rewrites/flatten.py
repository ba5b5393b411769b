"""Flatten: all results are written into one flat tensor, and returned as views of it."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod

from fusionlab.model.program import DType, Program, Ref
from fusionlab.transforms.editing import Builder
from fusionlab.transforms.rewrites.candidate import Candidate
from fusionlab.transforms.rewrites.members import Member

_HOLDS_EXACTLY = {
    "float": {"half", "bfloat16", "float"},
    "int64": {"int32", "int64"},
    "double": {"half", "bfloat16", "float", "double", "int32"},
}


def flatten(program: Program, members: Sequence[Member]) -> Iterator[Candidate]:
    """Yield one candidate, if some dtype holds all of the members' results exactly."""
    results = [(value, program.values[value]) for member in members for value in member.outputs]
    common = _common_dtype({tensor.dtype for _, tensor in results})
    if common is None or any(tensor.shape is None for _, tensor in results):
        return
    builder = Builder(program)
    sizes = [prod(tensor.shape or ()) for _, tensor in results]
    parts = []
    for (value, tensor), size in zip(results, sizes, strict=True):
        part = Ref(value)
        if tensor.dtype != common:
            part = builder.add("cast", part, DType(common))
        if tensor.shape != (size,):
            part = builder.add("reshape", part, (size,))
        parts.append(part)
    # Each dtype gets a cast of the whole: a cast of a slice would be a kernel of its own again.
    flat = {common: builder.add("cat", tuple(parts), 0)}
    for (value, tensor), size, end in zip(results, sizes, accumulate(sizes), strict=True):
        dtype = tensor.dtype or common
        if dtype not in flat:
            flat[dtype] = builder.add("cast", flat[common], DType(dtype))
        view = builder.add("slice", flat[dtype], (end - size,), (end,))
        if tensor.shape != (size,):
            view = builder.add("reshape", view, tensor.shape)
        builder.replacements[value] = view.id
    member_ops = {index for member in members for index in member.ops}
    for index, op in enumerate(program.ops):
        if index in member_ops:
            builder.ops.append(op)  # it must not read the views of its own results
        else:
            builder.keep(op)
    title = f"flatten {len(results)} results, `cat` them and slice them apart"
    yield Candidate(title, builder.build())


def _common_dtype(dtypes: set[str | None]) -> str | None:
    """Return a dtype that holds every value of these exactly, if there is one."""
    dtypes = (dtypes - {"bool"}) or dtypes
    if len(dtypes) == 1:
        return next(iter(dtypes))
    return next((name for name, held in _HOLDS_EXACTLY.items() if dtypes <= held), None)
