"""A fusion's inputs: how they are declared, what they were, and making their like again."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from fusionlab.model import dtypes
from fusionlab.model.program import DType, Op, Program, ScalarInput, TensorInput
from fusionlab.model.words import count, numbered
from fusionlab.worker import device, frontend
from fusionlab.worker.failures import Refusal
from fusionlab.worker.proxies import Proxy


def dtype_name(dtype: Any) -> str:
    if (name := str(dtype).removeprefix("torch.")) not in dtypes.BY_TORCH:
        raise Refusal(f"nvFuser has no DataType for torch.{name}")
    return dtypes.BY_TORCH[name].name


def torch_dtype(name: str) -> Any:
    return getattr(torch, dtypes.BY_NAME[name].torch or "int64")


def is_cpu_scalar(tensor: Any) -> bool:
    if not tensor.is_cuda and (tensor.dim() or not tensor.is_cpu):
        raise Refusal(f"this tensor is on {tensor.device}: create it with device='cuda'")
    return bool(tensor.is_cpu)


def tensor_definition(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """The arguments of `define_tensor` in one form, whichever of its overloads was called."""
    second = args[1] if len(args) > 1 else None
    has_strides = isinstance(second, tuple | list) and any(type(item) is int for item in second)
    try:
        by_strides = has_strides or "strides" in kwargs
        return (_by_strides if by_strides else _by_contiguity)(*args, **kwargs)
    except TypeError:
        raise Refusal(
            "define_tensor takes (shape, [contiguity], [dtype], [is_cpu], [stride_order]) "
            "or (sizes, strides, [dtype], [static_sizes], [is_cpu])"
        ) from None


def _by_strides(
    sizes: Sequence[int],
    strides: Sequence[int],
    dtype: Any = None,
    static_sizes: bool = False,
    is_cpu: bool = False,
) -> dict[str, Any]:
    contiguity, order = frontend.load().module.compute_tensor_descriptor(sizes, strides)
    shape = [size if static_sizes or size == 1 else -1 for size in sizes]
    return _by_contiguity(shape, contiguity, dtype, is_cpu, order)


def _by_contiguity(
    shape: Sequence[int],
    contiguity: bool | Sequence[bool | None] = False,
    dtype: Any = None,
    is_cpu: bool = False,
    stride_order: Sequence[int] = (),
) -> dict[str, Any]:
    if isinstance(contiguity, bool):
        contiguity = [None if size == 1 else contiguity for size in as_stored(shape, stride_order)]
    definition: dict[str, Any] = {"shape": list(shape), "contiguity": list(contiguity)}
    definition["dtype"] = DType("float") if dtype is None else dtype
    if is_cpu:
        definition["is_cpu"] = True
    if stride_order and list(stride_order) != list(reversed(range(len(shape)))):
        definition["stride_order"] = stride_order
    return definition


def as_stored(shape: Sequence[int], stride_order: Sequence[int]) -> list[int]:
    """The sizes from the outermost in memory to the innermost, which is `contiguity`'s order."""
    if len(stride_order) != len(shape):
        return list(shape)
    dims = sorted(range(len(shape)), key=lambda dim: -(stride_order[dim] % len(shape)))
    return [shape[dim] for dim in dims]


def watch_randint() -> None:
    """On a virtual GPU no kernel fills a tensor, so only the call tells its integers' bounds."""
    original = torch.randint

    def randint(*args: Any, **kwargs: Any) -> Any:
        tensor = original(*args, **kwargs)
        limits = [arg for arg in args if isinstance(arg, int)]
        high = kwargs["high"] if "high" in kwargs else limits.pop() if limits else None
        if isinstance(high, int) and type(tensor) is torch.Tensor:
            low = kwargs.get("low", limits[0] if limits else 0)
            tensor.untyped_storage().fusionlab_bounds = (low, high - 1)
        return tensor

    if device.is_virtual():
        torch.randint = randint


