"""The matrix and the cliffs with which the report of a sweep opens."""

from collections.abc import Iterator, Sequence
from typing import Any

from fusionlab.analysis import sweeps
from fusionlab.analysis.sweeps import Sweep, place
from fusionlab.model.result import Result, variant_label
from fusionlab.model.words import count, figure, listed
from fusionlab.report import markup, phrases
from fusionlab.report.fitting import Shorten

_MOST_COLUMNS = 8
_MOST_CLIFFS = 8


def matrices(found: Sequence[Sweep], shorten: Shorten) -> Iterator[str]:
    """Cases that are swept over the same values share a table."""
    tables: dict[tuple[str, ...], list[list[str]]] = {}
    for sweep, name in _named(found):
        across = min(
            reversed(sweep.axes), key=lambda axis: len(_values(sweep, axis)) > _MOST_COLUMNS
        )
        columns = _values(sweep, across)
        if len(columns) > _MOST_COLUMNS:
            rows = [
                [_label(name, sweep, each, None), _cell(each)]
                for line in sweep.lines(across)
                for each in line
            ]
            tables.setdefault(("Result",), []).extend(rows)
            continue
        for line in sweep.lines(across):
            cells = {repr(place(result, across)): _cell(result) for result in line}
            row = [
                _label(name, sweep, line[0], across),
                *(cells.get(repr(value), "–") for value in columns),
            ]
            named = across in ("gpu", "toolchain", "dtype")
            headers = tuple(
                markup.text(f"{value}" if named else f"{across}={value}") for value in columns
            )
            tables.setdefault(headers, []).append(row)
    for headers, rows in tables.items():
        shown, more = shorten(rows, "rows")
        yield markup.table(["Case", *headers], shown, left=["Case", *headers])
        yield from more


def cliffs(found: Sequence[Sweep], shorten: Shorten) -> Iterator[str]:
    """The same change at the same step is told once, with all the places where it happens."""
    told: dict[tuple[str, str, str], list[str]] = {}
    for sweep, name in _named(found):
        for cliff in sweeps.cliffs(sweep):
            step = (
                f"{cliff.axis} {place(cliff.before, cliff.axis)} → {place(cliff.after, cliff.axis)}"
            )
            others = [f"{a}={place(cliff.before, a)}" for a in sweep.axes if a != cliff.axis]
            told.setdefault((name, step, "; ".join(cliff.changes)), []).append(", ".join(others))
    lines = [
        f"- {markup.code(case)}, {markup.text(step)}"
        + (f" (at {listed([markup.code(each) for each in places])})" if any(places) else "")
        + f": {markup.text(changes)}"
        for (case, step, changes), places in told.items()
    ]
    shown, more = shorten(lines, "cliffs")
    if found:
        yield (
            "**Cliffs**"
            if lines
            else "No cliff: neighbouring variants are cut alike and vectorize alike."
        )
    yield "\n".join(shown[:_MOST_CLIFFS])
    if shown[_MOST_CLIFFS:]:
        yield markup.folded(
            count(len(shown) - _MOST_CLIFFS, "more cliff"), "\n".join(shown[_MOST_CLIFFS:])
        )
    yield from more


def _named(found: Sequence[Sweep]) -> list[tuple[Sweep, str]]:
    names = phrases.case_names([sweep.results[0] for sweep in found])
    return [(sweep, names[sweep.results[0].file, sweep.results[0].case]) for sweep in found]


def _values(sweep: Sweep, axis: str) -> list[Any]:
    values = list({repr(place(each, axis)): place(each, axis) for each in sweep.results}.values())
    return sorted(values) if sweep.is_numeric(axis) else values


def _label(name: str, sweep: Sweep, result: Result, without: str | None) -> str:
    others = {axis: place(result, axis) for axis in sweep.axes if axis != without}
    call = {"call": call} if (call := sweeps.case_of(result)[2]) else {}
    return markup.code(variant_label(name, call | others))


def _cell(result: Result) -> str:
    if result.status != "ok":
        return f"**{result.status}**"
    cell = phrases.launched(result.launches)
    if result.time and result.time.us:
        cell += f", {'est. ' * (result.time.kind == 'estimated')}{figure(result.time.us)} µs"
        cell += " + unknown" * bool(result.time.unknown_calls)
    return cell + (", miss" if result.has_miss else "")
