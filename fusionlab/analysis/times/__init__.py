"""A profile's times: estimated on a virtual GPU, and summed up from samples on a real one.

docs/timing.md gives the model, where its constants come from, and its error.
"""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from fusionlab.analysis.times import kernels, segments
from fusionlab.analysis.times.architectures import Estimate, speeds_of, total
from fusionlab.formatting import format_ranges, join_with_and
from fusionlab.ir.program import Program
from fusionlab.results.answers import BaselineOp, BaselineRun, Samples
from fusionlab.results.result import (
    Baseline,
    Gpu,
    Launch,
    Profile,
    Segment,
    Time,
    TimeKind,
    count_library_calls,
)

DRIVER_LAUNCH_US = 4  # the host's time in cuLaunchKernel, as traced in NVIDIA/Fuser issue 4927


def known_us(profile: Profile) -> float:
    """Return a result's time, or 0 if that is not known."""
    return (profile.time.us or 0) if profile.time else 0


def call_us(profile: Profile) -> float:
    """Return the time of a whole call, which is the GPU's or the host's, whichever is longer."""
    host_us = (profile.time.host_us or 0) if profile.time else 0
    if profile.gpu.time_kind == "estimated":  # no driver took its share
        host_us += DRIVER_LAUNCH_US * len(profile.launches)
    return max(known_us(profile), host_us)


def is_bound_by_host(time: Time | None) -> bool:
    """Whether the host takes longer to issue a fusion than the GPU takes to run all of it."""
    if time is None or time.unknown_calls or time.includes_host:
        return False
    return bool(time.us and time.host_us and time.host_us > time.us)


def with_estimates(profile: Profile, host_us: tuple[float, ...] = ()) -> Profile:
    """Add an estimated time to the result and to each of its segments, and the host's samples."""
    gpu = speeds_of(profile.gpu)
    estimates = [segments.of_segment(each, profile.program, gpu) for each in profile.segments]
    timed = [
        replace(
            _with_time_at_peak(segment, profile.gpu),
            time=_time(
                [estimate], 0 if estimate else max(1, count_library_calls(segment.launches))
            ),
            bound=estimate.bound if estimate else None,
        )
        for segment, estimate in zip(profile.segments, estimates, strict=True)
    ]
    unknown = count_library_calls(profile.unattributed)
    estimates += [kernels.from_bytes(0, "pointwise", gpu)] * (len(profile.unattributed) - unknown)
    unknown += sum(segment.time.unknown_calls for segment in timed if segment.time)
    time = _time(estimates, unknown)
    if host_us:
        time = replace(time, host_us=statistics.median(host_us), host_samples_us=host_us)
    return replace(profile, time=time, segments=tuple(timed))


def uncounted(profile: Profile) -> list[int]:
    """Return the segments whose generated kernel has no counts, where it is no product."""
    return [
        index
        for index, segment in enumerate(profile.segments)
        if not segments.is_library(segment)
        and any(each.origin == "generated" and each.work is None for each in segment.launches)
    ]


def with_note_on_uncounted(profile: Profile, reasons: Sequence[str]) -> Profile:
    """Add a note that names the segments whose estimates rest on bytes alone, if there are any."""
    if not (indices := uncounted(profile)):
        return profile
    why = f", as {join_with_and(reasons)}" if reasons else ""
    note = (
        f"The instructions of {format_ranges('segment', indices)} were not counted{why}. "
        "The estimate there rests on bytes alone, and its range is wider."
    )
    return replace(profile, notes=(*profile.notes, note))


def with_durations(profile: Profile) -> Profile:
    """Add the sum of its measured launches to each segment."""
    timed = [
        replace(
            _with_time_at_peak(segment, profile.gpu),
            time=_of_launches(segment.launches, profile.saw_all_launches),
        )
        for segment in profile.segments
    ]
    return replace(profile, segments=tuple(timed))


def with_host_us(profile: Profile, us: float) -> Profile:
    time = profile.time or Time(profile.gpu.time_kind, None)
    return replace(profile, time=replace(time, host_us=us))


def baseline(run: BaselineRun, program: Program | None, gpu: Gpu) -> Baseline:
    """Sum up a baseline: measured on a real GPU, and else estimated op by op."""
    time = of_samples(run.samples) if run.samples else None
    if run.ops is None:
        return Baseline(time=time, not_run=run.not_run)
    if time is None and not run.not_timed:
        is_measured = gpu.time_kind == "measured"
        time = _of_launches(run.ops) if is_measured else _estimated(run.ops, program, gpu)
    kernels, calls = sum(op.kernels for op in run.ops), sum(op.library_calls for op in run.ops)
    return Baseline(kernels, calls, time, not_timed=run.not_timed)


def sum_of_times(times: Sequence[Time | None], kind: TimeKind) -> Time:
    """Add times that follow one another. Only the ranges of estimates add up."""
    parts = [each or Time(kind, None, unknown_calls=1) for each in times]
    if kind == "measured":
        return _of_launches(parts)
    known = [Estimate(each.us or 0, each.low_us or 0, each.high_us or 0) for each in parts]
    return _time(known, sum(each.unknown_calls for each in parts))


def sum_of_baselines(parts: Sequence[Baseline], gpu: Gpu) -> Baseline:
    """Add a baseline's directions. If one was not run, that stands for all."""
    if failed := [each for each in parts if each.not_run]:
        return failed[0]
    not_timed = next((each.not_timed for each in parts if each.not_timed), None)
    is_counted = all(each.kernels is not None for each in parts)
    return replace(
        parts[0],
        kernels=sum(each.kernels or 0 for each in parts) if is_counted else None,
        library_calls=sum(each.library_calls or 0 for each in parts) if is_counted else None,
        time=None if not_timed else sum_of_times([each.time for each in parts], gpu.time_kind),
        not_timed=not_timed,
    )


def _estimated(ops: Sequence[BaselineOp], program: Program | None, gpu: Gpu) -> Time:
    estimates = segments.of_baseline(ops, program, speeds_of(gpu))
    unknown = (op for op, each in zip(ops, estimates, strict=True) if each is None)
    return _time(estimates, sum(max(1, op.library_calls) for op in unknown))


def _time(estimates: Sequence[Estimate | None], unknown_calls: int) -> Time:
    known = total(filter(None, estimates))
    if unknown_calls and not known.us:
        return Time("estimated", None, unknown_calls=unknown_calls)
    us, low, high = (round(each, 2) for each in (known.us, known.low_us, known.high_us))
    return Time("estimated", us, low, high, unknown_calls)


def _with_time_at_peak(segment: Segment, gpu: Gpu) -> Segment:
    at_peak = round(speeds_of(gpu).at_peak_us(segment.bytes), 3) if gpu.peak_gb_s else None
    return replace(segment, at_peak_us=at_peak)


def of_samples(samples: Samples) -> Time:
    low, *_, high = statistics.quantiles(samples.device_us, n=10, method="inclusive")
    return Time(
        "measured",
        us=round(statistics.median(samples.device_us), 3),
        low_us=round(low, 3),
        high_us=round(high, 3),
        samples_us=samples.device_us,
        host_us=round(statistics.median(samples.host_us), 3) if samples.host_us else None,
        host_samples_us=samples.host_us,
        includes_host=not samples.held,
        shared_gpu=samples.shared_gpu,
    )


def _of_launches(
    launches: Sequence[Launch | BaselineOp | Time], saw_all_launches: bool = True
) -> Time:
    known = [launch.us for launch in launches if launch.us is not None]
    is_complete = saw_all_launches and len(known) == len(launches)
    return Time("measured", round(sum(known), 3) if is_complete else None)
