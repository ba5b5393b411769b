"""Running a program in plain torch, op by op: the torch reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_map

from fusionlab.errors import FusionError
from fusionlab.formatting import join_with_and
from fusionlab.ir import dtypes, ops
from fusionlab.ir.program import Arg, DType, Op, Program, Ref, Value
from fusionlab.results.answers import BadIndex
from fusionlab.transforms import blocks
from fusionlab.transforms.editing import ops_needed_for
from fusionlab.worker.gpu.tensors import torch_dtype
from fusionlab.worker.values.rounding import Rounding
from fusionlab.worker.values.torch_ops import COMPARISONS, FOR_CHECK, POINTWISE, TABLE, Function

Apply = Callable[[Op, tuple[Any, Any], list[Any]], list[Any]]  # an op, its arguments, its dtypes
OnOp = Callable[[Op, list[Any], list[Any]], None]
OnPart = Callable[[int, tuple[Any, ...], Any], None]  # an output's position, an index, the values

REPEATED_INDICES = (
    "scatter's result is undefined, as its indices repeat. Several threads then write one element, "
    "which comes from your inputs and is no fault of nvFuser's"
)

_COMPUTED_IN_FLOAT = {*POINTWISE, *ops.REDUCTIONS, *ops.SCANS, "matmul", "linear"} - {"where"}
_KEEP_DTYPE = {*ops.VIEWS, *ops.LOOKUPS, "size"}  # they only move values, so need not widen them
_FLOAT64 = {
    **dict.fromkeys([*dtypes.FLOATING, *dtypes.SIGNED_FLOAT8], "double"),
    "complex64": "complex128",
}
_HUGE = 1 << 26  # elements


class Undefined(Exception):
    """The program has no one right result for its inputs."""


class IndexOutOfRange(Exception):
    def __init__(self, bad_index: BadIndex) -> None:
        super().__init__(f"an index is out of range for {bad_index.op}")
        self.bad_index = bad_index


def unsupported(program: Program, allow_random: bool = False) -> list[str]:
    """Return the names of the ops that the reference cannot run."""
    known = TABLE.keys() - (set() if allow_random else ops.RANDOM)
    return sorted({op.name for op in program.ops if not op.is_input and op.name not in known})


def require_supported(program: Program) -> None:
    if missing := unsupported(program, allow_random=True):
        raise FusionError(f"the torch reference has no {join_with_and(missing)}")


def run_eager(program: Program, inputs: Sequence[Any], on_op: OnOp | None = None) -> list[Any]:
    """Return all outputs as a PyTorch user would compute them on the GPU."""
    return _run(program, inputs, "cuda", _apply, on_op)


def execute(program: Program, inputs: Sequence[Any], on_op: OnOp | None = None) -> list[Any]:
    """Run it in eager PyTorch, and write its updates. Return the other outputs."""
    outputs, updates = run_eager(program, inputs, on_op), program.updates
    for output, position in updates.items():
        inputs[position].copy_(outputs[output])
    return [each for output, each in enumerate(outputs) if output not in updates]


def run(
    program: Program,
    inputs: Sequence[Any],
    device: str,
    rounding: Rounding | None = None,
    on_op: OnOp | None = None,
) -> list[Any]:
    """Return all outputs, those that update inputs too, with arithmetic as wide as nvFuser's.

    The inputs are not changed. An output that has no defined values is None. `on_op` gets each op
    with its index for its line, and gets it once for each block of a large program.
    """
    outputs: list[Any] = [None] * len(program.outputs)

    def collect(position: int, index: tuple[Any, ...], part: Any) -> None:
        if index == (...,):
            outputs[position] = part
            return
        if outputs[position] is None:
            outputs[position] = part.new_empty(
                program.values[program.outputs[position].value].shape
            )
        outputs[position][index] = part

    run_in_parts(program, inputs, device, collect, rounding, on_op)
    return outputs


def run_in_parts(
    program: Program,
    inputs: Sequence[Any],
    device: str,
    on_part: OnPart,
    rounding: Rounding | None = None,
    on_op: OnOp | None = None,
) -> None:
    """Run as `run` does, but hand over the outputs part by part."""

    def apply(op: Op, arguments: tuple[Any, Any], types: list[Any]) -> list[Any]:
        if op.name in _COMPUTED_IN_FLOAT:
            arguments = tree_map(partial(_widened, dtype=torch.float), arguments)
        if op.name in COMPARISONS and any(type(each) is float for each in arguments[0]):
            arguments = tree_map(_integers_in_double, arguments)
        if op.name in ops.INDEXED:
            _check_indices(op, dict(zip(op.arguments, arguments[0], strict=False)) | arguments[1])
        if rounding:
            arguments = rounding.flushed(op, arguments)
        results = _apply(op, arguments, types, FOR_CHECK)
        if rounding:

            def on_others(tensors: list[Any]) -> list[Any]:
                rest = iter(tensors)
                others = tree_map(
                    lambda each: next(rest) if torch.is_tensor(each) else each, arguments
                )
                return _apply(op, others, types, FOR_CHECK)

            tensors = list(filter(torch.is_tensor, tree_flatten(arguments)[0]))
            rounding.disturb(op, tensors, results, types, on_others)
        return results

    _hand_over_parts(_in_blocks(program), inputs, device, apply, on_part, on_op)


def run_in_float64(
    program: Program, inputs: Sequence[Any], device: str, on_part: OnPart, on_op: OnOp | None
) -> None:
    """Run a program with every float in float64, and hand over its outputs part by part."""

    def apply(op: Op, arguments: tuple[Any, Any], types: list[Any]) -> list[Any]:
        if op.name not in _KEEP_DTYPE:
            dtype = torch.float if types[0] == torch.float else torch.double
            arguments = tree_map(partial(_widened, dtype=dtype), arguments)
        return _apply(op, arguments, types, FOR_CHECK)

    _hand_over_parts(_in_float64(_in_blocks(program)), inputs, device, apply, on_part, on_op)


def _wide_dtype(value: Value) -> str | None:
    """Return what stands for float64. A huge tensor of 16 bits is in float, to save memory."""
    if value.dtype in ("half", "bfloat16") and prod(value.shape or ()) >= _HUGE:
        return "float"
    return _FLOAT64.get(value.dtype or "", value.dtype)


def _in_float64(program: Program) -> Program:
    def widened(made: Value, arg: Arg) -> Arg:
        is_dtype = isinstance(arg, DType)
        return DType(_wide_dtype(replace(made, dtype=arg.name)) or "") if is_dtype else arg

    moved = {value for op in program.ops if op.name in _KEEP_DTYPE for value in op.defines}
    values = (
        replace(value, dtype=None if number in moved else _wide_dtype(value))
        for number, value in enumerate(program.values)
    )
    wide = (op.map_args(partial(widened, program.values[op.defines[0]])) for op in program.ops)
    return replace(program, ops=tuple(wide), values=tuple(values))


def _in_blocks(program: Program) -> Program:
    """Return a program that fits the memory. The ops' lines tell which op each comes from."""
    numbered = (replace(op, line=index) for index, op in enumerate(program.ops))
    return blocks.if_large(replace(program, ops=tuple(numbered)))


