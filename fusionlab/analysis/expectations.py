"""Holding a result against what its case expects."""

from collections.abc import Iterator, Sequence
from typing import Any

from fusionlab.analysis.sweeps import place
from fusionlab.model.messages import Expectation
from fusionlab.model.result import Result


def missed(result: Result, expectations: Sequence[Expectation]) -> tuple[str, ...]:
    if result.status != "ok":
        return ()
    applying = [each for each in expectations if _applies(each, result)]
    return tuple(fault for each in applying for fault in _faults(each, result))


def _applies(expectation: Expectation, result: Result) -> bool:
    def holds(conditions: dict[str, tuple[Any, ...]]) -> bool:
        return all(place(result, name) in values for name, values in conditions.items())

    return holds(expectation.when) and not (expectation.unless and holds(expectation.unless))


def _faults(expected: Expectation, result: Result) -> Iterator[str]:
    schedulers = sorted(segment.scheduler for segment in result.segments)
    pairs = {
        "kernels": (expected.kernels, result.kernels),
        "segments": (expected.segments, len(result.segments)),
        "schedulers": (
            None if expected.schedulers is None else sorted(expected.schedulers),
            schedulers,
        ),
        "miss": (expected.miss, result.has_miss),
    }
    for name, (wanted, found) in pairs.items():
        if wanted is not None and wanted != found:
            by_aten = sum(launch.origin == "aten" for launch in result.launches)
            which = f", {by_aten} of them ATen's" if name == "kernels" and by_aten else ""
            yield f"expected {name}={wanted}, but got {found}{which}"
