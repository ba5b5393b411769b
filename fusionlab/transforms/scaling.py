"""Making a program smaller for a check of its values, by halving the dimensions that go together.

Only nvFuser can say whether such a program has the same kernels.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import gcd, prod
from operator import mul

from fusionlab.ir import ops
from fusionlab.ir.program import Arg, Op, Program, Ref, ScalarInput, TensorInput
from fusionlab.transforms.sizes import (
    SHAPE_PARAMETERS,
    Dim,
    Shape,
    dimension_pairs,
    linked_dims,
    removed_dims,
    shape_of,
)

_MIN_SIZE = 2  # a size of 1 is a broadcast, and another fusion altogether
_VECTOR = 8  # a size keeps its remainder by this, which decides on vectors and on tails
_MAKE_DIMS = {"expand", "broadcast_in_dim", *ops.FACTORIES}
_ALONG_ONE_DIM = {*ops.GATHERS, *ops.SCANS, "scatter", "topk", "argsort", "cat", "index_select"}
_SIZE_PARAMETERS = {
    **SHAPE_PARAMETERS,
    **dict.fromkeys(["define_tensor", "full", "uniform", "normal"], "shape"),
    "slice": "end_indices",
}


@dataclass(frozen=True)
class Axis:
    """Dimensions that shrink together. Each one's size is a multiple of `size`."""

    dims: frozenset[Dim]
    size: int
    is_last: bool  # in some tensor; such an axis is halved after the others
    is_reduced: bool


Sizes = Mapping[Axis, int]  # the new size of each axis that has one


def axes(program: Program) -> list[Axis]:
    """Return the axes that can shrink. Those that an op cuts, joins or indexes cannot."""
    all_links: list[tuple[Dim, Dim]] = []
    fixed: set[Dim] = set()
    reduced: set[Dim] = set()
    for op in program.ops:
        links = list(_links(program, op))
        all_links += links
        taken, made = _dims(program, op.operands), _dims(program, op.defines)
        if op.name in ops.REDUCTIONS:
            rank = len(shape_of(program, op.operands[0]))
            reduced |= {(op.operands[0], dim) for dim in removed_dims(op, rank)}
        elif not (op.is_input or op.name in (*_MAKE_DIMS, "size")):
            fixed |= (taken | made) - {dim for link in links for dim in link}
    alone = ((dim, dim) for dim in sorted(_dims(program, range(len(program.values)))))
    found = []
    for dims in linked_dims([*alone, *all_links]):
        if fixed.isdisjoint(dims):
            shapes = [(shape_of(program, value), dim) for value, dim in dims]
            is_last = any(dim == len(shape) - 1 for shape, dim in shapes)
            size = gcd(*(shape[dim] for shape, dim in shapes))
            found.append(Axis(frozenset(dims), size, is_last, bool(dims & reduced)))
    return found


def halvings(program: Program, free: Collection[Axis], start: Sizes) -> Iterator[Sizes]:
    """Yield ever smaller sizes. Each step halves the largest tensors that can still shrink."""
    sizes, axes_of = dict(start), defaultdict(list)
    for axis in free:
        for value, _ in axis.dims:
            axes_of[value].append(axis)

    def size_of(axis: Axis) -> int:
        return sizes.get(axis, axis.size)

    while True:
        shapes = _shapes(program, sizes)
        choices = {v: [a for a in each if size_of(a) > _MIN_SIZE] for v, each in axes_of.items()}
        elements = {value: prod(shapes[value]) for value in choices if choices[value]}
        if not elements:
            return
        largest = max(elements.values())
        chosen: set[Axis] = set()
        for value in sorted(elements, key=lambda value: (-elements[value], value)):
            if 2 * elements[value] > largest and chosen.isdisjoint(choices[value]):
                chosen.add(min(choices[value], key=lambda axis: (axis.is_last, -size_of(axis))))
        sizes = sizes | {axis: _halved(size_of(axis)) for axis in chosen}
        yield sizes


