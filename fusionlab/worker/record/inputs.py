"""Recording the tensors and numbers that a fusion is executed on, and keeping them on one GPU."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from fusionlab.analysis import budget
from fusionlab.errors import FusionError
from fusionlab.ir import dtypes
from fusionlab.ir.program import Program, ScalarInput, TensorInput
from fusionlab.worker.compat.proxies import Proxy
from fusionlab.worker.execution import lazy
from fusionlab.worker.gpu import device
from fusionlab.worker.gpu.tensors import dtype_name

_NAMES_A_GPU = re.compile(
    r"""cuda:[^0]|cuda["'], *[^0\s]|\.cuda\([^0)]|set_device|device=[1-9]|cuda\.device\("""
)


def is_cpu_scalar(tensor: Any) -> bool:
    if not tensor.is_cuda and (tensor.dim() or not tensor.is_cpu):
        raise FusionError(f"this tensor is on {tensor.device}: create it with device='cuda'")
    return bool(tensor.is_cpu)


def describe(given: Sequence[Any]) -> tuple[TensorInput | ScalarInput, ...]:
    """Return the shape, strides and dtype of each tensor, and the value of each number."""
    storages = Counter(_storage(each) for each in given if isinstance(each, torch.Tensor))
    shared = [storage for storage, users in storages.items() if users > 1]
    return tuple(_describe(each, position, shared) for position, each in enumerate(given))


def with_group_offsets(program: Program, given: Sequence[Any]) -> Program:
    """Record the exact values of the integer vectors that the program's grouped ops take."""
    operands = {value for op in program.ops if "grouped" in op.name for value in op.operands}
    inputs: list[TensorInput | ScalarInput] = []
    for value, each, tensor in zip(program.input_values, program.inputs, given, strict=True):
        if value in operands and isinstance(each, TensorInput) and _is_integer_vector(each):
            values = tuple(tensor.tolist())
            inputs.append(replace(each, values=values, strides=(1,), offset=0, storage=None))
        else:
            inputs.append(each)
    return replace(program, inputs=tuple(inputs))


def _is_integer_vector(tensor: TensorInput) -> bool:
    return tensor.dtype in dtypes.INTEGER and len(tensor.shape) == 1


def _storage(tensor: Any) -> tuple[int, Any]:
    return tensor.untyped_storage()._cdata, tensor.dtype


def _describe(given: Any, position: int, shared: list[Any]) -> TensorInput | ScalarInput:
    if isinstance(given, bool | int | float | complex):
        return ScalarInput(given)
    if isinstance(given, Proxy):
        raise FusionError(
            f"input {position} is a value of the fusion; give the torch tensor instead"
        )
    if not isinstance(given, torch.Tensor):
        raise FusionError(f"input {position} is a {type(given).__name__}, not a tensor or a number")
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
    """Return the range of an integer tensor, unless a virtual GPU would take long to compute it."""
    if (session := lazy.current) and tensor.is_cuda:
        if (draw := session.draw_of(tensor)) and draw.bounds:
            return draw.bounds
        buffers = session.buffers(tensor)
        limit = budget.FOR_BOUNDS if device.abilities.has_budget else math.inf
        if tensor.numel() + session.pending.work_for(buffers) > limit or session.compute(buffers):
            return None
    elif tensor.is_cuda and not device.is_computing():
        return None
    return int(tensor.min()), int(tensor.max())


def redirect_named_gpu(source: str) -> None:
    """Redirect a GPU that the source names, such as cuda:3, to the one GPU of the run.

    It is not always on, because a function mode changes which paths torch's own modules take.
    """
    if not _NAMES_A_GPU.search(source):
        return
    _Redirect().__enter__()
    index_of = torch.cuda._get_device_index
    torch.cuda._get_device_index = lambda *args, **kwargs: min(index_of(*args, **kwargs), 0)


def require_one_gpu(inputs: Sequence[Any]) -> None:
    """Refuse inputs that were meant for several GPUs."""
    tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
    if any(type(tensor).__name__ == "DTensor" for tensor in tensors):
        raise FusionError(
            "its inputs are DTensors: a multi-GPU fusion, and fusionlab runs on one GPU"
        )
    storages = [tensor.untyped_storage() for tensor in tensors if tensor.is_cuda]
    indices = {storage.fusionlab_gpu for storage in storages if hasattr(storage, "fusionlab_gpu")}
    if len(indices) > 1:
        gpus = " and ".join(sorted(f"cuda:{index}" for index in indices))
        raise FusionError(
            f"its inputs are on {gpus}: a multi-GPU fusion, and fusionlab runs on one GPU"
        )


class _Redirect(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, index = dict(kwargs or {}), None
        if function in (torch.Tensor.to, torch.Tensor.cuda) and len(args) > 1:
            if (index := _gpu_index(args[1])) is not None:
                args = (args[0], "cuda:0", *args[2:])
        elif (index := _gpu_index(kwargs.get("device"))) is not None:
            kwargs["device"] = torch.device("cuda:0")
        result = function(*args, **kwargs)
        if type(result) is torch.Tensor and index is not None:
            result.untyped_storage().fusionlab_gpu = index
        return result


def _gpu_index(device: Any) -> int | None:
    if isinstance(device, str) and device.startswith("cuda:"):
        return int(device.removeprefix("cuda:"))
    if isinstance(device, torch.device) and device.type == "cuda":
        # A tensor's own device is always cuda:0 here, wherever it was meant to be.
        return device.index or None
    return device if type(device) is int else None


def layouts(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Return what of a call's inputs a schedule may depend on."""
    return tuple((x.shape, x.stride()) if isinstance(x, torch.Tensor) else repr(x) for x in inputs)
