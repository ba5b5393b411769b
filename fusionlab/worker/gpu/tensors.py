"""Torch tensors: making a program's inputs, saved or random, and walking over large ones."""

import pickle
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from math import prod
from pathlib import Path
from typing import Any

import torch

from fusionlab.analysis import budget
from fusionlab.errors import FusionError
from fusionlab.ir import dtypes
from fusionlab.ir.program import DRAW_SUFFIX, Program, ScalarInput, TensorInput, span
from fusionlab.worker.gpu import device as gpu

_CHUNK_ELEMENTS = 1 << 18


def torch_dtype(name: str) -> Any:
    return getattr(torch, dtypes.BY_NAME[name].torch or "int64")


def dtype_name(dtype: Any) -> str:
    if (name := str(dtype).removeprefix("torch.")) not in dtypes.BY_TORCH:
        raise FusionError(f"nvFuser has no DataType for torch.{name}")
    return dtypes.BY_TORCH[name].name


def make_inputs(program: Program, device: str | None = None) -> list[Any]:
    """Return the recorded inputs, with the same values every time.

    With `device`, all are made there.
    """
    torch.manual_seed(0)
    storages: dict[int, Any] = {}
    inputs = []
    tensors = (each for each in program.inputs if isinstance(each, TensorInput))
    are_all_drawn = all(each.is_drawn for each in tensors)
    for position, recorded in enumerate(program.inputs):
        if isinstance(recorded, ScalarInput):
            inputs.append(recorded.value)
            continue
        owner = program.storage_owner(position)
        if owner not in storages:
            storages[owner] = _storage(
                recorded, program.storage_span(recorded), device or recorded.device, are_all_drawn
            )
        inputs.append(storages[owner].as_strided(recorded.shape, recorded.strides, recorded.offset))
    return inputs


def whole_storage(program: Program, recorded: TensorInput, tensor: Any) -> Any:
    """Return an input's memory as a vector, up to the last element that any input has in it."""
    return tensor.detach().as_strided((program.storage_span(recorded),), (1,), 0)


def _storage(like: TensorInput, length: int, device: str, are_all_drawn: bool) -> Any:
    dtype = torch_dtype(like.dtype)
    if like.values is not None:
        values = list(islice(cycle(like.values), length))
        return torch.tensor(values, dtype=dtype, device=device)
    if like.saved and (device == "cpu" or gpu.is_computing()):
        parts = [_load(Path(file), like, length, are_all_drawn) for file in like.saved_files]
        return (torch.cat(parts) if len(parts) > 1 else parts[0])[:length].to(device, dtype)
    if like.dtype == "bool" or like.dtype in dtypes.INTEGER:
        low, high = (0, 1) if like.dtype == "bool" else like.bounds or (0, 0)  # 0 is in any bounds
        return torch.randint(low, high + 1, (length,), dtype=dtype, device=device)
    if like.dtype in dtypes.SIGNED_FLOAT8:
        return torch.randn(length, device=device).to(dtype)
    if dtypes.bits(like.dtype) < 16:
        return torch.zeros(length, dtype=torch.uint8, device=device).view(dtype)
    return torch.randn(length, dtype=dtype, device=device)


def saved_dtype(like: TensorInput) -> Any:
    """Return the dtype in which an input's values were saved, which is the user's own."""
    file = Path(like.saved_files[0])
    is_draw = file.suffix == DRAW_SUFFIX
    return pickle.loads(file.read_bytes())[0].dtype if is_draw else getattr(torch, file.suffix[1:])


def _load(file: Path, like: TensorInput, length: int, are_all_drawn: bool) -> Any:
    """Return the first `length` saved values on the CPU, or a smaller input's corner of them.

    Any values of a draw are as good as its corner, unless another input was computed from it.
    """
    old_strides = like.saved_strides or like.strides
    if file.suffix == DRAW_SUFFIX:
        draw, saved_length = pickle.loads(file.read_bytes())
        if are_all_drawn or saved_length > budget.FOR_INPUTS:
            old_strides = like.strides
        needed = min(max(length, like.offset + span(like.shape, old_strides)), saved_length)
        saved = draw.fill(torch.empty(needed, dtype=draw.dtype, device="cpu"))
    elif size := file.stat().st_size:
        data = torch.from_file(str(file), size=size, dtype=torch.uint8, device="cpu")
        saved = data.view(getattr(torch, file.suffix[1:]))
    else:
        saved = torch.empty(0, dtype=getattr(torch, file.suffix[1:]), device="cpu")
    if old_strides == like.strides:
        return saved
    shape = [size if stride else 1 for size, stride in zip(like.shape, like.strides, strict=True)]
    smaller = saved[:length].clone()
    corner = saved.as_strided(shape, old_strides, like.offset)
    smaller.as_strided(shape, like.strides, like.offset).copy_(corner)
    return smaller


def copies(program: Program, inputs: Sequence[Any]) -> list[Any]:
    """Return copies of the inputs, each on its recorded device."""
    storages: dict[int, Any] = {}
    made = list(inputs)
    for position, recorded in enumerate(program.inputs):
        if isinstance(recorded, TensorInput):
            if (owner := program.storage_owner(position)) not in storages:
                storage = whole_storage(program, recorded, inputs[position])
                storages[owner] = storage.to(recorded.device, copy=True)
            place = recorded.shape, recorded.strides, recorded.offset
            made[position] = storages[owner].as_strided(*place)
    return made


def chunks(shape: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    """Yield indices of views that cover a tensor in row-major order, so that copies stay small."""
    if prod(shape) <= _CHUNK_ELEMENTS:
        yield (...,)
    elif (row := prod(shape[1:])) <= _CHUNK_ELEMENTS:
        rows = _CHUNK_ELEMENTS // row
        yield from ((slice(start, start + rows),) for start in range(0, shape[0], rows))
    else:
        yield from ((index, *rest) for index in range(shape[0]) for rest in chunks(shape[1:]))
