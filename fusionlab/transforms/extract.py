"""Some of a program's ops as a program of their own."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from fusionlab.model import ops
from fusionlab.model.program import (
    DType,
    Op,
    Output,
    Program,
    TensorInput,
    Value,
    contiguous_strides,
)
from fusionlab.model.result import Segment
from fusionlab.transforms.editing import Builder, needed
from fusionlab.transforms.sizes import with_constant_sizes


class UnknownShape(ValueError):
    pass


def is_symbolic(program: Program) -> bool:
    """Whether it leaves sizes of its inputs open."""
    return any(-1 in op.kwargs.get("shape", ()) for op in program.input_ops)


def of_segments(program: Program, segments: Collection[Segment], symbolic: bool = False) -> Program:
    indices = {op.index for segment in segments for op in segment.ops if op.index is not None}
    tensors = [tensor for segment in segments for tensor in segment.inputs]
    strides = {
        tensor.value: tensor.strides
        for tensor in tensors
        if tensor.value is not None
        and tensor.strides
        and tensor.shape == program.values[tensor.value].shape
    }
    outputs = {t.value for segment in segments for t in segment.outputs if t.value is not None}
    return _extract(program, indices, strides, outputs, symbolic)


def without_last_views(program: Program) -> Program:
    """With each output that is a view of a computed tensor replaced by that tensor."""
    made_by = program.producers()

    def source(output: Output) -> Output:
        value = output.value
        while output.alias is None and made_by[value].name in ops.VIEWS:
            value = made_by[value].operands[0]
        return output if made_by[value].is_input else replace(output, value=value)

    outputs = list(dict.fromkeys(map(source, program.outputs)))
    kept = needed(program.ops, [output.value for output in outputs], keep_inputs=True)
    used = {value for op in kept for value in op.operands}
    builder = Builder(program)
    for op in kept:
        is_last_reduction = op.name in ops.REDUCTIONS and used.isdisjoint(op.defines)
        # Its only flag is `keepdim`, which is a view too.
        builder.keep(op.map_args(lambda arg: arg is not True and arg) if is_last_reduction else op)
    return builder.build(outputs)


def _extract(
    program: Program,
    indices: Collection[int],
    strides: Mapping[int, tuple[int, ...]],
    outputs: Collection[int],
    symbolic: bool,
) -> Program:
    """These ops, with an input for each tensor that others made and an output for each they use."""
    program = with_constant_sizes(program)
    chosen = [program.ops[index] for index in sorted(indices) if not program.ops[index].is_input]
    made = {value for op in chosen for value in op.defines}
    used = {value for op in chosen for value in op.operands}
    builder = Builder(program)
    for index, op in enumerate(program.ops):
        is_scalar = not any(program.values[value].is_tensor for value in op.defines)
        if index in indices or op.is_input or is_scalar:
            builder.keep(op)
            continue
        for value in used.intersection(op.defines):
            as_input(builder, value, strides.get(value), op.line, symbolic)
    outside = {v for i, op in enumerate(program.ops) if i not in indices for v in op.operands}
    kept = [o for o in program.outputs if o.value in made]
    wanted = (set(outputs) or outside) | (made - used - outside if not outputs else set())
    more = sorted(v for v in made & wanted - {o.value for o in kept} if program.values[v].is_tensor)
    return builder.build([*kept, *map(Output, more)], keep_inputs=False)


def as_input(
    builder: Builder, value: int, strides: tuple[int, ...] | None, line: int | None, symbolic: bool
) -> None:
    """Define a tensor that an op used to make as an input."""
    like = builder.values[value]
    if like.shape is None or like.dtype is None:
        raise UnknownShape
    dtype = "int64" if like.dtype == "index" else like.dtype
    given = TensorInput(like.shape, strides or contiguous_strides(like.shape), dtype)
    builder.values[value] = Value(True, dtype, like.shape)
    builder.given[value] = given
    builder.ops.append(replace(_definition(given, symbolic), results=(value,), line=line))


def _definition(given: TensorInput, symbolic: bool) -> Op:
    """A `define_tensor` for a tensor with this layout."""
    shape, strides, rank = given.shape, given.strides, len(given.shape)
    order = sorted(
        (dim for dim in range(rank) if strides[dim] and shape[dim] != 1), key=lambda d: -strides[d]
    )
    for dim in range(rank):
        if dim not in order:  # it takes no room, and stays where it is
            order.insert(dim, dim)
    contiguity: list[bool | None] = []
    expected = 1
    for dim in reversed(order):
        takes_room = bool(strides[dim]) and shape[dim] != 1
        contiguity.insert(0, strides[dim] == expected if takes_room else None)
        expected = strides[dim] * shape[dim] if takes_room else expected
    declared = tuple(-1 if symbolic and size > 1 else size for size in shape)
    kwargs = {"shape": declared, "contiguity": tuple(contiguity), "dtype": DType(given.dtype)}
    if order != sorted(order):
        kwargs["stride_order"] = tuple(rank - 1 - order.index(dim) for dim in range(rank))
    return Op("define_tensor", kwargs=kwargs)
