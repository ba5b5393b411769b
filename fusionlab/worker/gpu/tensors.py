"""Making torch tensors like a program's recorded inputs."""

from typing import Any

import torch

from fusionlab.model import dtypes
from fusionlab.model.program import Program, ScalarInput, TensorInput


def torch_dtype(name: str) -> Any:
    return getattr(torch, dtypes.BY_NAME[name].torch or "int64")


def make_inputs(program: Program, device: str | None = None, then_move: bool = False) -> list[Any]:
    """Return inputs like the recorded ones, with the same random values every time.

    With `device`, all are made there, and stay there unless `then_move` is set.
    """
    torch.manual_seed(0)
    storages: dict[tuple[str, int], Any] = {}
    inputs = []
    for position, recorded in enumerate(program.inputs):
        if isinstance(recorded, ScalarInput):
            inputs.append(recorded.value)
            continue
        key = ("own", position) if recorded.storage is None else ("shared", recorded.storage)
        if key not in storages:
            storages[key] = _random(
                recorded, program.storage_span(recorded), device or recorded.device
            )
            if then_move:
                storages[key] = storages[key].to(recorded.device)
        inputs.append(storages[key].as_strided(recorded.shape, recorded.strides, recorded.offset))
    return inputs


def _random(like: TensorInput, length: int, device: str) -> Any:
    dtype = torch_dtype(like.dtype)
    if like.values is not None:
        return torch.tensor(like.values, dtype=dtype, device=device)
    if like.dtype == "bool" or like.dtype in dtypes.INTEGER:
        low, high = (0, 1) if like.dtype == "bool" else like.bounds or (0, 0)  # 0 is in any bounds
        return torch.randint(low, high + 1, (length,), dtype=dtype, device=device)
    if dtypes.bits(like.dtype) < 16:
        return torch.zeros(length, dtype=torch.uint8, device=device).view(dtype)
    return torch.randn(length, dtype=dtype, device=device)