def describe(given: Sequence[Any]) -> tuple[TensorInput | ScalarInput, ...]:
    storages = Counter(_storage(each) for each in given if isinstance(each, torch.Tensor))
    shared = [storage for storage, users in storages.items() if users > 1]
    return tuple(_describe(each, position, shared) for position, each in enumerate(given))


def with_offsets(program: Program, given: Sequence[Any]) -> Program:
    """The program with the values of the integer vectors that its grouped ops take."""
    taken = {value for op in program.ops if "grouped" in op.name for value in op.operands}
    described = [
        replace(each, values=tuple(real.tolist()), strides=(1,), offset=0, storage=None)
        if isinstance(each, TensorInput)
        and op.defines[0] in taken
        and each.dtype in dtypes.INTEGER
        and len(each.shape) == 1
        else each
        for op, each, real in zip(program.input_ops, program.inputs, given, strict=True)
    ]
    return replace(program, inputs=tuple(described))


def require_match(program: Program) -> None:
    """nvFuser itself lets a wrong dtype through, once it has compiled the fusion."""
    declared = program.input_ops
    if len(program.inputs) != len(declared):
        raise Refusal(
            f"the fusion defines {count(len(declared), 'input')}, "
            f"but is given {len(program.inputs)}"
        )
    for position, (op, each) in enumerate(zip(declared, program.inputs, strict=True)):
        if fault := _mismatch(op, each):
            where = f" on line {op.line}" if op.line else ""
            raise Refusal(f"input {position} does not match its definition{where}: {fault}")


def declared(program: Program, given: dict[str, Any]) -> tuple[TensorInput | ScalarInput, ...]:
    """Inputs for a definition that has none: as it declares them, or as `given` by position."""
    ops = program.input_ops
    for position, sizes in given.items():
        if int(position) >= len(ops):
            has = count(len(ops), "input")
            raise Refusal(f"--input {position}: the fusion has {has}, numbered from 0")
        is_tensor = ops[int(position)].name == "define_tensor"
        if is_tensor and not all(isinstance(size, int) and size >= 0 for size in sizes):
            raise Refusal(f"--input {position}: a tensor's sizes are whole numbers from 0 up")
    made = [_declared(op, given.get(str(position))) for position, op in enumerate(ops)]
    if lacking := [position for position, each in enumerate(made) if each is None]:
        wishes = [
            f"--input {position}="
            + (
                "x".join(
                    "N" if size < 0 else str(size)
                    for size in ops[position].kwargs.get("shape", [-1])
                )
            )
            for position in lacking
        ]
        raise Refusal(
            f"the fusion is never executed, and the sizes of {numbered('input', lacking)} are "
            f"symbolic. Give a number for each N: {' '.join(wishes)}",
            ops[lacking[0]].line,
        )
    return tuple(each for each in made if each)


def still_open(program: Program, given: dict[str, Any]) -> dict[str, Any]:
    """What of `given` is for inputs whose sizes or values this definition does not fix."""
    ops = enumerate(program.input_ops)
    open_ = {str(position) for position, op in ops if -1 in op.kwargs.get("shape", [-1])}
    return {position: sizes for position, sizes in given.items() if position in open_}


def _declared(op: Op, given: Sequence[Any] | None) -> TensorInput | ScalarInput | None:
    dtype = op.kwargs["dtype"].name
    if op.name == "define_scalar":
        if dtype in dtypes.INTEGER:  # it may well be a size
            return ScalarInput(int(given[0])) if given else None
        return ScalarInput((bool if dtype == "bool" else float)(given[0] if given else 1))
    shape = tuple(map(int, given or op.kwargs["shape"]))
    if any(size < 0 for size in shape):
        return None
    dims = as_stored(range(len(shape)), op.kwargs.get("stride_order", ()))
    strides, step = [0] * len(shape), 1
    for dim, contiguous in reversed(list(zip(dims, op.kwargs["contiguity"], strict=False))):
        if contiguous is not None or shape[dim] == 1:  # or else it is expanded
            strides[dim], step = step, step * max(shape[dim], 1)
    return TensorInput(
        shape, tuple(strides), dtype, device="cpu" if op.kwargs.get("is_cpu") else "cuda"
    )


