"""Checking a result against what its case expects."""

from collections.abc import Iterator, Sequence
from typing import Any

from fusionlab.analysis.sweeps import axis_value
from fusionlab.model.answers import Expectation
from fusionlab.model.result import Result


def missed(result: Result, expectations: Sequence[Expectation]) -> tuple[str, ...]:
    """Return a message for each expected value that the result does not have."""
    if result.status != "ok":
        return ()
    applying = [each for each in expectations if _applies(each, result)]
    return tuple(difference for each in applying for difference in _differences(each, result))


def _applies(expectation: Expectation, result: Result) -> bool:
    def matches(conditions: dict[str, tuple[Any, ...]]) -> bool:
        return all(axis_value(result, name) in values for name, values in conditions.items())

    return matches(expectation.when) and not (expectation.unless and matches(expectation.unless))


def _differences(expected: Expectation, result: Result) -> Iterator[str]:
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
    for name, (expected_value, actual) in pairs.items():
        if expected_value is not None and expected_value != actual:
            by_aten = sum(launch.origin == "aten" for launch in result.launches)
            which = f", {by_aten} of them ATen's" if name == "kernels" and by_aten else ""
            yield f"expected {name}={expected_value}, but got {actual}{which}"
