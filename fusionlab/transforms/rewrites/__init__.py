"""The rewrites that `fix` tries on a horizontal miss, one in each file.

A rewrite only proposes programs. Whether one helps has to be tried on the compiler.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from fusionlab.model.program import Program
from fusionlab.model.result import Segment
from fusionlab.transforms.rewrites.candidate import Candidate
from fusionlab.transforms.rewrites.flatten import flatten
from fusionlab.transforms.rewrites.members import Member, members_of
from fusionlab.transforms.rewrites.share import share
from fusionlab.transforms.rewrites.stack import stack
from fusionlab.transforms.rewrites.tie import tie

REWRITES = (share, tie, stack, flatten)


def candidates(program: Program, segments: Sequence[Segment]) -> Iterator[Candidate]:
    """Yield programs that may merge these segments.

    The rewrites take turns, so that a search with few tries still sees each of them.
    """
    members = members_of(program, segments)
    groups = [group for group in [members, *_subgroups(program, members)] if len(group) > 1]
    proposals = [rewrite(program, group) for group in groups for rewrite in REWRITES]
    return filter(None, chain.from_iterable(zip_longest(*proposals)))


def _subgroups(program: Program, members: list[Member]) -> list[list[Member]]:
    """Group the members by their outputs' types, and by their dtypes, in case not all can merge."""
    groups: dict[object, list[Member]] = defaultdict(list)
    for member in members:
        outputs = tuple(program.values[value] for value in member.outputs)
        groups[outputs].append(member)
        groups[frozenset(output.dtype for output in outputs)].append(member)
    distinct = dict.fromkeys(map(tuple, groups.values()))
    return [list(group) for group in distinct if len(group) < len(members)]