def _hand_over_parts(
    program: Program,
    inputs: Sequence[Any],
    device: str,
    apply: Apply,
    on_part: OnPart,
    on_op: OnOp | None,
) -> None:
    """Hand over each block of an output as soon as it is made, and keep none."""
    parts = blocks.parts_of_outputs(program)

    def hand_over(values: Sequence[int], results: Sequence[Any]) -> None:
        for value, result in zip(values, results, strict=True):
            for position, index in parts.get(value, ()):
                on_part(position, index, result)

    def after_op(op: Op, operands: list[Any], results: list[Any]) -> None:
        if on_op:
            on_op(op, operands, results)
        hand_over(op.defines, results)

    hand_over(program.input_values, inputs)
    needed = tuple(ops_needed_for(program.ops, parts, keep_inputs=True))
    _run(replace(program, ops=needed, outputs=()), inputs, device, apply, after_op)


def _run(
    program: Program,
    inputs: Sequence[Any],
    device: str,
    apply: Apply,
    on_op: OnOp | None,
) -> list[Any]:
    """Apply each op, and cast its results to nvFuser's dtypes, as torch promotes otherwise."""
    values: dict[int, Any] = dict(zip(program.input_values, inputs, strict=True))
    outputs = {output.value for output in program.outputs}
    last_use = {
        value: index
        for index, op in enumerate(program.ops)
        for value in (*op.defines, *op.operands)
    }

    def to_torch(arg: Arg) -> Any:
        if isinstance(arg, tuple):
            return [to_torch(item) for item in arg]
        if isinstance(arg, Ref):
            return values[arg.id]
        return _dtype(arg.name) if isinstance(arg, DType) else arg

    def evaluate(op: Op) -> list[Any]:
        types = [_dtype(program.values[value].dtype) for value in op.defines]
        arguments = to_torch(op.args), {key: to_torch(arg) for key, arg in op.kwargs.items()}
        return [
            result.to(dtype) if dtype and torch.is_tensor(result) else result
            for result, dtype in zip(apply(op, arguments, types), types, strict=False)
        ]

    with torch.device(device), torch.no_grad():
        for index, op in enumerate(program.ops):
            if op.is_input:
                continue
            values.update(zip(op.defines, evaluate(op), strict=False))
            if on_op:
                on_op(op, [values[v] for v in op.operands], [values[v] for v in op.defines])
            for value in {*op.operands, *op.defines} - outputs:
                if last_use[value] == index:
                    values.pop(value, None)
    return [values[output.value] for output in program.outputs]


