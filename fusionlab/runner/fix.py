"""The search for rewrites that remove a variant's horizontal misses."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from textwrap import shorten

from fusionlab.analysis import misses
from fusionlab.model.result import Check, Result
from fusionlab.model.words import count
from fusionlab.runner.evaluate import observe_changed
from fusionlab.runner.targets import Target, in_parallel
from fusionlab.runner.workers import JobFailed
from fusionlab.transforms.rewrites import Rewrite, rewrites

_TRIES_PER_TURN = 12


@dataclass(frozen=True)
class Try:
    title: str
    result: Result
    fault: str | None  # why it is not kept


@dataclass
class Search:
    before: Result
    target: Target
    most_tries: int
    deadline: float  # by time.monotonic
    on_try: Callable[[str], None]
    tries: list[Try] = field(default_factory=list)
    kept: list[Try] = field(default_factory=list)
    check: Check | None = None  # of the last one kept, against the original
    _passed_over: int = 0  # turns that mended nothing

    @property
    def after(self) -> Result:
        return self.kept[-1].result if self.kept else self.before

    @property
    def is_spent(self) -> bool:
        return len(self.tries) >= self.most_tries or time.monotonic() >= self.deadline

    def run(self) -> None:
        """Mend one miss after another, each in the program that the last one left.

        The misses take turns, so that a hopeless one does not use up the tries.
        """
        waiting = self._candidates()
        while waiting and not self.is_spent:
            candidates = waiting.popleft()
            room = min(_TRIES_PER_TURN, self.most_tries - len(self.tries))
            if some := list(islice(candidates, room)):
                waiting.append(candidates)
                if self._mend(some):
                    waiting = self._candidates()
                    continue
            self._passed_over += 1

    def _candidates(self) -> deque[Iterator[Rewrite]]:
        """For each miss, starting with the first that has not had a turn."""
        now = self.after
        assert now.program
        found = sorted(f.segments for f in now.findings if f.kind == misses.KIND)
        every = deque(rewrites(now.program, [now.segments[i] for i in each]) for each in found)
        every.rotate(-self._passed_over)
        return every

    def _mend(self, candidates: list[Rewrite]) -> bool:
        tries = [each for each in in_parallel(self._try, candidates) if each]
        best = None
        for each in sorted(tries, key=lambda each: _merit(each.result, self.before)):
            fault = each.fault or (
                "another did as well or better" if best else self._verify(each.result)
            )
            self.tries.append(replace(each, fault=fault))
            best = best or (None if fault else each)
        self.kept += [best] if best else []
        return best is not None

    def _try(self, rewrite: Rewrite) -> Try | None:
        left = self.deadline - time.monotonic()
        if left <= 0:
            return None
        self.on_try(rewrite.title)
        target = replace(self.target, timeout=min(self.target.timeout, left))
        result = observe_changed(rewrite.program, self.before, target)
        if result.status == "timeout" and left < self.target.timeout:
            return Try(rewrite.title, result, "--budget ran out while it was compiled")
        return Try(rewrite.title, result, _fault(result, self.after))

    def _verify(self, result: Result) -> str | None:
        programs = {"program": self.before.program, "rewritten": result.program}
        try:
            check = self.target.ask("check_rewrite", Check, **programs)
            if check.outcome == "equal" and not self.target.virtual:
                check = self.target.ask("check", Check, program=result.program)
        except JobFailed as error:
            check = Check("not checked", str(error))
        if check.outcome == "differs":
            return check.detail
        self.check = check
        return None


def _fault(result: Result, before: Result) -> str | None:
    if result.error:
        return f"nvFuser failed: {shorten(result.error.splitlines()[0], 100, placeholder=' …')}"
    if [(o.shape, o.dtype) for o in result.outputs] != [(o.shape, o.dtype) for o in before.outputs]:
        return "its outputs have other shapes or dtypes"
    if len(result.launches) >= len(before.launches):
        kernels = count(result.kernels, "kernel")
        return (
            f"{kernels}, which is more" if result.kernels > before.kernels else f"still {kernels}"
        )
    return "slower" if _us(result) > _us(before) else None


def _merit(result: Result, before: Result) -> tuple[int, float, bool, int]:
    """Fewest kernels, then least time, then unchanged layouts, then the shortest script."""
    ops = len(result.program.ops) if result.program else 0
    return result.kernels, round(_us(result), 1), result.outputs != before.outputs, ops


def _us(result: Result) -> float:
    return (result.time.us or 0) if result.time else 0
