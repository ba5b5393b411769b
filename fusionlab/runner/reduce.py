"""The search for a smaller program that still has what is kept, by delta debugging."""

import contextlib
import json
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from fusionlab.model.codec import encode
from fusionlab.model.program import Program
from fusionlab.runner.keeping import Kept
from fusionlab.runner.targets import Target, in_parallel, parallel_forks
from fusionlab.runner.workers import JobFailed
from fusionlab.transforms import shrinking
from fusionlab.transforms.extract import is_symbolic
from fusionlab.transforms.sizes import with_constant_sizes

Items = Callable[[Program], Sequence[int]]
Removal = Callable[[Program, Collection[int]], Program]


class _OutOfTime(Exception):
    pass


@dataclass
class Search:
    steps: list[Program]  # the original, then each smaller one that was found
    kept: Kept
    target: Target
    deadline: float  # by time.monotonic
    on_try: Callable[["Search"], None]
    tries: int = 0
    is_finished: bool = False
    _seen: set[int] = field(default_factory=set)

    @property
    def best(self) -> Program:
        return self.steps[-1]

    def run(self) -> None:
        with contextlib.suppress(_OutOfTime):
            found = 0
            while found < (found := len(self.steps)):
                self._remove_ops()
                self._first([shrinking.without_outputs(with_constant_sizes(self.best), ())])
                while self._first(shrinking.without_options(self.best)) is not None:
                    pass
                for size in shrinking.sizes(self.best):
                    self._first(shrinking.with_smaller(self.best, size))
            self.is_finished = True

    def _remove_ops(self) -> None:
        """In ever shorter runs. What is least likely to matter is tried only op by op."""
        symbolic, ops = is_symbolic(self.best), shrinking.tensor_ops
        length = len(ops(self.best))
        while True:
            length = max(1, min(length, len(ops(self.best))) // 2)
            self._sweep(lambda p: range(len(p.outputs)), shrinking.without_outputs, length)
            self._sweep(ops, shrinking.bypassed, length)
            self._sweep(ops, partial(shrinking.cut_out, symbolic=symbolic), length)
            if length == 1:
                break
        self._sweep(ops, partial(shrinking.bypassed, choice=1), 1)
        self._sweep(ops, partial(shrinking.cut_out, symbolic=not symbolic), 1)

    def _sweep(self, items: Items, removal: Removal, length: int) -> None:
        """Remove run after run, from the last: the earlier ones then keep their places."""
        end = len(items(self.best))
        while True:
            program, every = self.best, items(self.best)
            ends = range(min(end, len(every)), 0, -length)
            found = self._first(removal(program, set(every[max(0, e - length) : e])) for e in ends)
            if found is None:
                return
            end = ends[found] - length

    def _first(self, candidates: Iterable[Program]) -> int | None:
        """Take the first of these that still has what is kept, and tell its place among them."""
        weight = shrinking.weight(self.best)
        fresh = (
            (place, each)
            for place, each in enumerate(candidates)
            if each.outputs and shrinking.weight(each) < weight and _key(each) not in self._seen
        )
        while batch := list(islice(fresh, parallel_forks() if self.target.virtual else 1)):
            for (place, candidate), holds in zip(batch, self._try(batch), strict=True):
                if holds:
                    self.steps.append(candidate)
                    with contextlib.suppress(JobFailed):
                        described = self.target.ask("describe_values", Program, program=candidate)
                        self.steps[-1] = described
                    return place
                self._seen.add(_key(candidate))
        return None

    def _try(self, batch: Sequence[tuple[int, Program]]) -> list[bool]:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise _OutOfTime
        self.tries += len(batch)
        self.on_try(self)
        target = replace(self.target, timeout=min(self.target.timeout, left))
        return in_parallel(lambda each: self.kept.holds(each[1], target), batch)


def _key(program: Program) -> int:
    return hash(json.dumps(encode(program)))
