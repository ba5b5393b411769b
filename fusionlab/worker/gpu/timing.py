"""Measuring time on a GPU, by nvbench's method."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from fusionlab.results.answers import Samples
from fusionlab.worker.gpu import device

WATCHED_PASSES = 9  # under CUPTI, for each launch's own duration
_WARM_UPS = 3
_MIN_SAMPLES, _MAX_SAMPLES = 20, 200
_SAMPLING_SECONDS = 0.5
_FIRST_HOLD, _MAX_HOLD = 1 << 20, 1 << 29  # in clock cycles: about 0.5 ms and 0.3 s

Work = Callable[[], Any]


class _Span(NamedTuple):
    device_us: float
    host_us: float
    held: bool  # the stream, throughout


def l2_flusher() -> Callable[[], Any]:
    """Return a function that flushes the L2 cache."""
    return torch.empty(2 * device.l2_bytes(), dtype=torch.uint8, device="cuda").zero_  # type: ignore[no-any-return]


def median_us(durations: Iterable[float | None]) -> float | None:
    """Return the median of those that CUPTI could take."""
    known = [each for each in durations if each is not None]
    return statistics.median(known) if known else None


def sample(work: Work) -> Samples:
    """Time `work` repeatedly, on the GPU and on the host."""
    return sample_parts(lambda: [("all", work)])["all"]


def sample_parts(parts: Callable[[], Iterable[tuple[str, Work]]]) -> dict[str, Samples]:
    """Time each named part of a call, where a part needs those before it to have run."""
    flush = l2_flusher()
    for _ in range(_WARM_UPS):
        for _, work in parts():
            work()
    torch.cuda.synchronize()

    def time_call(hold: int) -> dict[str, _Span] | None:
        """Return None if the stream was to be held, but the host took too long."""
        spans = {name: _time_once(work, flush, hold) for name, work in parts()}
        return spans if not hold or all(each.held for each in spans.values()) else None

    hold = _FIRST_HOLD
    while hold and not time_call(hold):
        hold = _longer(hold)
    calls: list[dict[str, _Span]] = []
    deadline = time.monotonic() + _SAMPLING_SECONDS
    while len(calls) < (_MAX_SAMPLES if time.monotonic() < deadline else _MIN_SAMPLES):
        if spans := time_call(hold):
            calls.append(spans)
        else:
            hold = _longer(hold)
    return {
        name: Samples(
            tuple(round(each[name].device_us, 3) for each in calls),
            tuple(round(each[name].host_us, 3) for each in calls),
            held=bool(hold),
        )
        for name in calls[0]
    }


def _longer(hold: int) -> int:
    """Double the time for which the stream is held. Past the limit, give up holding it."""
    return hold * 2 if hold < _MAX_HOLD else 0


def _time_once(work: Work, flush: Work, hold: int) -> _Span:
    """Time `work` once, between two events.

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
    return _Span(start.elapsed_time(end) * 1e3, host * 1e6, held)
