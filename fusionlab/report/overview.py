"""The tables of the first screen, for the markdown and the terminal alike."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal

from fusionlab.analysis import metrics, ranking
from fusionlab.analysis.ranking import Headline
from fusionlab.formatting import format_bytes, join_ranges, pluralize
from fusionlab.ir import dtypes, places
from fusionlab.report import baselines, models, phrases, values
from fusionlab.results.result import Direction, Result

_BY_DTYPE = "Values against float64"
_OF_STEP, _OPTION = "Share of the step", "Option to give it to nvFuser"
_MAX_OUTSIDE, _MAX_REGIONS = 5, 8  # rows for each model
_LEFT_ALIGNED = (
    *("Outside nvFuser", "Executor", _OPTION, "Where"),
    "Model",
    "Variant",
    "First call",
    "Horizontal miss",
    "Finding",
    "Lines",
    "What to do",
    *("Toggle", "Without", "With", "Change"),
    *("Schedule", "Values", "Against the first row"),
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
    """Return the table that has a row for each direction of each model, and one for their sum."""
    rows = []
    for model, label in zip(results, labels, strict=True):
        whole = [_whole_step(model)] if model.directions[1:] else []
        rows += [(model, label, each) for each in (*model.directions, *whole)]
    columns = {"Model": [Cell(label, "name", f", {each.name}") for _, label, each in rows]}
    figures: dict[str, Callable[[Direction, Result], object]] = {
        "Regions": lambda direction, _: len(direction.regions),
        "Kernels": lambda direction, _: direction.kernels,
        "Library calls": lambda direction, _: direction.library_calls,
        "GPU time": lambda direction, _: metrics.gpu_time(direction.time),
        "Of that outside nvFuser": lambda d, m: metrics.gpu_time(models.time_of(d.outside, m)),
    }
    for header, figure in figures.items():
        columns[header] = [Cell(str(figure(each, model))) for model, _, each in rows]
    columns |= _against([each for _, _, each in rows])
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def outside(results: Sequence[Result], labels: Sequence[str]) -> Table:
    """Return the table of what takes longest outside nvFuser, and why it is there."""
    rows = [
        [
            *(Cell(label, "name"), Cell(each.op, "name"), Cell(each.executor or "–")),
            *(Cell(str(each.launches)), Cell(metrics.gpu_time(each.time))),
            Cell(models.share(each.time.us, model)),
            Cell(each.option, "name") if each.option else Cell("–"),
        ]
        for model, label in zip(results, labels, strict=True)
        for each in models.outside(model)[:_MAX_OUTSIDE]
    ]
    headers = ["Model", "Outside nvFuser", "Executor", "Launches", "GPU time", _OF_STEP, _OPTION]
    return Table(headers, rows)


def variants(results: Sequence[Result], labels: Sequence[str]) -> Table:
    """Return the table that has a row for each variant, and for the longest regions of a model."""
    ranks = Counter[int]()
    shown = []
    for result, label in zip(results, labels, strict=True):
        ranks[id(result.model)] += 1
        is_small = result.model and ranks[id(result.model)] > _MAX_REGIONS and result.passed
        if not (result.directions or is_small):
            shown.append((result, label))
    left_out = sum(not each.directions for each in results) - len(shown)
    results = [result for result, _ in shown]
    columns = {"Variant": [Cell(label, "name") for _, label in shown]}
    if any(each.program and any(op.module_type for op in each.program.ops) for each in results):
        columns["Where"] = [Cell(_where(each)) for each in results]
    if any((result.calls or 0) > 1 for result in results):
        columns["Calls"] = [Cell(str(result.calls or "–")) for result in results]
    if phrases.compile_totals(results):
        columns["First call"] = [Cell(phrases.first_call(result)) for result in results]
    figures: dict[str, Callable[[Result], str]] = {
        "Kernels": metrics.kernel_count,
        "GPU time": lambda result: metrics.gpu_time(result.time),
    }
    if any(each.model for each in results):
        figures[_OF_STEP] = lambda result: models.share(ranking.total_us(result), result.model)
    if not all(each.model for each in results):
        figures["Host time"] = lambda result: metrics.host_time(result.time)
        figures["Moved"] = lambda result: format_bytes(result.bytes)
    for header, figure in figures.items():
        columns[header] = [Cell(figure(each) if each.segments else "–") for each in results]
    columns |= _against(results)
    columns["Horizontal miss"] = list(map(_miss, results))
    rows: list[Sequence[Cell]] = list(zip(*columns.values(), strict=True))
    if left_out:
        rows.append([Cell(pluralize(left_out, "shorter region")), *[Cell("")] * (len(columns) - 1)])
    return Table(list(columns), rows)


def findings(results: Sequence[Result], labels: Sequence[str]) -> Table:
    """Return the table of the findings that could save most, and of the horizontal misses."""
    rows = [
        _finding(each, results[each.variant], labels[each.variant])
        for each in ranking.headlines(results)
    ]
    where = "Where" if any(each.region or each.directions for each in results) else "Lines"
    return Table(["Variant", "Finding", where, "Could save", "What to do"], rows)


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


def _whole_step(model: Result) -> Direction:
    assert model.time  # it has directions
    return Direction(
        "whole step",
        tuple(name for each in model.directions for name in each.regions),
        *(model.kernels, model.library_calls, model.time),
        outside=tuple(op for each in model.directions for op in each.outside),
        against=model.against,
    )


def _where(result: Result) -> str:
    return (result.program and places.describe(result.program.ops, result.file, most=1)) or "–"


def _against(rows: Sequence[Result | Direction]) -> dict[str, list[Cell]]:
    return {
        header: [Cell(baselines.cell(each.against, name, each.library_calls)) for each in rows]
        for name, header in baselines.HEADERS.items()
        if any(each.against for each in rows)
    }


def _miss(result: Result) -> Cell:
    if result.status != "ok":
        at_line = f" at line {result.error_line}" if result.error_line else ""
        at_line = f" at {PurePath(result.location).name}" if result.error_file else at_line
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
    lines = models.where(finding, result) if result.region else join_ranges(finding.lines)
    others = f" and {pluralize(headline.others, 'other')}" if headline.others else ""
    return [
        Cell(label, "name", others),
        Cell(title),
        Cell(lines or "–"),
        Cell(phrases.saving(finding, result)),
        Cell(phrases.what_to_do(finding)),
    ]
