"""Redirecting the GPU that a script names, such as cuda:3, to the one GPU of the run."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from fusionlab.errors import FusionError

_NAMES_A_GPU = re.compile(
    r"""cuda:[^0]|cuda["'], *[^0\s]|\.cuda\([^0)]|set_device|device=[1-9]|cuda\.device\("""
)


def redirect_if_named(source: str) -> None:
    """Redirect if the source names a GPU.

    It is not always on, because a function mode changes which paths torch's own modules take.
    """
    if not _NAMES_A_GPU.search(source):
        return
    _Redirect().__enter__()
    index_of = torch.cuda._get_device_index
    torch.cuda._get_device_index = lambda *args, **kwargs: min(index_of(*args, **kwargs), 0)


def require_one(inputs: Sequence[Any]) -> None:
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
            if (index := _index(args[1])) is not None:
                args = (args[0], "cuda:0", *args[2:])
        elif (index := _index(kwargs.get("device"))) is not None:
            kwargs["device"] = torch.device("cuda:0")
        result = function(*args, **kwargs)
        if type(result) is torch.Tensor and index is not None:
            result.untyped_storage().fusionlab_gpu = index
        return result


def _index(device: Any) -> int | None:
    if isinstance(device, str) and device.startswith("cuda:"):
        return int(device.removeprefix("cuda:"))
    if isinstance(device, torch.device) and device.type == "cuda":
        # A tensor's own device is always cuda:0 here, wherever it was meant to be.
        return device.index or None
    return device if type(device) is int else None
