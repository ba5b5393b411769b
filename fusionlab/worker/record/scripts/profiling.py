"""Keeping profilers from giving a script a time of 0, where the GPU measures none."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import profiler_util

from fusionlab.worker.nvfuser.loading import load_frontend

_RATES = ("effective_bandwidth_gbs", "percentage_peak_bandwidth", "percentage_peak_bandwith")
_NVFUSERS = {
    "KernelProfile": ("time_ms", *_RATES),
    "FusionProfile": ("kernel_time_ms", "cuda_evt_time_ms", "host_time_ms", *_RATES),
}
_TORCHS = ("device_time_total", "self_device_time_total", "cuda_time_total", "self_cuda_time_total")


def hide_times(on_read: Callable[[], None]) -> None:
    """Make the GPU's times in nvFuser's and torch's profiles NaN, and tell when any is read."""

    def not_a_number(profile: Any) -> float:
        on_read()
        return math.nan

    def after_telling(method: Callable[..., Any]) -> Callable[..., Any]:
        def tell_and_call(*args: Any, **kwargs: Any) -> Any:
            on_read()
            return method(*args, **kwargs)

        return tell_and_call

    torch.cuda.Event.elapsed_time = after_telling(torch.cuda.Event.elapsed_time)
    fields: dict[Any, tuple[str, ...]] = {profiler_util.FunctionEvent: _TORCHS}
    for name, times in _NVFUSERS.items():
        with contextlib.suppress(AttributeError):  # the oldest nvFuser has no profiler
            kind = getattr(load_frontend().module, name)
            fields[kind], kind.__repr__ = times, after_telling(kind.__repr__)
    for kind, names in fields.items():
        for name in (each for each in names if hasattr(kind, each)):
            setattr(kind, name, property(not_a_number))
