"""Estimating a result's times from its bytes and launches, or summing up its measurements.

docs/timing.md says where the constants come from.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from fusionlab.model.answers import EagerOp, EagerRun, Samples
from fusionlab.model.ops import PRODUCTS, REDUCTIONS
from fusionlab.model.result import Eager, Gpu, Launch, Result, Segment, Time

LAUNCH_US = 2.3
_LOW, _HIGH = 0.65, 1.6  # the range, as multiples of the estimate
_SHARE_OF_PEAK = {
    "pointwise": 0.95,
    "transpose": 0.95,
    "resize": 0.95,
    "inner_persistent": 0.85,
    "reduction": 0.75,
    "outer_persistent": 0.65,
    "inner_outer_persistent": 0.65,
}
_OTHER_SHARE_OF_PEAK = 0.75
_ARITHMETIC_SCHEDULERS = {"matmul", "cutlass"}


def known_us(result: Result) -> float:
    """Return a result's time, or 0 if that is not known."""
    return (result.time.us or 0) if result.time else 0


def at_peak_us(size: int, peak_gb_s: float | None) -> float | None:
    return size / peak_gb_s / 1e3 if peak_gb_s else None


def transfer_us(size: int, scheduler: str, peak_gb_s: float | None) -> float:
    """Estimate the time that a kernel of this scheduler takes to move `size` bytes."""
    share = _SHARE_OF_PEAK.get(scheduler, _OTHER_SHARE_OF_PEAK)
    return (at_peak_us(size, peak_gb_s) or 0) / share


def estimate(size: int, scheduler: str, launches: int, peak_gb_s: float | None) -> Time:
    return _with_range(launches * LAUNCH_US + transfer_us(size, scheduler, peak_gb_s))


def is_library(segment: Segment) -> bool:
    """Whether its work is a matrix product or attention, whose time cannot be estimated."""
    if segment.scheduler in _ARITHMETIC_SCHEDULERS:
        return True
    by_aten = bool(segment.launches) and not segment.is_generated
    named = by_aten and any(op.op in PRODUCTS for op in segment.ops)
    return named or any(launch.origin == "library" for launch in segment.launches)


def with_estimates(result: Result) -> Result:
    """Add an estimated time to the result and to each of its segments."""
    peak = result.gpu.peak_gb_s
    times = [
        Time("estimated", None, unknown_calls=max(1, _library_calls(segment.launches)))
        if is_library(segment)
        else estimate(segment.bytes, segment.scheduler, len(segment.launches), peak)
        for segment in result.segments
    ]
    unattributed_calls = _library_calls(result.unattributed)
    unknown = unattributed_calls + sum(time.unknown_calls for time in times)
    known = sum(time.us or 0 for time in times)
    known += (len(result.unattributed) - unattributed_calls) * LAUNCH_US
    return _with_times(result, _total(known, unknown), times)


def with_measurements(result: Result, samples: Samples, saw_all_launches: bool) -> Result:
    """Add the measured time to the result, and the sum of its launches to each segment."""

    def total(launches: Sequence[Launch]) -> Time:
        known = [launch.us for launch in launches if launch.us is not None]
        is_complete = saw_all_launches and len(known) == len(launches)
        return Time("measured", round(sum(known), 3) if is_complete else None)

    return _with_times(
        result, _from_samples(samples), [total(each.launches) for each in result.segments]
    )


def eager(run: EagerRun, gpu: Gpu) -> Eager:
    """Sum up the eager baseline: measured if it has samples, and else estimated op by op."""
    measured = _from_samples(run.samples) if run.samples else None
    if run.ops is None:
        return Eager(time=measured)
    kernels, calls = sum(op.kernels for op in run.ops), sum(op.library_calls for op in run.ops)
    known = sum(_eager_op_us(op, gpu) for op in run.ops if not op.library_calls)
    return Eager(kernels, calls, measured or _total(known, calls))


def _eager_op_us(op: EagerOp, gpu: Gpu) -> float:
    scheduler = "reduction" if op.name in REDUCTIONS else "pointwise"
    return estimate(op.bytes, scheduler, op.kernels, gpu.peak_gb_s).us or 0


def _from_samples(samples: Samples) -> Time:
    low, *_, high = statistics.quantiles(samples.device_us, n=10, method="inclusive")
    return Time(
        "measured",
        us=round(statistics.median(samples.device_us), 3),
        low_us=round(low, 3),
        high_us=round(high, 3),
        samples_us=samples.device_us,
        host_us=round(statistics.median(samples.host_us), 3),
        host_samples_us=samples.host_us,
        includes_host=not samples.held,
        shared_gpu=samples.shared_gpu,
    )


def _total(us: float, unknown_calls: int) -> Time:
    total = _with_range(us) if us or not unknown_calls else Time("estimated", None)
    return replace(total, unknown_calls=unknown_calls)


def _with_times(result: Result, total: Time, times: Sequence[Time]) -> Result:
    segments = []
    for segment, time in zip(result.segments, times, strict=True):
        at_peak = at_peak_us(segment.bytes, result.gpu.peak_gb_s)
        segments.append(replace(segment, time=time, at_peak_us=at_peak and round(at_peak, 3)))
    return replace(result, time=total, segments=tuple(segments))


def _with_range(us: float) -> Time:
    return Time("estimated", round(us, 2), round(us * _LOW, 2), round(us * _HIGH, 2))


def _library_calls(launches: Sequence[Launch]) -> int:
    return sum(launch.origin == "library" for launch in launches)
