"""The metrics by which two profiles are compared, and how each is written."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

from fusionlab.analysis import occupancy, times
from fusionlab.analysis.findings.vectors import scalar_tensors, widest_vector
from fusionlab.analysis.times.architectures import speeds_of
from fusionlab.analysis.times.segments import is_library
from fusionlab.formatting import (
    format_bytes,
    format_count,
    format_number,
    format_percent,
    format_time,
    join_with_and,
    pluralize,
    tally,
)
from fusionlab.results.result import Profile, Time

_MIN_US = 5.0  # at peak bandwidth; below this, launches set the time per byte


@dataclass(frozen=True)
class Metric:
    name: str
    text: Callable[[Profile], str]
    amount: Callable[[Profile], float | None] | None = None  # if there can be more or less of it
    tolerance: float = 0.0  # amounts are the same unless the larger exceeds the other by this share

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]


def launch_count(kernels: int, library_calls: int) -> str:
    """Count launches, such as "2 kernels + 1 library call"."""
    if library_calls and not kernels:
        return pluralize(library_calls, "library call")
    return pluralize(kernels, "kernel") + _plus_library_calls(library_calls)


def launches_of(profile: Profile) -> str:
    return launch_count(profile.kernels, profile.library_calls)


def brief(profile: Profile) -> str:
    return f"{launches_of(profile)} in {gpu_time(profile.time)}"


def kernel_count(profile: Profile) -> str:
    """Count launches for a column of kernels, such as "2 + 1 library call"."""
    return str(profile.kernels) + _plus_library_calls(profile.library_calls)


def schedulers(profile: Profile) -> str:
    return ", ".join(tally(segment.scheduler for segment in profile.segments))


def gpu_time(value: Time | None, with_range: bool = False) -> str:
    """Format a time, such as "~26 µs" for an estimate, or "~26 µs (17–41)" with its range."""
    if value is None or value.us is None:
        return "unknown"
    text = format_time(value.us, value.kind == "estimated")
    if with_range and value.us and value.low_us is not None and value.high_us is not None:
        text += f" ({format_number(value.low_us)}–{format_number(value.high_us)})"
    return f"{text} + unknown" if value.unknown_calls else text


def host_time(value: Time | None) -> str:
    return "–" if value is None or value.host_us is None else format_time(value.host_us, False)


def _plus_library_calls(calls: int) -> str:
    return f" + {pluralize(calls, 'library call')}" if calls else ""


def _kernel_schedulers(profile: Profile) -> str:
    names = sorted(segment.scheduler for segment in profile.segments if segment.launches)
    return ", ".join(tally(names)) or "no kernel"


def _findings(profile: Profile) -> str:
    return ", ".join(tally(sorted(each.kind for each in profile.findings))) or "none"


def _of_each_kernel(field: str, profile: Profile) -> str:
    def text(figure: int | tuple[int, ...] | None) -> str:
        if isinstance(figure, tuple):
            return "×".join(map(str, figure))
        return "missing" if figure is None else str(figure)

    generated = (each for each in profile.launches if each.origin == "generated")
    return ", ".join(tally(text(getattr(each, field)) for each in generated)) or "–"


def _occupancy(profile: Profile) -> str:
    """List the share of an SM's warps that each generated kernel can fill."""
    gpu = profile.gpu.hardware
    if not (gpu and gpu.limits):
        return "–"
    shares = (
        occupancy.share(occupancy.blocks_of(each, gpu), prod(each.block), gpu)
        for each in profile.launches
        if each.origin == "generated" and each.block
    )
    return ", ".join(tally(map(format_percent, shares))) or "–"


def _instructions(profile: Profile) -> str:
    counts = [each.instructions for each in profile.launches if each.origin == "generated"]
    return f"~{format_count(sum(filter(None, counts)))}" if counts and all(counts) else "–"


def _vector_widths(profile: Profile) -> str:
    """List each kernel's widest vector, and the large tensors that it does not vectorize."""
    vectorized = [segment for segment in profile.segments if widest_vector(segment) > 1]
    scalar = dict.fromkeys(tensor.label for each in vectorized for tensor in scalar_tensors(each))
    widths = _of_each_kernel("vector_width", profile)
    return f"{widths} (1 for {join_with_and(list(scalar))})" if scalar else widths


def _whole_call(profile: Profile) -> str:
    unknown = " + unknown" if profile.time and profile.time.unknown_calls else ""
    return format_time(times.call_us(profile), profile.gpu.time_kind == "estimated") + unknown


def _time_over_peak(profile: Profile) -> float | None:
    """Return the time without launches, as a multiple of the time at peak bandwidth."""
    at_peak = sum(segment.at_peak_us or 0 for segment in profile.segments)
    has_products = profile.library_calls or any(map(is_library, profile.segments))
    hardware = profile.gpu.hardware
    if not (hardware and profile.time) or not profile.time.us or has_products or at_peak < _MIN_US:
        return None
    launches_us = profile.kernels * speeds_of(profile.gpu).launch_us
    return (profile.time.us - launches_us) / at_peak if profile.time.us > launches_us else None


KERNELS = Metric("kernels", kernel_count, lambda each: each.kernels)
LAUNCHES = Metric("launches", lambda each: str(len(each.launches)), lambda each: len(each.launches))
SCHEDULERS = Metric("schedulers", schedulers)
KERNEL_SCHEDULERS = Metric("schedulers", _kernel_schedulers)
FINDINGS = Metric("findings", _findings)
VALUES = Metric("values", lambda each: each.check.outcome if each.check else "")
GRID = Metric("grid", partial(_of_each_kernel, "grid"))
BLOCK = Metric("block", partial(_of_each_kernel, "block"))
REGISTERS = Metric("registers", partial(_of_each_kernel, "registers"))
SPILLS = Metric("spills (B)", partial(_of_each_kernel, "spill_bytes"))
OCCUPANCY = Metric("occupancy", _occupancy)
INSTRUCTIONS = Metric("instructions", _instructions)
WIDEST_VECTOR = Metric("vector width", partial(_of_each_kernel, "vector_width"))
VECTOR_WIDTH = Metric("vector width", _vector_widths)
MOVED = Metric("moved", lambda each: format_bytes(each.bytes), lambda each: each.bytes, 0.01)
PEAK_MEMORY = Metric("peak memory", lambda each: format_bytes(each.peak_bytes or 0))
COMPILE_TIME = Metric("compile time", lambda each: f"{format_number(each.compile_s or 0)} s")
GPU_TIME = Metric("GPU time", lambda each: gpu_time(each.time, True), times.known_us, 0.02)
HOST = Metric("host time", lambda each: host_time(each.time))
# The host's times of two equal programs differ by less than this, if they are taken in turns.
WHOLE_CALL = Metric("whole call", _whole_call, times.call_us, 0.05)
TIME_PER_BYTE = Metric("time per byte", GPU_TIME.text, _time_over_peak, 0.5)
