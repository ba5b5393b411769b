"""Setting other schedules beside nvFuser's: those written by hand, and the rows of `--set`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fusionlab.analysis.compare import compare
from fusionlab.analysis.metrics import (
    BLOCK,
    GPU_TIME,
    GRID,
    INSTRUCTIONS,
    OCCUPANCY,
    REGISTERS,
    SPILLS,
)
from fusionlab.analysis.occupancy import MAX_REGISTERS
from fusionlab.analysis.times import known_us
from fusionlab.formatting import join_with_and
from fusionlab.report import markup
from fusionlab.report.overview import Cell, Table
from fusionlab.report.pages import Part, Rank
from fusionlab.results.result import Result

_METRICS = (GRID, BLOCK, REGISTERS, SPILLS, OCCUPANCY, INSTRUCTIONS, GPU_TIME)
_HEADERS = ("Schedule", *(each.title for each in _METRICS), "Values", "Against the first row")
_MAX_REASON_LENGTH = 400


@dataclass(frozen=True)
class Comparison:
    """The schedules of one definition. The others are compared with the first."""

    label: str
    rows: Sequence[Result]
    whole: Result | None  # the variant whose segment `--set` has taken

    @property
    def title(self) -> str:
        if self.rows[0].settings is None:
            return f"The schedules of `{self.label}`"
        return f"`{self.label}`, scheduled alone"


def comparisons(results: Sequence[Result], labels: Sequence[str]) -> list[Comparison]:
    def place(result: Result) -> tuple[object, ...]:
        return result.file, result.gpu, result.toolchain, result.toggle

    found = []
    manual = [each for each in results if each.beside]
    for first, label in zip(results, labels, strict=True) if manual else ():
        if others := [r for r in manual if (r.beside, place(r)) == (first.label, place(first))]:
            whole = first.key(without=["segment"]), place(first), None
            wholes = (r for r in results if (r.key(), place(r), r.settings) == whole)
            is_set = first.settings is not None
            found.append(
                Comparison(label, [first, *others], next(wholes, None) if is_set else None)
            )
    return found


def table(comparison: Comparison) -> Table:
    first = comparison.rows[0]
    rows = [
        [
            Cell(_name(each), "name"),
            *(Cell(metric.text(each) if each.segments else "–") for metric in _METRICS),
            _values(each),
            Cell("" if each is first else _against(first, each)),
        ]
        for each in comparison.rows
    ]
    return Table(_HEADERS, rows)


def sentences(comparison: Comparison) -> Iterator[str]:
    """Say which schedule is quickest, why a row of `--set` failed, and what else a reader needs."""
    yield _winner(comparison.rows)
    first = comparison.rows[0]
    if first.settings is None:
        return
    for error in dict.fromkeys(each.error for each in comparison.rows if each.error):
        names = join_with_and([f"`{_name(r)}`" for r in comparison.rows if r.error == error])
        yield f"{names}: {markup.plain(error)[:_MAX_REASON_LENGTH].rstrip('.')}."
    if differences := _differences_from_run(comparison):
        yield (
            f"Alone, the unchanged segment differs from the run's in its {differences}, so compare "
            "the rows only with each other."
        )
    spills = SPILLS.text(first)
    if any(
        SPILLS.text(each) not in (spills, "0", "–") and "maxrregcount" not in (each.settings or ())
        for each in comparison.rows
    ):
        yield (
            "The limit on registers does not follow other parameters. To see whether the spills "
            f"come from that limit, add `--set maxrregcount={MAX_REGISTERS}`."
        )


def scripts(comparison: Comparison) -> Iterator[Part]:
    """Yield the script of each row of `--set`. A hand schedule has a section of its own."""
    for each in comparison.rows:
        if each.script and each.settings is not None:
            title = f"Reproduce the row {_name(each)} with nvFuser alone"
            yield Part(Rank.SCRIPT, markup.folded(title, markup.fenced(each.script, "python")))


def _name(result: Result) -> str:
    if result.settings is not None:
        return ", ".join(f"{k}={v}" for k, v in result.settings.items()) or "unchanged"
    if not result.beside:
        return "automatic"
    return f"by hand, line {result.line}" + (
        f", call {n}" if (n := result.params.get("call")) else ""
    )


def _values(result: Result) -> Cell:
    check = result.check
    if check and check.outcome == "differs":
        return Cell("wrong", "failure")
    if result.status != "ok":
        return Cell("fault" if check else "does not run", "failure")
    if check and check.outcome == "equal":
        return Cell("right at smaller sizes" if check.shapes else "right")
    return Cell("not checked")


def _against(first: Result, other: Result) -> str:
    if first.status != "ok" or other.status != "ok":
        return "–"
    if _kernels(first) == _kernels(other):
        return "same kernel and launch"
    verdict = compare(first, other).verdict
    if verdict == "same" and first.gpu.time_kind == "measured":
        return "same time"
    return "ranges overlap" if verdict in ("same", "ambiguous") else verdict


def _kernels(result: Result) -> list[object]:
    launches = [replace(each, us=None) for each in result.launches]
    return [launches, *(each.cuda for each in result.segments)]


def _winner(rows: Sequence[Result]) -> str:
    """Name the quickest schedule, but only if its range is apart from every other's."""
    ran = [each for each in rows if each.status == "ok" and each.time and each.time.us is not None]
    if len(ran) < 2:
        return ""
    is_estimate = rows[0].gpu.time_kind == "estimated"
    best = min(ran, key=known_us)
    alike = [each for each in ran if _kernels(each) == _kernels(best)]
    if len(alike) == len(ran):
        return "All that ran give the same kernel and launch."
    rivals = [r for r in ran if r not in alike and compare(r, best).verdict != "faster"]
    if not rivals:
        is_checked = best.check and best.check.outcome == "equal"
        unchecked = "" if is_checked else ", but its values were not checked"
        return f"`{_name(best)}` is the quickest{' by estimate' * is_estimate}{unchecked}."
    names = join_with_and([f"`{_name(each)}`" for each in ran if each is best or each in rivals])
    if is_estimate:
        return f"No winner: the estimates' ranges of {names} overlap. Only a real GPU can decide."
    return f"No winner: the times of {names} are too close to tell apart."


def _differences_from_run(comparison: Comparison) -> str:
    first, whole = comparison.rows[0], comparison.whole
    if whole is None or not first.segments:
        return ""
    within = replace(whole, segments=(whole.segments[first.params["segment"]],))
    delta = compare(within, first)
    return join_with_and(
        [
            f"{metric.name} ({delta.texts(metric)[0]} there)"
            for metric in (GRID, BLOCK, REGISTERS)
            if delta.trend(metric) != "same"
        ]
    )