def _storage(tensor: Any) -> tuple[int, Any]:
    return tensor.untyped_storage()._cdata, tensor.dtype


def _describe(given: Any, position: int, shared: list[Any]) -> TensorInput | ScalarInput:
    if isinstance(given, bool | int | float | complex):
        return ScalarInput(given)
    if isinstance(given, Proxy):
        raise Refusal(f"input {position} is a value of the fusion; give the torch tensor instead")
    if not isinstance(given, torch.Tensor):
        raise Refusal(f"input {position} is a {type(given).__name__}, not a tensor or a number")
    dtype = dtype_name(given.dtype)
    return TensorInput(
        shape=tuple(given.shape),
        strides=tuple(given.stride()),
        dtype=dtype,
        offset=given.storage_offset(),
        device=given.device.type,
        storage=shared.index(_storage(given)) if _storage(given) in shared else None,
        bounds=_bounds(given) if dtype in ("int32", "int64") and given.numel() else None,
    )


def _bounds(tensor: Any) -> tuple[int, int] | None:
    if tensor.is_cuda and device.is_virtual():
        return getattr(tensor.untyped_storage(), "fusionlab_bounds", None)
    return int(tensor.min()), int(tensor.max())


def _mismatch(op: Op, given: TensorInput | ScalarInput) -> str | None:
    if op.name == "define_scalar":
        return None if isinstance(given, ScalarInput) else "it is a tensor, not a scalar"
    if isinstance(given, ScalarInput):
        return "it is a scalar, not a tensor"
    shape, dtype = op.kwargs["shape"], op.kwargs["dtype"].name
    if len(shape) != len(given.shape):
        return f"it has {count(len(given.shape), 'dimension')}, not {len(shape)}"
    if given.dtype.removesuffix("_x2") != dtype.removesuffix("_x2").replace("index", "int64"):
        return f"it is {given.dtype}, not {dtype}"
    fits = (want in (-1, 1, size) for want, size in zip(shape, given.shape, strict=True))
    if not all(fits) and not given.dtype.endswith("_x2"):
        return f"its shape is {list(given.shape)}, not {list(shape)}"
    if given.device != "cuda" and (given.shape or given.device != "cpu"):
        return f"it is on {given.device}: create it with device='cuda'"
    return None


def with_options(program: Program) -> Program:
    """The program with the options that the environment holds now."""
    enable, disable = (os.environ.get(f"NVFUSER_{which}", "") for which in ("ENABLE", "DISABLE"))
    return replace(program, enable=_options(enable), disable=_options(disable))


def _options(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+(?:\([^)]*\))?", text))


def make(program: Program, on: str | None = None, then_move: bool = False) -> list[Any]:
    """Inputs like the recorded ones, with the same random values every time.

    They are drawn `on` one device, if that is given, and stay there unless `then_move`.
    """
    torch.manual_seed(0)
    storages: dict[int, Any] = {}
    made = []
    for position, given in enumerate(program.inputs):
        if isinstance(given, ScalarInput):
            made.append(given.value)
            continue
        key = ~position if given.storage is None else given.storage
        if key not in storages:
            storages[key] = _random(given, program.storage_span(given), on or given.device)
            if then_move:
                storages[key] = storages[key].to(given.device)
        made.append(storages[key].as_strided(given.shape, given.strides, given.offset))
    return made


def _random(like: TensorInput, length: int, on: str) -> Any:
    dtype = torch_dtype(like.dtype)
    if like.values is not None:
        return torch.tensor(like.values, dtype=dtype, device=on)
    if like.dtype == "bool" or like.dtype in dtypes.INTEGER:
        low, high = (0, 1) if like.dtype == "bool" else like.bounds or (0, 0)  # 0 is in any bounds
        return torch.randint(low, high + 1, (length,), dtype=dtype, device=on)
    if dtypes.BY_NAME[like.dtype].bits < 16:
        return torch.zeros(length, dtype=torch.uint8, device=on).view(dtype)
    return torch.randn(length, dtype=dtype, device=on)
