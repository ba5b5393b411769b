"""The rewrites that `fix` tries.

A rewrite only proposes programs. Whether one helps has to be tried on the compiler.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any

from fusionlab.ir.program import Program
from fusionlab.results.repair import FLAT_INPUTS, NARROWING, STATIC_SIZES, Candidate
from fusionlab.results.result import Segment
from fusionlab.transforms.rewrites import merging, repairing
from fusionlab.transforms.rewrites.flat_inputs import flat_inputs
from fusionlab.transforms.rewrites.members import Member, members_of
from fusionlab.transforms.rewrites.reshapes import with_reshapes_last


@dataclass(frozen=True)
class Rewrite:
    propose: Callable[[Program, Any], Iterator[Candidate]]
    is_merge: bool = False  # it takes members of a horizontal miss, and not a finding's segments
    needs: str | None = None  # what `--allow` must name
    kinds: Collection[str] | None = None  # of the findings that it is for, if not for all
    only_largest: bool = False  # it works or not by the ops alone, so one group of members will do


REWRITES = (
    Rewrite(merging.share, is_merge=True),
    Rewrite(merging.tie, is_merge=True),
    Rewrite(merging.stack, is_merge=True),
    Rewrite(merging.flatten, is_merge=True),
    Rewrite(with_reshapes_last(merging.stack), is_merge=True),
    Rewrite(with_reshapes_last(merging.flatten), is_merge=True),
    Rewrite(flat_inputs, is_merge=True, needs=FLAT_INPUTS, only_largest=True),
    Rewrite(repairing.remove_idle_casts),
    Rewrite(repairing.move_cut, kinds={"large-intermediate"}),
    Rewrite(repairing.static_sizes, needs=STATIC_SIZES),
    Rewrite(repairing.narrow_intermediates, needs=NARROWING, kinds={"large-intermediate"}),
    Rewrite(repairing.narrow_outputs, needs=NARROWING, kinds={"wide-output"}),
)


def merges(
    program: Program, segments: Sequence[Segment], allowance: str | None = None
) -> Iterator[Candidate]:
    """Yield programs that may merge these segments, and that need just this allowance."""
    members = members_of(program, segments)
    groups = [group for group in [members, *_subgroups(program, members)] if len(group) > 1]
    rewrites = [each for each in REWRITES if each.is_merge and each.needs == allowance]
    proposals = [
        each.propose(program, group)
        for group in groups
        for each in rewrites
        if not each.only_largest
    ]
    for rewrite in (each for each in rewrites if each.only_largest):
        by_size = map(partial(rewrite.propose, program), sorted(groups, key=len, reverse=True))
        proposals.append(islice(chain.from_iterable(by_size), 1))
    return _in_turns(proposals)


def repairs(
    program: Program, kind: str, segments: Sequence[Segment], allowance: str | None = None
) -> Iterator[Candidate]:
    """Yield programs that may do away with a finding, and that need just this allowance."""
    return _in_turns(
        each.propose(program, segments)
        for each in REWRITES
        if not each.is_merge and each.needs == allowance and kind in (each.kinds or [kind])
    )


def _in_turns(proposals: Iterable[Iterator[Candidate]]) -> Iterator[Candidate]:
    """Let the rewrites take turns, so that a search with few tries still sees each of them."""
    return filter(None, chain.from_iterable(zip_longest(*proposals)))


def _subgroups(program: Program, members: list[Member]) -> list[list[Member]]:
    """Group the members by their arithmetic and by their outputs, in case not all can merge."""
    constants = {op.defines[0]: op.arguments["value"] for op in program.ops if op.is_constant}
    groups: dict[object, list[Member]] = defaultdict(list)
    for member in members:
        outputs = tuple(program.values[value] for value in member.outputs)
        dtypes = frozenset(output.dtype for output in outputs)
        ops = [program.ops[index] for index in member.ops]
        numbers = [arg for op in ops for arg in op.args if isinstance(arg, float)]
        numbers += [constants[value] for op in ops for value in op.operands if value in constants]
        arithmetic = (*(op.name for op in ops), *(n for n in numbers if isinstance(n, float)))
        for key in ((arithmetic, dtypes), outputs, dtypes):
            groups[key].append(member)
    distinct = dict.fromkeys(map(tuple, groups.values()))
    return [list(group) for group in distinct if len(group) < len(members)]
