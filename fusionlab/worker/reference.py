"""A program in plain torch, op by op: the reference for values, and the eager baseline."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from fusionlab.model.program import Arg, DType, Op, Program, Ref
from fusionlab.worker import inputs
from fusionlab.worker.torch_ops import POINTWISE, RANDOM, TABLE

OnOp = Callable[[Op, list[Any], list[Any]], None]


def unsupported(program: Program, allow_random: bool = False) -> list[str]:
    known = TABLE.keys() - (set() if allow_random else RANDOM)
    return sorted({op.name for op in program.ops if not op.is_input and op.name not in known})


def run(
    program: Program,
    given: Sequence[Any],
    device: str,
    widen: bool = False,
    on_op: OnOp | None = None,
) -> list[Any]:
    """All outputs, those that update inputs too; `given` is left as it is.

    With `widen`, what nvFuser computes in float is computed in double.
    """
    if widen:
        given = [t.double() if getattr(t, "dtype", None) is torch.float32 else t for t in given]
    values: dict[int, Any] = dict(
        zip((op.defines[0] for op in program.input_ops), given, strict=True)
    )
    kept = {output.value for output in program.outputs}
    last_use = {value: index for index, op in enumerate(program.ops) for value in op.operands}

    def dtype_of(name: str | None) -> Any:
        known = None if name in (None, "null") else inputs.torch_dtype(name or "")
        return torch.float64 if widen and known is torch.float32 else known

    def real(arg: Arg) -> Any:
        if isinstance(arg, tuple):
            return [real(item) for item in arg]
        if isinstance(arg, Ref):
            return values[arg.id]
        return dtype_of(arg.name) if isinstance(arg, DType) else arg

    with torch.device(device), torch.no_grad():
        for index, op in enumerate(program.ops):
            if op.is_input:
                continue
            types = [dtype_of(program.values[value].dtype) for value in op.defines]
            made = _apply(
                op, real(op.args), {key: real(arg) for key, arg in op.kwargs.items()}, types
            )
            values.update(zip(op.defines, made, strict=False))
            if on_op:
                on_op(op, [values[value] for value in op.operands], made)
            for value in set(op.operands) - kept:
                if last_use[value] == index:
                    del values[value]
    return [values[output.value] for output in program.outputs]


def _apply(op: Op, args: list[Any], kwargs: dict[str, Any], types: list[Any]) -> list[Any]:
    """nvFuser's promotion is not torch's, so each result gets the dtype that nvFuser gave it."""
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    if op.name in POINTWISE and not tensors:
        scalars = [
            torch.tensor(arg, dtype=_widest(arg), device="cpu") for arg in args if arg is not None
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
    made = TABLE[op.name](*args, **kwargs)
    results = made if op.returns_sequence else [made]
    return [
        result.to(dtype) if dtype and isinstance(result, torch.Tensor) else result
        for result, dtype in zip(results, types, strict=False)
    ]


def _promoted(args: list[Any], dtype: Any, keep_first: bool) -> Iterator[Any]:
    """Cast one operand where none has the result's dtype; torch then promotes the others."""
    tensors = [arg for arg in args[keep_first:] if isinstance(arg, torch.Tensor)]
    widens = dtype is not None and (dtype.is_floating_point or dtype.is_complex)
    rank = max((tensor.dim() for tensor in tensors), default=0)
    deciding = [tensor for tensor in tensors if tensor.dim() or not rank]
    cast = None
    if widens and deciding and not any(t.dtype == dtype or t.is_complex() for t in deciding):
        cast = min(deciding, key=torch.numel)
    for arg in args:
        yield cast.to(dtype) if cast is not None and arg is cast else arg


def _widest(number: Any) -> Any:
    return {float: torch.float64, complex: torch.complex128}.get(type(number))
