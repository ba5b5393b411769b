"""Grouping the variants of a case into a sweep, and finding the cliffs between neighbours."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from fusionlab.analysis.compare import compare
from fusionlab.analysis.findings.vectors import scalar_tensors, widest_vector
from fusionlab.analysis.metrics import KERNEL_SCHEDULERS, KERNELS, TIME_PER_BYTE
from fusionlab.formatting import pluralize
from fusionlab.ir import dtypes
from fusionlab.results.result import Result

_CLIFF_WIDTH_RATIO = 4  # in bytes: 8 halves are as wide as 4 floats, and half of that is no cliff
_MIN_SHARE_OF_BYTES = 0.1  # of the bytes of the kernel that moves the most


@dataclass(frozen=True)
class Sweep:
    results: tuple[Result, ...]
    axes: tuple[str, ...]  # the parameters that vary, then "gpu" and "toolchain" if they do

    def series(self, axis: str) -> list[list[Result]]:
        """Group the results that differ only in this axis. A numeric axis sorts each group."""
        others = [other for other in self.axes if other != axis]
        groups = defaultdict(list)
        for result in self.results:
            groups[repr([axis_value(result, other) for other in others])].append(result)
        if self.is_numeric(axis):
            for group in groups.values():
                group.sort(key=lambda result: axis_value(result, axis))
        return list(groups.values())

    def is_numeric(self, axis: str) -> bool:
        return all(type(axis_value(result, axis)) in (int, float) for result in self.results)


@dataclass(frozen=True)
class Cliff:
    """Two neighbours in a sweep that differ sharply."""

    axis: str
    before: Result
    after: Result
    changes: tuple[str, ...]


@dataclass(frozen=True, order=True)
class _Vector:
    elements: int
    bytes: int


def axis_value(result: Result, axis: str) -> Any:
    """Return the value of a parameter, or the name of the "gpu" or the "toolchain"."""
    machine = {"gpu": result.gpu.name, "toolchain": result.toolchain.name}
    return result.params[axis] if axis in result.params else machine.get(axis)


def case_key(result: Result) -> tuple[str, str, int | None]:
    """Return a key that is equal for the variants of one case."""
    return result.file, result.case, call_number(result)


def call_number(result: Result) -> int | None:
    """Return which of a script's equally named fusions this is. Each is a case of its own."""
    call = result.params.get("call")
    return call if result.calls is not None and isinstance(call, int) else None


def sweeps(results: Sequence[Result]) -> list[Sweep]:
    """Return a sweep for each case whose variants differ in some axis.

    Models have none: with other parameters, a region's name may be that of other ops.
    Toggles and schedules have tables of their own.
    """
    cases = defaultdict(list)
    for result in results:
        if not (result.region or result.directions or result.toggle or result.is_manual):
            cases[case_key(result)].append(result)
    found = []
    for members in cases.values():
        names = dict.fromkeys(
            [*(name for each in members for name in each.params), "gpu", "toolchain"]
        )
        axes = tuple(
            name for name in names if len({repr(axis_value(each, name)) for each in members}) > 1
        )
        if axes:
            found.append(Sweep(tuple(members), axes))
    return found


def cliffs(sweep: Sweep) -> Iterator[Cliff]:
    for axis in sweep.axes:
        for series in sweep.series(axis):
            for before, after in pairwise(series):
                if changes := tuple(_changes(before, after)):
                    yield Cliff(axis, before, after, changes)


def segmentation_key(result: Result) -> tuple[Any, ...]:
    """Return a key that is equal where the same ops went to the same schedulers."""
    return tuple((s.scheduler, s.ops, s.needs, len(s.launches)) for s in result.segments)


def _changes(before: Result, after: Result) -> Iterator[str]:
    if before.status != after.status:
        yield f"status {before.status} → {after.status}"
    if not (before.segments and after.segments):
        return
    delta = compare(before, after)
    if delta.trend(KERNELS) != "same":
        yield f"{pluralize(before.kernels, 'kernel')} → {after.kernels}"
    if delta.trend(KERNEL_SCHEDULERS) != "same":
        yield " → ".join(delta.texts(KERNEL_SCHEDULERS))
    old_vector, new_vector = _narrowest_vector(before), _narrowest_vector(after)
    if old_vector and new_vector and _is_width_cliff(old_vector, new_vector):
        yield f"vector width {old_vector.elements} → {new_vector.elements}"
    if delta.trend(TIME_PER_BYTE) in ("more", "less") and delta.verdict != "not compared":
        tilde = "~" if before.gpu.time_kind == "estimated" else ""
        yield f"{tilde}{delta.ratio(TIME_PER_BYTE):.1f}× the time per byte"


def _is_width_cliff(old: _Vector, new: _Vector) -> bool:
    if old.elements == new.elements or old.bytes == new.bytes:
        return False
    narrow, wide = sorted([old.bytes, new.bytes])
    return wide >= _CLIFF_WIDTH_RATIO * narrow or 1 in (old.elements, new.elements)


def _narrowest_vector(result: Result) -> _Vector | None:
    """Return the narrowest vector among the kernels that move a notable share of the bytes."""
    generated = [segment for segment in result.segments if segment.is_generated]
    most = max((segment.bytes for segment in generated), default=0)
    vectors = []
    for segment in generated:
        width = 1 if scalar_tensors(segment) else widest_vector(segment)
        types = {t.dtype for t in (*segment.inputs, *segment.outputs)} & dtypes.BY_NAME.keys()
        bits = max((dtypes.bits(name) for name in types), default=32)
        if width and segment.bytes >= _MIN_SHARE_OF_BYTES * most:
            vectors.append(_Vector(width, width * bits // 8))
    return min(vectors, default=None)
