"""Sweeps: the variants of one case, and the cliffs between neighbours among them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fusionlab.analysis import times
from fusionlab.model import dtypes
from fusionlab.model.result import Result
from fusionlab.model.words import count, tally

_SHARP_TIME = 1.5
_SHARP_WIDTH = 4  # in bytes: 8 halves are as wide as 4 floats, and half of that is no cliff
_MATTERS = 0.1  # of the bytes of the kernel that moves the most
_SHORTEST_US = 5.0  # at peak bandwidth; below this, launches set the time per byte


@dataclass(frozen=True)
class Sweep:
    results: tuple[Result, ...]
    axes: tuple[str, ...]  # the parameters that vary, then "gpu" and "toolchain" if they do

    def lines(self, axis: str) -> list[list[Result]]:
        """The results that differ in this axis alone, each such line in its order."""
        found = defaultdict(list)
        for result in self.results:
            found[repr([place(result, other) for other in self.axes if other != axis])].append(
                result
            )
        if not self.is_numeric(axis):
            return list(found.values())
        return [sorted(line, key=lambda result: place(result, axis)) for line in found.values()]

    def is_numeric(self, axis: str) -> bool:
        return all(type(place(result, axis)) in (int, float) for result in self.results)


@dataclass(frozen=True)
class Cliff:
    axis: str
    before: Result
    after: Result
    changes: tuple[str, ...]


def place(result: Result, axis: str) -> Any:
    machine = {"gpu": result.gpu.name, "toolchain": result.toolchain.name}
    return result.params[axis] if axis in result.params else machine.get(axis)


def case_of(result: Result) -> tuple[Any, ...]:
    """A script's calls are fusions of their own, not points of a sweep."""
    return result.file, result.case, result.calls and result.params.get("call")


def sweeps(results: Sequence[Result]) -> list[Sweep]:
    cases = defaultdict(list)
    for result in results:
        cases[case_of(result)].append(result)
    found = []
    for members in cases.values():
        names = dict.fromkeys(
            [*(name for each in members for name in each.params), "gpu", "toolchain"]
        )
        axes = tuple(
            name for name in names if len({repr(place(each, name)) for each in members}) > 1
        )
        if axes:
            found.append(Sweep(tuple(members), axes))
    return found


def cliffs(sweep: Sweep) -> Iterator[Cliff]:
    for axis in sweep.axes:
        for line in sweep.lines(axis):
            for before, after in pairwise(line):
                if changes := tuple(_changes(before, after)):
                    yield Cliff(axis, before, after, changes)


def segmentation(result: Result) -> tuple[Any, ...]:
    """Equal where the same ops went to the same schedulers, whatever the sizes."""
    return tuple((s.scheduler, s.ops, s.needs, len(s.launches)) for s in result.segments)


def _changes(before: Result, after: Result) -> Iterator[str]:
    if before.status != after.status:
        yield f"status {before.status} → {after.status}"
    if not (before.segments and after.segments):
        return
    old, new = (
        Counter(s.scheduler for s in each.segments if s.launches) for each in (before, after)
    )
    if before.kernels != after.kernels:
        yield f"{count(before.kernels, 'kernel')} → {after.kernels}"
    if old != new:
        yield " → ".join(", ".join(tally(each.elements())) or "no kernel" for each in (old, new))
    widths = _narrowest(before), _narrowest(after)
    if widths[0] and widths[1]:
        (size, width), (other_size, other_width) = widths[0], widths[1]
        is_sharp = max(size, other_size) >= _SHARP_WIDTH * min(size, other_size) or 1 in (
            width,
            other_width,
        )
        if is_sharp and width != other_width and size != other_size:
            yield f"vector width {width} → {other_width}"
    slow, slower = _slowness(before), _slowness(after)
    ratio = slower / slow if slow and slower and before.gpu.virtual == after.gpu.virtual else 1
    if not 1 / _SHARP_TIME < ratio < _SHARP_TIME:
        yield f"{ratio:.1f}× the {'estimated' if before.gpu.virtual else 'measured'} time per byte"


def _narrowest(result: Result) -> tuple[int, int] | None:
    """The narrowest vector among the kernels that matter: its bytes, and its elements."""
    generated = [segment for segment in result.segments if segment.is_generated]
    most = max((segment.bytes for segment in generated), default=0)
    vectors = []
    for segment in generated:
        width = max(launch.vector_width or 0 for launch in segment.launches)
        types = {t.dtype for t in (*segment.inputs, *segment.outputs)} & dtypes.BY_NAME.keys()
        bits = max((dtypes.BY_NAME[name or ""].bits for name in types), default=32)
        if width and segment.bytes >= _MATTERS * most:
            vectors.append((width * bits // 8, width))
    return min(vectors, key=lambda vector: vector[::-1], default=None)


def _slowness(result: Result) -> float | None:
    """Time per byte without the launches, as a multiple of the GPU's best."""
    at_peak = sum(segment.at_peak_us or 0 for segment in result.segments)
    if not result.time or not result.time.us or result.library_calls or at_peak < _SHORTEST_US:
        return None
    return max(result.time.us - result.kernels * times.LAUNCH_US, 0) / at_peak
