"""Comparing two runs, variant by variant."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from fusionlab.analysis import ranking
from fusionlab.analysis.compare import Delta, compare
from fusionlab.analysis.metrics import GPU_TIME, KERNELS, MOVED
from fusionlab.results.result import Result
from fusionlab.results.saved import Run

_CLEARLY_FEWER_BYTES = 0.95
_KERNEL_NAME = re.compile(r"\b(nvfuser_\w+?_f\d+_c\d+_r\d+_g\d+|kernel\d+)\b")
_VARIABLE = re.compile(r"(?<![\w.])(T|[abcdfis]|ptr)\d+\b")


@dataclass(frozen=True)
class Pair:
    before: Result | None
    after: Result | None
    is_lost: bool = False  # the later run lacks it, and nothing there stands for it

    def regressions(self) -> list[str]:
        if self.is_lost:
            return ["missing"]
        if not (self.before and self.after):
            return []
        return list(_regressions(compare(self.before, self.after)))

    def is_improvement(self) -> bool:
        if not (self.before and self.after and self.before.segments and self.after.segments):
            return False
        delta = compare(self.before, self.after)
        return not self.regressions() and _moves_less_in_no_more_time(delta)

    def changed_options(self) -> list[tuple[str, str, str]]:
        """Return each NVFUSER_ variable that differs, with its value before and after."""
        if not (self.before and self.after and self.before.program and self.after.program):
            return []
        old, new = self.before.program.environment, self.after.program.environment
        values = [(name, old.get(name, ""), new.get(name, "")) for name in sorted(old | new)]
        return [each for each in values if {*each[1].split(",")} != {*each[2].split(",")}]


def new_failures(before: Run, after: Run) -> list[str]:
    """Return the failures of scripts and tests that only the later run has."""
    known = {failure.cause for failure in before.failure_causes}
    old = {failure.note for failure in after.failure_causes if failure.cause in known}
    return [note for note in after.failures if note not in old and note not in before.notes]


def _moves_less_in_no_more_time(delta: Delta) -> bool:
    may_be_slower = delta.verdict in ("slower", "ambiguous") and delta.trend(GPU_TIME) == "more"
    return not may_be_slower and delta.after.bytes < delta.before.bytes * _CLEARLY_FEWER_BYTES


def _regressions(delta: Delta) -> Iterator[str]:
    before, after = delta.before, delta.after
    if before.status == "ok" and after.status != "ok":
        yield after.status
    if before.status != "ok" or after.status != "ok":
        return
    if delta.trend(KERNELS) == "more":
        yield "more kernels"
    if delta.trend(MOVED) == "more":
        yield "more bytes"
    if before.time and delta.verdict == "slower":
        if before.time.kind == "measured":
            yield "slower"
        elif before.gpu == after.gpu and not before.time.unknown_calls:
            yield "slower, as estimated"
    had_float64 = bool(before.check and before.check.errors)  # else an overflow may be old
    is_excused = _moves_less_in_no_more_time(delta)
    counted = (
        each.kind
        for each in delta.new_findings
        if not ranking.is_minor(each) and (had_float64 if each.is_overflow else not is_excused)
    )
    yield from (f"new {kind}" for kind in dict.fromkeys(counted))


def cuda_diff(before: Result, after: Result) -> str:
    """Return a unified diff of the CUDA as nvFuser wrote it.

    Lines count as equal if only the numbers in generated names differ, which any change shifts.
    """
    old, new = _lines(before), _lines(after)
    matcher = difflib.SequenceMatcher(None, [*map(_unnumbered, old)], [*map(_unnumbered, new)])
    lines = []
    for group in matcher.get_grouped_opcodes():
        lines.append(f"@@ -{group[0][1] + 1} +{group[0][3] + 1} @@")
        for tag, old_start, old_stop, new_start, new_stop in group:
            if tag != "equal":
                lines += [f"-{line}" for line in old[old_start:old_stop]]
            lines += [f"{' ' if tag == 'equal' else '+'}{line}" for line in new[new_start:new_stop]]
    return "\n".join(lines)


def _lines(result: Result) -> list[str]:
    """Return a result's CUDA, with each assignment that nvFuser wraps on one line."""
    code = "\n".join(segment.cuda for segment in result.segments if segment.cuda)
    return re.sub(r"\n +(?=[-+*/=] )", " ", code).splitlines()


def _unnumbered(line: str) -> str:
    return _VARIABLE.sub(r"\1#", _KERNEL_NAME.sub("kernel", line))
