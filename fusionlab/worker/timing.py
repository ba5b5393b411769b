"""Time on a real GPU, after nvbench's method."""

import time
from collections.abc import Callable
from typing import Any

import torch

from fusionlab.model.messages import Samples
from fusionlab.model.program import Program
from fusionlab.worker import device
from fusionlab.worker.replay import Replay, set_options

_WARM_UPS = 3
_FEWEST_SAMPLES, _MOST_SAMPLES = 20, 200
_SECONDS = 0.5
_FIRST_HOLD, _LONGEST_HOLD = 1 << 20, 1 << 29  # in clock cycles: about 0.5 ms and 0.3 s


def measure(program: Program) -> Samples:
    """Runs in a fork of its own, where no dump, trace or profiler is on."""
    set_options(program)
    return sample(Replay(program).runner())


def l2_flusher() -> Callable[[], Any]:
    """A function that pushes all else out of the L2 cache."""
    return torch.empty(2 * device.l2_bytes(), dtype=torch.uint8, device="cuda").zero_  # type: ignore[no-any-return]


def sample(work: Callable[[], Any]) -> Samples:
    flush = l2_flusher()
    for _ in range(_WARM_UPS):
        work()
    torch.cuda.synchronize()
    hold = _FIRST_HOLD
    while hold and not _once(work, flush, hold)[2]:
        hold = hold * 2 if hold < _LONGEST_HOLD else 0
    device_us: list[float] = []
    host_us: list[float] = []
    deadline = time.monotonic() + _SECONDS
    while len(device_us) < (_MOST_SAMPLES if time.monotonic() < deadline else _FEWEST_SAMPLES):
        span, host, held = _once(work, flush, hold)
        if hold and not held:  # the host was slow this once, and its time is in the span
            hold = hold * 2 if hold < _LONGEST_HOLD else 0
            continue
        device_us.append(round(span, 3))
        host_us.append(round(host, 3))
    return Samples(tuple(device_us), tuple(host_us), held=bool(hold))


def _once(
    work: Callable[[], Any], flush: Callable[[], Any], hold: int
) -> tuple[float, float, bool]:
    """The span and the host's time in µs, and whether all was queued before the GPU started.

    The stream is held by a kernel that spins for a set time. One that waited for the host would
    never end if the fusion waited for the GPU.
    """
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    flush()
    if hold:
        torch.cuda._sleep(hold)
    start.record()
    began = time.perf_counter()
    work()
    host = time.perf_counter() - began
    end.record()
    held = not start.query()
    end.synchronize()
    return start.elapsed_time(end) * 1e3, host * 1e6, held
