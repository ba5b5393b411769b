"""Building findings with the estimated time that they put at stake."""

from collections.abc import Iterable, Mapping

from fusionlab.analysis import times
from fusionlab.model.result import Finding, Result, Segment

LARGE_BYTES = 1_000_000  # below this, a launch costs more than its data


def fusible_segments(result: Result) -> dict[int, Segment]:
    """Return the segments that launch something, by index, but not products and attention."""
    return {
        index: segment
        for index, segment in enumerate(result.segments)
        if segment.launches and not times.is_library(segment)
    }


def for_bytes(
    kind: str, segments: Iterable[int], summary: str, moved: int, result: Result
) -> Finding:
    """Return a finding whose stake is the time that moving these bytes takes."""
    indices = tuple(segments)
    us = times.transfer_us(moved, result.segments[indices[0]].scheduler, result.gpu.peak_gb_s)
    return Finding(kind, indices, summary, result.lines(indices), bytes_saved=moved, stake_us=us)


def for_kernels(
    kind: str, segments: Mapping[int, Segment], summary: str, result: Result
) -> Finding:
    """Return a finding whose stake is the whole time of these segments."""
    us = sum(
        times.estimate(each.bytes, each.scheduler, len(each.launches), result.gpu.peak_gb_s).us or 0
        for each in segments.values()
    )
    return Finding(kind, tuple(segments), summary, result.lines(segments), stake_us=us)


def kernels_that(count: int, singular: str, plural: str) -> str:
    """Start a summary, such as "1 kernel spills" or "2 kernels spill"."""
    return f"1 kernel {singular}" if count == 1 else f"{count} kernels {plural}"