def scaled(program: Program, sizes: Sizes) -> Program:
    """Return the program at these sizes. Each input keeps the first corner of its values."""
    shapes = _shapes(program, sizes)
    constants = {op.defines[0] for op in program.ops if op.is_constant}
    scalars: dict[int, int] = {}  # the new values of the inputs that are sizes

    def resized(arg: Arg, old: int, new: int) -> Arg:
        if old != new and isinstance(arg, Ref):
            scalars[arg.id] = new
            return new if arg.id in constants else arg
        return new if old != new and arg != -1 else arg

    def of_op(op: Op) -> Op:
        old, new = shape_of(program, op.defines[0]), shapes[op.defines[0]]
        if op.name == "iota":
            return op.with_arguments(length=resized(op.arguments["length"], *old, *new))
        name = _SIZE_PARAMETERS.get(op.name, "")
        given = op.arguments.get(name)
        if old == new or not isinstance(given, tuple):
            return op
        return op.with_arguments(**{name: tuple(map(resized, given, old, new))})

    def of_input(value: int, given: TensorInput | ScalarInput) -> TensorInput | ScalarInput:
        if isinstance(given, ScalarInput):
            return ScalarInput(scalars.get(value, given.value))
        if shapes[value] == given.shape:
            return given
        strides = _strides(given, shapes[value]) if given.storage is None else given.strides
        return replace(given, shape=shapes[value], strides=strides, saved_strides=given.strides)

    new_ops = tuple(op if not op.defines else of_op(op) for op in program.ops)
    values = (replace(v, shape=v.shape and s) for v, s in zip(program.values, shapes, strict=True))
    inputs = map(of_input, program.input_values, program.inputs)
    return replace(program, ops=new_ops, values=tuple(values), inputs=tuple(inputs))


def _halved(size: int) -> int:
    if size < 4 * _VECTOR:
        return max(size // 2, _MIN_SIZE)
    return size // 2 // _VECTOR * _VECTOR + size % _VECTOR


def _shapes(program: Program, sizes: Sizes) -> list[Shape]:
    shapes = [list(value.shape or ()) for value in program.values]
    for axis, size in sizes.items():
        for value, dim in axis.dims:
            shapes[value][dim] = shapes[value][dim] // axis.size * size
    return list(map(tuple, shapes))


def _strides(given: TensorInput, shape: Shape) -> Shape:
    """A dimension that adjoined the one inside it still does. The others keep their strides."""
    strides = list(given.strides)
    dims = [dim for dim, size in enumerate(given.shape) if size > 1 and given.strides[dim]]
    for inner, outer in pairwise(sorted(dims, key=given.strides.__getitem__)):
        if given.strides[outer] == given.strides[inner] * given.shape[inner]:
            strides[outer] = strides[inner] * shape[inner]
    return tuple(strides)


def _dims(program: Program, values: Collection[int]) -> set[Dim]:
    return {(v, dim) for v in values for dim, size in enumerate(shape_of(program, v)) if size > 1}


def _links(program: Program, op: Op) -> Iterator[tuple[Dim, Dim]]:
    """Yield each operand's dimension with the result's that must shrink by the same factor."""
    tensors = [value for value in op.operands if program.values[value].is_tensor]
    for result in op.defines:
        after = shape_of(program, result)
        for position, operand in enumerate(tensors):
            before = shape_of(program, operand)
            if op.name == "reshape":
                pairs = _outermost_pairs(before, after)
            else:
                found = _pairs(op, position, before, after) if before and after else []
                pairs = [(old, new) for old, new in found if before[old] == after[new] > 1]
            yield from (((operand, old), (result, new)) for old, new in pairs)


def _outermost_pairs(before: Shape, after: Shape) -> list[tuple[int, int]]:
    """Return the first dimensions of each group that a reshape merges or splits."""
    old, new = (
        {outside: dim for dim, outside in enumerate(accumulate(shape[:-1], mul, initial=1))}
        for shape in (before, after)
    )
    starts = [outside for outside in old if outside in new and outside < prod(before)]
    return [(old[outside], new[outside]) for outside in starts]


def _pairs(op: Op, position: int, before: Shape, after: Shape) -> list[tuple[int, int]]:
    """Return the dimensions of an op's tensor at a position, each with the one that it becomes."""
    same = [(dim, dim) for dim in range(min(len(before), len(after)))]
    from_end = [(len(before) - back, len(after) - back) for back in range(1, len(same) + 1)]
    if op.name in _ALONG_ONE_DIM:
        along = op.arguments.get("dim", 0 if op.name == "cat" else -1) % len(after)
        if position == 1 and op.name in ops.LOOKUPS:  # the indices
            return same if len(before) == len(after) else [(0, along)]
        return [pair for pair in same if pair != (along, along)]
    if op.name in ("slice", "pad", "triu"):
        return same
    if op.name == "embedding_fwd":
        return from_end[:1] if position else same
    if op.name == "linear":
        return [(0, len(after) - 1)] if position else same[: len(before) - 1]
    if op.name == "matmul" and min(len(before), len(after)) > 1:
        return [from_end[0 if position else 1], *from_end[2:]]
    if op.name.startswith("sdpfa"):
        return same[:2]
    return dimension_pairs(op, before, after)
