"""Grouping segments into horizontal misses."""

from dataclasses import replace
from graphlib import TopologicalSorter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import result, segment, tensor

from fusionlab.analysis import findings
from fusionlab.analysis.findings import misses
from fusionlab.report import phrases
from fusionlab.results.result import Time


def groups(*segments):
    return [(group.members, group.relation) for group in misses.groups(segments)]


def test_kernels_that_read_one_tensor_are_siblings_whatever_their_schedulers():
    siblings = [segment(reads="a"), segment("reduction", "a", reductions=("8 r8",))]
    assert groups(*siblings) == [((0, 1), "siblings")]
    (miss,) = result(*siblings).findings
    assert (miss.launches_saved, miss.bytes_saved) == (1, 1_000_000)
    assert miss.stake_us == 2.0  # a merged kernel still reads the tensor twice
    assert phrases.what_to_do(miss).endswith("`fix` may read 1.0 MB less")


def test_unrelated_kernels_of_one_scheduler_are_independent():
    assert groups(segment(reads="a"), segment(reads="b"), segment(reads="c")) == [
        ((0, 1, 2), "independent")
    ]


@pytest.mark.parametrize(("parts", "saved"), [(("left", "left"), 250), (("left", "right"), 0)])
def test_only_the_same_part_of_a_tensor_is_read_twice(parts, saved):
    reads = [tensor(f"v{i}", 250, base="a", base_bytes=1000, part=p) for i, p in enumerate(parts)]
    (miss,) = result(*(segment(reads=[read]) for read in reads)).findings
    assert (miss.relation, miss.bytes_saved) == ("siblings", saved)


@pytest.mark.parametrize(
    "segments",
    [
        [segment("expr_eval", "a", origin=None)] * 2,
        [segment("expr_eval", "a", origin="library")] * 2,
        [segment("expr_eval", "a", origin="aten")] * 2,
        [segment(reads="a"), segment(reads="a", needs=(0,))],
        [segment(reads="a"), segment("expr_eval", origin=None, needs=(0,)), segment(needs=(1,))],
        [segment(reads="a"), segment("transpose", "b")],
        [segment("reduction", "a", reductions=(axes,)) for axes in ("8 r8", "r8 8")],
    ],
    ids=["views", "library", "aten", "dependent", "through a view", "unalike", "other axes"],
)
def test_it_stays_quiet(segments):
    assert groups(*segments) == []


@pytest.mark.parametrize(
    ("one", "other", "is_miss"),
    [
        ("32 r128", "8 r128", True),
        ("1 32 64 r128", "100 r128", True),
        ("4 r8 r16", "1 r128", True),
        ("r512 4096", "r512 1024", True),
        ("32 r128", "32 r64", False),
        ("r128 32", "32 r128", False),
        ("r2048 r2048", "r512 r2048", False),
    ],
)
def test_reductions_are_a_miss_if_they_reduce_the_same_extent(one, other, is_miss):
    both = [
        segment("reduction", name, reductions=(axes,)) for name, axes in (("a", one), ("b", other))
    ]
    assert bool(groups(*both)) == is_miss


def test_the_same_step_on_many_tensors_is_one_finding_with_its_host_time():
    steps = [segment(reads=[tensor(f"T{n}", role="input")]) for n in range(40)]
    timed = replace(result(*steps), time=Time("estimated", 100, host_us=200))
    (miss,) = findings.find(timed)
    assert (miss.launches_saved, miss.host_stake_us) == (39, 195)
    assert miss.fix_with == ("--allow", "flat-inputs")


def test_two_groups_that_would_wait_for_each_other_are_not_both_flagged():
    crossed = [
        segment(reads="a"),
        segment("resize", "b"),
        segment("resize", needs=(0,)),
        segment(needs=(1,)),
    ]
    assert groups(*crossed) == [((0, 3), "independent")]


@st.composite
def graphs(draw):
    return [
        segment(
            draw(st.sampled_from(["pointwise", "resize", "transpose"])),
            draw(st.lists(st.sampled_from("abcdef"), max_size=2, unique=True)),
            origin=draw(st.sampled_from(["generated"] * 4 + [None, "library"])),
            needs=tuple(draw(st.sets(st.integers(0, index - 1), max_size=2))) if index else (),
        )
        for index in range(draw(st.integers(2, 14)))
    ]


@given(graphs())
def test_merging_all_flagged_groups_never_makes_a_cycle(segments):
    found = misses.groups(segments)
    merged = {index: group.members[0] for group in found for index in group.members}
    assert all(set(a.members).isdisjoint(b.members) for a, b in combinations(found, 2))
    order = TopologicalSorter()
    for index, each in enumerate(segments):
        order.add(merged.get(index, index), *(merged.get(needed, needed) for needed in each.needs))
    order.prepare()  # raises CycleError, also for an edge within a group
