"""Computing a program block by block along one dimension, so that the torch reference fits.

nvFuser never stores what it fuses, but the reference does. An op that cannot work on a block gets
its operands whole, so the result is the same program for any choice of the dimension.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

from fusionlab.ir.program import Op, Program, Ref
from fusionlab.transforms.editing import Builder, substitute
from fusionlab.transforms.sizes import (
    SHAPE_PARAMETERS,
    Dim,
    dimension_pairs,
    linked_dims,
    removed_dims,
    shape_of,
    with_constant_sizes,
)

_MIN_BLOCKS = 8
_LARGE = 1 << 22  # elements
_BLOCK_ELEMENTS = 1 << 20  # so that a block stays in the CPU's cache
_MAX_OPS = 1200  # of all blocks
_COMBINED_BY = {"sum": "add", "max": "maximum", "min": "minimum"}


def if_large(program: Program) -> Program:
    largest = max((prod(value.shape or ()) for value in program.values), default=0)
    if largest < _LARGE:
        return program
    count = min(largest // _BLOCK_ELEMENTS, _MAX_OPS // len(program.ops))
    return in_blocks(program, max(count, _MIN_BLOCKS))


def parts_of_outputs(program: Program) -> dict[int, list[tuple[int, tuple[Any, ...]]]]:
    """Return the values that make up the outputs, each with an output's position and its index."""
    producers = program.producers()
    parts: dict[int, list[tuple[int, tuple[Any, ...]]]] = defaultdict(list)
    for position, output in enumerate(program.outputs):
        op = producers[output.value]
        if op.name != "cat" or op.line is not None:  # only `in_blocks` adds ops without lines
            parts[output.value].append((position, (...,)))
            continue
        axis, start = op.arguments["dim"], 0
        for part in op.operands:
            end = start + shape_of(program, part)[axis]
            parts[part].append((position, (*[slice(None)] * axis, slice(start, end))))
            start = end
    return parts


def in_blocks(program: Program, most: int) -> Program:
    """Return a program for the reference, with equal outputs and each block's ops together."""
    program = with_constant_sizes(program)
    axes = _choose_axes(program, min(most, _MIN_BLOCKS))
    count = min([most, *(shape_of(program, value)[axis] for value, axis in axes.items())])
    builder, total = Builder(program), len(program.values)
    builder.values *= count + 1  # the builder orders ops by these numbers

    def parts(value: int) -> list[int]:
        return [value + total * (block + 1) for block in range(count)]

    def bounds(value: int, block: int) -> tuple[list[int], list[int]]:
        ends, axis = list(shape_of(program, value)), axes[value]
        starts, size = [0] * len(ends), ends[axis]
        starts[axis], ends[axis] = size * block // count, size * (block + 1) // count
        return starts, ends

    for value in axes:
        for block, part in enumerate(parts(value)):
            shape = tuple(end - start for start, end in zip(*bounds(value, block), strict=True))
            builder.values[part] = replace(program.values[value], shape=shape)
    for op in program.ops:
        if not _works_on_blocks(program, op, axes):
            builder.keep(op)
            for value in (each for each in op.defines if each in axes):
                for block, part in enumerate(parts(value)):
                    args = (Ref(value), *map(tuple, bounds(value, block)))
                    builder.keep(Op("slice", args, results=(part,)))
            continue
        for block in range(count):
            results = tuple(parts(value)[block] for value in op.defines)
            copy = substitute(op, {v: parts(v)[block] for v in op.operands if v in axes})
            if name := SHAPE_PARAMETERS.get(op.name):
                copy = copy.with_arguments(**{name: builder.values[results[0]].shape})
            builder.keep(replace(copy, results=results))
        for value in op.defines:
            builder.keep(_joined(builder, op, value, list(map(Ref, parts(value))), axes.get(value)))
    return builder.build()


def _joined(builder: Builder, op: Op, value: int, parts: list[Ref], axis: int | None) -> Op:
    """Return the op that makes a whole value of its blocks, or of its partial reductions."""
    if axis is not None:
        return Op("cat", (tuple(parts), axis), results=(value,))
    so_far = parts[0]
    for part in parts[1:]:
        so_far = builder.add(_COMBINED_BY[op.name], so_far, part, like=builder.values[value])
    return Op("set", (so_far,), results=(value,))


def _links(program: Program, op: Op) -> Iterator[tuple[Dim, Dim]]:
    """Yield each operand's dimension that an op carries over to a result, element for element."""
    for result in op.defines:
        after = shape_of(program, result)
        for operand in op.operands:
            before = shape_of(program, operand)
            for old, new in dimension_pairs(op, before, after) if before and after else ():
                if before[old] == after[new] > 1:
                    yield (operand, old), (result, new)


def _works_on_blocks(program: Program, op: Op, axes: dict[int, int]) -> bool:
    given, made = ({(v, axes[v]) for v in each if v in axes} for each in (op.operands, op.defines))
    if op.name in _COMBINED_BY and given and not made:
        ((value, axis),) = given
        is_wide = program.values[op.defines[0]].dtype not in ("half", "bfloat16")
        return is_wide and axis in removed_dims(op, len(shape_of(program, value)))
    carried = {old for old, new in _links(program, op) if new in made}
    is_expanded = op.name in ("expand", "broadcast_in_dim")
    return len(made) == len(op.defines) and given == carried and bool(given or is_expanded)


def _choose_axes(program: Program, count: int) -> dict[int, int]:
    """Return the dimension of each value that has the best one: that of the most elements."""
    choices: list[dict[int, int]] = [{}]
    for found in linked_dims(link for op in program.ops for link in _links(program, op)):
        value, dim = min(found)
        is_ambiguous = len(dict(found)) < len(found)
        if not is_ambiguous and shape_of(program, value)[dim] >= count:
            choices.append(dict(found))

    def elements(axes: dict[int, int]) -> float:
        """Count half if an op needs all blocks, as some may then have to be kept."""
        users = (op for op in program.ops if not axes.keys().isdisjoint(op.operands))
        needs_all = any(axes.keys().isdisjoint(op.defines) for op in users)
        return sum(prod(shape_of(program, value)) for value in axes) / (2 if needs_all else 1)

    return max(choices, key=elements)
