"""Running something several times, as nvFuser can fail on one run and pass on the next."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from fusionlab.formatting import pluralize
from fusionlab.targets.resources import parallel_map

RUNS, MOST_RUNS = 5, 30
_CHANCE_TO_MISS = 0.01


@dataclass(frozen=True)
class Tally:
    """How many of some runs showed what is looked for."""

    seen: int
    runs: int

    def __str__(self) -> str:
        return f"{pluralize(self.seen, 'time')} in {self.runs}"

    @property
    def is_steady(self) -> bool:
        return self.seen in (0, self.runs)

    @property
    def runs_to_rule_out(self) -> int:
        """How many runs without it make it unlikely to be there, if it comes at this rate."""
        if self.is_steady:
            return 1
        needed = math.log(_CHANCE_TO_MISS) / math.log(1 - self.seen / self.runs)
        return min(math.ceil(needed), MOST_RUNS)


def tally(shows_it: Callable[[], bool], runs: int = RUNS) -> Tally:
    return Tally(sum(parallel_map(lambda _: shows_it(), range(runs))), runs)
