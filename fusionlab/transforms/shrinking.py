"""Ways to make a program smaller. Only nvFuser can tell whether the result still means anything."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from math import prod

from fusionlab.model import ops
from fusionlab.model.program import Arg, Op, Output, Program, ScalarInput, TensorInput
from fusionlab.transforms.editing import Builder
from fusionlab.transforms.extract import as_input

_TAKE_SIZES = {"define_tensor", "reshape", "broadcast_in_dim", "expand", "slice", *ops.FACTORIES}
_ARGUMENTS_OF_AXES = {"broadcast_in_dim": 2}  # a position that lists axes, not sizes
_KEYWORDS_OF_AXES = {"broadcast_dims", "stride_order", "contiguity"}
_FEWEST = 2  # a size of 1 is a broadcast, and another fusion altogether


def tensor_ops(program: Program) -> list[int]:
    """The indices of the ops that compute tensors."""
    return [
        index
        for index, op in enumerate(program.ops)
        if not op.is_input and any(program.values[value].is_tensor for value in op.defines)
    ]


def weight(program: Program) -> tuple[int, ...]:
    """A step must lower this, so that the search ends."""
    elements = sum(prod(each.shape) for each in program.inputs if isinstance(each, TensorInput))
    options = len(program.enable) + len(program.disable)
    return len(tensor_ops(program)), len(program.outputs), len(program.ops), options, elements


def without_outputs(program: Program, positions: Collection[int]) -> Program:
    builder = Builder(program)
    builder.ops = list(program.ops)
    kept = [each for position, each in enumerate(program.outputs) if position not in positions]
    return builder.build(kept, keep_inputs=False)


def cut_out(program: Program, indices: Collection[int], symbolic: bool) -> Program:
    """Inputs take the place of these ops' results, and what only they used becomes an output."""
    builder = Builder(program)
    made: set[int] = set()
    for index, op in enumerate(program.ops):
        values = [program.values[value] for value in op.defines]
        if index in indices and all(v.shape is not None and v.dtype for v in values):
            for value in op.defines:
                as_input(builder, value, None, op.line, symbolic)
        else:
            builder.keep(op)
            made.update(() if op.is_input else op.defines)
    outputs = [output for output in program.outputs if output.value in made]
    used = {value for op in builder.ops for value in op.operands} | {o.value for o in outputs}
    loose = {value for index in indices for value in program.ops[index].operands} & made - used
    outputs += [Output(value) for value in sorted(loose) if program.values[value].is_tensor]
    return builder.build(outputs, keep_inputs=False)


def bypassed(program: Program, indices: Collection[int], choice: int = 0) -> Program:
    """Each of these ops gives way to an operand of its own shape, best of its own dtype too."""
    builder = Builder(program)
    for index, op in enumerate(program.ops):
        builder.keep(op)
        if index in indices and (alike := _alike(program, op)):
            operand = alike[choice % len(alike)]
            builder.stand_ins[op.defines[0]] = builder.stand_ins.get(operand, operand)
    given = {op.defines[0] for op in program.input_ops}
    return builder.build(
        [o for o in dict.fromkeys(builder.outputs()) if o.value not in given], False
    )


def _alike(program: Program, op: Op) -> list[int]:
    result = program.values[op.defines[0]]
    if len(op.defines) > 1 or result.shape is None:
        return []
    alike = [v for v in dict.fromkeys(op.operands) if program.values[v].shape == result.shape]
    return [v for v in alike if program.values[v].dtype == result.dtype] or alike


def without_options(program: Program) -> Iterator[Program]:
    for option in program.enable:
        yield replace(program, enable=tuple(o for o in program.enable if o != option))
    for option in program.disable:
        yield replace(program, disable=tuple(o for o in program.disable if o != option))


def sizes(program: Program) -> list[int]:
    """Those that could be smaller, from the largest down."""
    found = {size for value in program.values for size in value.shape or ()}
    return sorted((size for size in found if size > _FEWEST), reverse=True)


def with_smaller(program: Program, size: int) -> Iterator[Program]:
    """The boldest first: this size shrunk alone, or with those that a reshape may make of it."""
    multiples = [other for other in sizes(program) if other % size == 0]
    groups = dict.fromkeys([(size,), *((size, other) for other in multiples if other != size)])
    tried = (_FEWEST, 8, size // 256, size // 16, size // 2)
    for smaller in sorted({each for each in tried if _FEWEST <= each < size}):
        for group in [*groups, *[tuple(multiples)] * (len(multiples) > 2)]:
            yield _resized(program, {each: each // size * smaller for each in group})


def _resized(program: Program, new: dict[int, int]) -> Program:
    def resized(arg: Arg) -> Arg:
        if isinstance(arg, tuple):
            return tuple(map(resized, arg))
        return new.get(arg, arg) if type(arg) is int else arg

    def of_op(op: Op) -> Op:
        if op.name not in _TAKE_SIZES and op.defines[0] not in scalar_sizes:
            return op
        axes = _ARGUMENTS_OF_AXES.get(op.name)
        return replace(
            op,
            args=tuple(arg if at == axes else resized(arg) for at, arg in enumerate(op.args)),
            kwargs={k: a if k in _KEYWORDS_OF_AXES else resized(a) for k, a in op.kwargs.items()},
        )

    def of_input(op: Op, given: TensorInput | ScalarInput) -> TensorInput | ScalarInput:
        if isinstance(given, ScalarInput):
            return ScalarInput(resized(given.value)) if op.defines[0] in scalar_sizes else given
        if given.bounds and (most := min(new.values()) - 1) < given.bounds[1]:  # may be indices
            given = replace(given, bounds=(min(given.bounds[0], 0), most))
        return given if (shape := resized(given.shape)) == given.shape else _packed(given, shape)

    taken = (value for op in program.ops if op.name in _TAKE_SIZES for value in op.operands)
    scalar_sizes = {value for value in taken if not program.values[value].is_tensor}
    return replace(
        program,
        ops=tuple(map(of_op, program.ops)),
        values=tuple(replace(value, shape=resized(value.shape)) for value in program.values),
        inputs=tuple(map(of_input, program.input_ops, program.inputs)),
    )


def _packed(given: TensorInput, shape: tuple[int, ...]) -> TensorInput:
    """In the same order in memory, and expanded where it was."""
    strides, step = [0] * len(shape), 1
    for dim in sorted(range(len(shape)), key=lambda dim: (given.strides[dim], -dim)):
        if given.strides[dim]:
            strides[dim], step = step, step * max(shape[dim], 1)
    return replace(given, shape=shape, strides=tuple(strides), values=None)
