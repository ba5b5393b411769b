"""The tables of the first screen, for the markdown and the terminal alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fusionlab.analysis import metrics, ranking, times
from fusionlab.analysis.ranking import Headline
from fusionlab.formatting import format_bytes, join_ranges, pluralize
from fusionlab.ir import dtypes
from fusionlab.report import baselines, phrases, values
from fusionlab.results.result import Direction, Result

_BY_DTYPE = "Values against float64"
_LEFT_ALIGNED = (
    "Model",
    "Variant",
    "First call",
    "Horizontal miss",
    "Finding",
    "Lines",
    "What to do",
    *("Toggle", "Without", "With", "Change"),
    _BY_DTYPE,
    *dtypes.BY_NAME,
)


@dataclass(frozen=True)
class Cell:
    text: str  # with code in backticks, unless all of it is a name
    style: Literal["plain", "name", "notable", "failure"] = "plain"
    suffix: str = ""


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    @property
    def left_aligned(self) -> list[str]:
        return [header for header in self.headers if header in _LEFT_ALIGNED]


def directions(results: Sequence[Result], labels: Sequence[str]) -> Table:
    """Return the table that has a row for each direction of each model."""
    models = zip(results, labels, strict=True)
    rows = [(label, direction) for result, label in models for direction in result.directions]
    columns = {"Model": [Cell(label, "name", f", {each.name}") for label, each in rows]}
    figures: dict[str, Callable[[Direction], object]] = {
        "Regions": lambda direction: len(direction.regions),
        "Kernels": lambda direction: direction.kernels,
        "Library calls": lambda direction: direction.library_calls,
        "GPU time": lambda direction: metrics.gpu_time(direction.time),
        "Of that outside nvFuser": _outside,
    }
    for header, figure in figures.items():
        columns[header] = [Cell(str(figure(each))) for _, each in rows]
    columns |= _against([each for _, each in rows])
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def variants(results: Sequence[Result], labels: Sequence[str]) -> Table:
    """Return the table that has a row for each variant, and for each region of a model."""
    labels = [label for label, each in zip(labels, results, strict=True) if not each.directions]
    results = [each for each in results if not each.directions]
    columns = {"Variant": [Cell(label, "name") for label in labels]}
    if any((result.calls or 0) > 1 for result in results):
        columns["Calls"] = [Cell(str(result.calls or "–")) for result in results]
    if phrases.compile_totals(results):
        columns["First call"] = [Cell(phrases.first_call(result)) for result in results]
    figures: dict[str, Callable[[Result], str]] = {
        "Kernels": metrics.kernel_count,
        "GPU time": lambda result: metrics.gpu_time(result.time),
        "Host time": lambda result: metrics.host_time(result.time),
        "Moved": lambda result: format_bytes(result.bytes),
    }
    for header, figure in figures.items():
        columns[header] = [Cell(figure(each) if each.segments else "–") for each in results]
    columns |= _against(results)
    columns["Horizontal miss"] = list(map(_miss, results))
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def findings(results: Sequence[Result], labels: Sequence[str]) -> Table:
    """Return the table of the findings that could save most, and of the horizontal misses."""
    rows = [
        _finding(each, results[each.variant], labels[each.variant])
        for each in ranking.headlines(results)
    ]
    return Table(["Variant", "Finding", "Lines", "Could save", "What to do"], rows)


def by_dtype(results: Sequence[Result], labels: Sequence[str]) -> Table:
    """Return the table that tells which dtypes are all right, of the variants that have several."""
    typed = [each for each in results if "dtype" in each.params and not each.directions]
    others = [{k: v for k, v in each.params.items() if k != "dtype"} for each in typed]
    names = phrases.labels([replace(r, params=p) for r, p in zip(typed, others, strict=True)])
    rows: dict[str, dict[str, Cell]] = {}
    for name, result in zip(names, typed, strict=True):
        text, is_right = values.verdict(result)
        cell = Cell(text, "plain" if is_right else "notable")
        rows.setdefault(name, {})[str(result.params["dtype"])] = cell
    is_checked = any(each.check and each.check.errors for each in typed)
    rows = {name: cells for name, cells in rows.items() if is_checked and len(cells) > 1}
    headers = list(dict.fromkeys(dtype for cells in rows.values() for dtype in cells))
    return Table(
        [_BY_DTYPE, *headers],
        [
            [Cell(name, "name"), *(cells.get(dtype, Cell("–")) for dtype in headers)]
            for name, cells in rows.items()
        ],
    )


def _outside(direction: Direction) -> str:
    parts = [each.time for each in direction.outside]
    return metrics.gpu_time(times.sum_of_times(parts, direction.time.kind))


def _against(rows: Sequence[Result | Direction]) -> dict[str, list[Cell]]:
    return {
        header: [Cell(baselines.cell(each.against, name, each.library_calls)) for each in rows]
        for name, header in baselines.HEADERS.items()
        if any(each.against for each in rows)
    }


def _miss(result: Result) -> Cell:
    if result.status != "ok":
        at_line = f" at line {result.error_line}" if result.error_line else ""
        return Cell(result.status + at_line, "failure")
    kernels = sum(len(miss.segments) for miss in result.horizontal_misses)
    text = f"{kernels} kernels could be {len(result.horizontal_misses)}" if kernels else "none"
    merging = [baselines.merged_by(miss, result) for miss in result.horizontal_misses]
    if any(merging):
        text += f"; {'merged' if all(merging) else 'partly merged'} by {max(merging, key=len)}"
    if result.missed:
        return Cell(f"{text}; expectation not met", "failure")
    return Cell(text, "notable" if kernels else "plain")


def _finding(headline: Headline, result: Result, label: str) -> list[Cell]:
    finding = headline.finding
    title = finding.title
    if finding.is_miss:
        title = f"horizontal miss: {title}"
    if headline.alike:
        title += f", and {headline.alike} more like it"
    lines = join_ranges(finding.lines)
    others = f" and {pluralize(headline.others, 'other')}" if headline.others else ""
    return [
        Cell(label, "name", others),
        Cell(title),
        Cell(lines or "–"),
        Cell(phrases.saving(finding, result)),
        Cell(phrases.what_to_do(finding)),
    ]
