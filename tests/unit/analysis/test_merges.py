"""Choosing the kernels that share a launch, and the misses that follow."""

from dataclasses import replace
from graphlib import TopologicalSorter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.programs import Sketch
from support.results import H100, result, segment, tensor, virtual

from fusionlab.analysis import merges, occupancy
from fusionlab.analysis.merges import Evidence
from fusionlab.report import phrases
from fusionlab.results.hardware import Work
from fusionlab.results.result import Launch


def kernel(blocks=8, threads=128, registers=24, shared=0, size=10_000, slots=50, **fields):
    resident = occupancy.blocks_per_sm(threads, registers, shared, H100.hardware) * 132
    work = Work(slots * blocks * threads // 32, resident_blocks=resident, warp_slots=slots)
    launch = Launch("generated", "k", (blocks, 1, 1), (threads, 1, 1), registers, shared, work=work)
    reads = fields.pop("reads", [tensor(f"T{blocks}_{threads}_{registers}", size)])
    return segment(reads=reads, launches=(launch,), **fields)


LARGE = kernel(blocks=100_000, size=400_000_000)


def choose(*segments, **evidence):
    return merges.choose(result(*segments), Evidence(**evidence))


@pytest.mark.parametrize(
    ("gpu", "threads", "registers", "shared", "blocks"),
    [
        ("h100", 128, 32, 0, 16),
        ("h100", 128, 33, 0, 12),
        ("h100", 32, 16, 0, 32),
        ("h100", 1024, 65, 0, 0),
        ("h100", 96, 168, 0, 4),
        ("h100", 128, 32, 76_800, 3),
        ("h100", 128, 32, 76_801, 2),
        ("t4", 256, 32, 0, 4),
    ],
)
def test_occupancy(gpu, threads, registers, shared, blocks):
    assert occupancy.blocks_per_sm(threads, registers, shared, virtual(gpu).hardware) == blocks


def test_unlike_kernels_are_a_miss_that_saves_their_launches():
    unlike = [kernel(), kernel(4, 512, scheduler="reduction"), kernel(9, scheduler="transpose")]
    (miss,) = result(*unlike).findings
    assert (miss.segments, miss.can_merge, miss.fix_with) == ((0, 1, 2), True, None)
    assert miss.stake_us == pytest.approx(2 * 2.0, abs=0.2)
    assert phrases.what_to_do(miss) == "`merge` them"


def test_small_blocks_are_packed_in_whole_warps_while_their_shared_memory_fits():
    members = [kernel(threads=512), kernel(), kernel(threads=100), kernel(shared=20_000)]
    (merge,) = choose(*members).merges
    assert (merge.threads, merge.packs) == (512, (1, 4, 1, 2))


def test_a_large_kernel_stays_apart_from_one_that_would_take_its_occupancy():
    choice = choose(LARGE, kernel(registers=64), kernel())
    assert [each.members for each in choice.merges] == [(0, 2)]
    assert choice.declined == (
        "Segments 0 and 1 stay apart: "
        "segment 0 would lose occupancy, from 64 warps on an SM to 32.",
    )
    assert choice.merges[0].max_registers == 32


def test_a_kernel_too_small_to_fill_the_gpu_loses_nothing_with_its_occupancy():
    (merge,) = choose(kernel(), kernel(registers=64)).merges
    assert merge.max_registers == 255


@pytest.mark.parametrize(
    ("other", "why"),
    [
        (kernel(threads=1024), "needs 88 registers and a block of 1024 threads leaves 64"),
        (kernel(cuda="k() { grid_sync::sync<true>(); }"), "segment 1 is a cooperative launch"),
        (kernel(cuda=f"k({', '.join(['int i'] * 4095)}) {{}}"), "so many arguments"),
    ],
)
def test_it_says_why_it_declines(other, why):
    choice = choose(kernel(registers=88), other)
    assert choice.merges == ()
    assert why in choice.declined[0]


def test_nothing_is_promised_where_the_dispatch_costs_more_than_a_launch():
    busy = kernel(blocks=1_000_000, slots=200, size=1000)
    both = result(busy, kernel(threads=256))
    (miss,) = both.horizontal_misses
    assert (miss.can_merge, miss.stake_us, miss.host_stake_us) == (False, 0, 0)
    assert phrases.saving(miss, both) == "unknown"
    assert result(busy, kernel(threads=256, scheduler="transpose")).horizontal_misses == []


def test_after_spills_it_tries_more_registers_for_a_while():
    small, large = result(kernel(), kernel(9, 1024, 60)), result(LARGE, kernel(registers=32))
    for found, why in ((small, "would spill"), (large, "would lose occupancy")):
        evidence = merges.after_spills(merges.choose(found).merges[0], found, Evidence())
        assert why in merges.choose(found, evidence).declined[0]
    found = result(kernel(900), kernel(900, registers=64))
    evidence = merges.after_spills(merges.choose(found).merges[0], found, Evidence())
    (again,) = merges.choose(found, evidence).merges
    assert again.max_registers > 64
    hopeless = merges.after_spills(replace(again, max_registers=104), found, evidence)
    assert merges.choose(found, hopeless).merges == ()


def test_an_update_stays_apart_from_another_reader_of_its_input():
    old = tensor("T0", label="input 0", role="input")
    new = tensor("T5", label="update of input 0", role="update")
    assert choose(kernel(reads=[old]), kernel(reads=[old], outputs=(new,))).merges == ()
    assert choose(kernel(), kernel(), needs={1: {0}}).merges == ()


def test_with_a_random_op_the_miss_does_not_name_merge():
    sketch = Sketch()
    program = sketch.program(sketch.op("rand_like", sketch.tensor(8)))
    (miss,) = result(kernel(), kernel(9), program=program).horizontal_misses
    assert not miss.can_merge
    assert "`rand_like` (line 2)" in miss.remedy
    assert phrases.what_to_do(miss).endswith("; try `fix`")


@st.composite
def graphs(draw):
    return [
        kernel(
            draw(st.sampled_from([1, 50, 100_000])),
            draw(st.sampled_from([32, 100, 128, 384, 1024])),
            draw(st.sampled_from([16, 32, 64])),
            draw(st.sampled_from([0, 2048, 100_000])),
            needs=tuple(draw(st.sets(st.integers(0, index - 1), max_size=2))) if index else (),
        )
        for index in range(draw(st.integers(2, 10)))
    ]


@given(graphs())
def test_every_choice_can_be_launched_gains_and_makes_no_cycle(segments):
    chosen = choose(*segments).merges
    first = {index: merge.members[0] for merge in chosen for index in merge.members}
    assert len(first) == sum(len(merge.members) for merge in chosen)
    order = TopologicalSorter()
    for index, each in enumerate(segments):
        order.add(first.get(index, index), *(first.get(needed, needed) for needed in each.needs))
    order.prepare()
    for merge in chosen:
        launches = [segments[index].launches[0] for index in merge.members]
        packed = list(zip(launches, merge.packs, strict=True))
        shared = max(each.shared_bytes * pack for each, pack in packed)
        whole = replace(launches[0], block=(merge.threads,), registers=merge.max_registers)
        assert occupancy.blocks_of(replace(whole, shared_bytes=shared), H100.hardware) >= 1
        assert all(each.block[0] * pack <= merge.threads for each, pack in packed)
        assert merge.max_registers >= max(each.registers for each in launches)
        assert merge.saved_us > 0
