"""Running a program in plain torch, op by op: the torch reference."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from fusionlab.model.program import Arg, DType, Op, Program, Ref
from fusionlab.worker.baselines.torch_ops import POINTWISE, RANDOM, TABLE
from fusionlab.worker.gpu.tensors import torch_dtype

OnOp = Callable[[Op, list[Any], list[Any]], None]


def unsupported(program: Program, allow_random: bool = False) -> list[str]:
    """Return the names of the ops that the reference cannot run."""
    known = TABLE.keys() - (set() if allow_random else RANDOM)
    return sorted({op.name for op in program.ops if not op.is_input and op.name not in known})


def run(
    program: Program,
    inputs: Sequence[Any],
    device: str,
    widen: bool = False,
    on_op: OnOp | None = None,
) -> list[Any]:
    """Return all outputs, those that update inputs too. The inputs are not changed.

    With `widen`, what nvFuser computes in float is computed in double.
    """
    if widen:
        inputs = [t.double() if getattr(t, "dtype", None) is torch.float32 else t for t in inputs]
    values: dict[int, Any] = dict(zip(program.input_values, inputs, strict=True))
    outputs = {output.value for output in program.outputs}
    last_use = {value: index for index, op in enumerate(program.ops) for value in op.operands}

    def dtype_of(name: str | None) -> Any:
        known = None if name in (None, "null") else torch_dtype(name or "")
        return torch.float64 if widen and known is torch.float32 else known

    def to_torch(arg: Arg) -> Any:
        if isinstance(arg, tuple):
            return [to_torch(item) for item in arg]
        if isinstance(arg, Ref):
            return values[arg.id]
        return dtype_of(arg.name) if isinstance(arg, DType) else arg

    with torch.device(device), torch.no_grad():
        for index, op in enumerate(program.ops):
            if op.is_input:
                continue
            types = [dtype_of(program.values[value].dtype) for value in op.defines]
            returned = _apply(
                op, to_torch(op.args), {key: to_torch(arg) for key, arg in op.kwargs.items()}, types
            )
            values.update(zip(op.defines, returned, strict=False))
            if on_op:
                on_op(op, [values[value] for value in op.operands], returned)
            for value in set(op.operands) - outputs:
                if last_use[value] == index:
                    del values[value]
    return [values[output.value] for output in program.outputs]


def _apply(op: Op, args: list[Any], kwargs: dict[str, Any], types: list[Any]) -> list[Any]:
    """Run one op, and cast each result to nvFuser's dtype for it, as torch promotes otherwise."""
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    if op.name in POINTWISE and not tensors:
        scalars = [
            torch.tensor(arg, dtype=_exact_dtype(arg), device="cpu")
            for arg in args
            if arg is not None
        ]
        return [TABLE[op.name](*scalars, **kwargs).item()]
    if op.name in POINTWISE:
        args = list(_promoted(args, types[0], keep_first=op.name == "where"))
    if op.name in ("matmul", "linear") and tensors[0].is_cpu and tensors[0].element_size() == 2:
        # CPUs without instructions for 16 bits take 30 times as long over them.
        args = [arg.float() if isinstance(arg, torch.Tensor) else arg for arg in args]
        kwargs = {
            k: arg.float() if isinstance(arg, torch.Tensor) else arg for k, arg in kwargs.items()
        }
    returned = TABLE[op.name](*args, **kwargs)
    results = returned if op.returns_sequence else [returned]
    return [
        result.to(dtype) if dtype and isinstance(result, torch.Tensor) else result
        for result, dtype in zip(results, types, strict=False)
    ]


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


def _exact_dtype(number: Any) -> Any:
    return {float: torch.float64, complex: torch.complex128}.get(type(number))