def _apply(
    op: Op, arguments: tuple[Any, Any], types: list[Any], own: Mapping[str, Function] = {}
) -> list[Any]:
    """Call an op's function: the one in `own` if there is one, and else that of `TABLE`."""
    (args, kwargs), function = arguments, own.get(op.name) or TABLE[op.name]
    if op.name in POINTWISE and not any(map(torch.is_tensor, args)):
        scalars = [
            torch.tensor(arg, dtype=exact_dtype(arg), device="cpu")
            for arg in args
            if arg is not None
        ]
        return [function(*scalars, **kwargs).item()]
    if op.name in POINTWISE:
        args = list(_promoted(args, types[0], keep_first=op.name == "where"))
    returned = function(*args, **kwargs)
    return list(returned) if op.returns_sequence else [returned]


def _dtype(name: str | None) -> Any:
    return None if name in (None, "null") else torch_dtype(name or "")


def _widened(value: Any, dtype: Any) -> Any:
    """Return a tensor of narrower floats in this dtype. An expanded dimension stays one."""
    is_float = torch.is_tensor(value) and value.is_floating_point()
    if not is_float or value.element_size() >= dtype.itemsize:
        return value
    return stored(value).to(dtype).expand(value.shape)


def _integers_in_double(value: Any) -> Any:
    is_integer = torch.is_tensor(value) and not (value.is_floating_point() or value.is_complex())
    return value.double() if is_integer else value


def stored(tensor: Any, but: int | None = None) -> Any:
    """Return a view with one element of each expanded dimension, other than `but`."""
    for dim, stride in enumerate(tensor.stride()):
        if not stride and tensor.shape[dim] and but not in (dim, dim - tensor.dim()):
            tensor = tensor.narrow(dim, 0, 1)
    return tensor


def _check_indices(op: Op, given: dict[str, Any]) -> None:
    """Refuse the indices that give no defined result. torch would wrap some, and nvFuser none."""
    table, indices = (given[name] for name in ops.INDEXED[op.name])
    indices, dim = stored(indices, but=given.get("dim")), given.get("dim", 0)
    size = table.shape[dim] if table.dim() else 1
    for index in map(int, indices.aminmax()) if indices.numel() else ():
        if not 0 <= index < size:
            raise IndexOutOfRange(BadIndex(op.name, op.defines[0], index, size))
    is_scatter = op.name == "scatter" and torch.is_tensor(given["src"])
    if is_scatter and (indices.sort(dim).values.diff(dim=dim) == 0).any():
        raise Undefined(REPEATED_INDICES)


def _promoted(args: list[Any], dtype: Any, keep_first: bool) -> Iterator[Any]:
    """Cast one operand where none has the result's dtype; torch then promotes the others."""
    promoted = args[1:] if keep_first else args
    tensors = [arg for arg in promoted if isinstance(arg, torch.Tensor)]
    widens = dtype is not None and (dtype.is_floating_point or dtype.is_complex)
    rank = max((tensor.dim() for tensor in tensors), default=0)
    deciding = [tensor for tensor in tensors if tensor.dim() or not rank]
    cast = None
    if widens and deciding and not any(t.dtype == dtype or t.is_complex() for t in deciding):
        cast = min(deciding, key=torch.numel)
    for arg in args:
        yield cast.to(dtype) if cast is not None and arg is cast else arg


def exact_dtype(number: Any) -> Any:
    """Return the dtype that holds a Python number whole, or None if torch's default does."""
    return {float: torch.float64, complex: torch.complex128}.get(type(number))
