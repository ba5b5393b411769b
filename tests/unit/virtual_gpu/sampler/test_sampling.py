"""Counting what PTX of the tests' own does."""

import ctypes
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import module, results, words

from fusionlab.virtual_gpu.driver import build
from fusionlab.virtual_gpu.executor.runtime import Shape
from fusionlab.virtual_gpu.ptx.parser import Unsupported
from fusionlab.virtual_gpu.sampler import sampling

NOWHERE = 1 << 40  # a tensor's address, at which any access would crash


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    built = tmp_path_factory.mktemp("sampler") / "interpreter.so"
    command = [*build.compiler(), "-O1", "-shared", "-fPIC", *build.INTERPRETER, "-o", built]
    subprocess.run(command, check=True)
    library, pointer = ctypes.CDLL(built), ctypes.c_uint64(NOWHERE)

    def run(body, threads=32, blocks=1, size=4096, **options):
        text, shape = module(body, [words(1), words(1)]), Shape((blocks, 1, 1), (threads, 1, 1))
        arguments = (lambda index: ctypes.addressof(pointer), lambda at: size * (at == NOWHERE))
        return sampling.sample(library, text, shape, *arguments, **options)

    return run


def added(sample, body, **shape):
    """Return the instructions of a body, without those that every test kernel starts with."""
    return sample(body, **shape).instructions - sample("", **shape).instructions


def repeat(times, body=""):
    """Return a loop with three instructions of its own for each turn."""
    return f"""again: {body} add.u32 %r8, %r8, 1; setp.lt.u32 %p8, %r8, {times}; @%p8 bra again;"""


def test_a_loop_counts_for_each_turn_and_thread_of_the_whole_grid(sample):
    body = repeat(10, "add.f32 %f0, %f0, %f1;")
    assert added(sample, body, threads=48, blocks=100_000) == 40 * 48 * 100_000


LOOPS = {
    "up": "again: {body} add.u32 %r8, %r8, 3; setp.lt.s32 %p8, %r8, {thrice}; @%p8 bra again;",
    "down": """mov.u32 %r8, {turns};
        again: {body} add.s32 %r8, %r8, -1; setp.ne.s32 %p8, %r8, 0; @%p8 bra again;""",
    "tested first": """again: setp.ge.u32 %p8, %r8, {turns}; @%p8 bra done;
        {body} add.u32 %r8, %r8, 1; bra again; done:""",
    "to each lane's own bound": """mad.lo.u32 %r7, thread, 2, {turns};
        again: {body} add.u32 %r8, %r8, 1; setp.gt.u32 %p8, %r7, %r8; @%p8 bra again;""",
}


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_a_loop_of_any_length_counts_in_full(sample, loop):
    def counts(turns):
        body = "ld.global.f32 %f0, [own0]; add.u64 own0, own0, 128;"
        found = sample(loop.format(body=body, turns=turns, thrice=3 * turns))
        return found.instructions, found.work.l2_sectors, found.work.round_trips

    turns = 500_000_007
    for at_100, at_101, at_many in zip(counts(100), counts(101), counts(turns), strict=True):
        assert at_many == at_100 + (turns - 100) * (at_101 - at_100)


def test_long_loops_inside_each_other_multiply(sample):
    inner = "mov.u32 %r8, 0;" + repeat(10**6)
    body = f"outer: {inner} add.u32 %r7, %r7, 1; setp.lt.u32 %p7, %r7, 100000; @%p7 bra outer;"
    assert added(sample, body) == 32 * 10**5 * (4 + 3 * 10**6)


@pytest.mark.parametrize(("size", "least", "most"), [(4096, 1, 2), (10**9, 7, 8)])
def test_a_gather_wastes_sectors_only_in_a_large_table(sample, size, least, most):
    gather = "ld.global.u32 %r0, [own0]; mad.wide.u32 %rd0, %r0, 4, array1; ld.f32 %f0, [%rd0];"
    assert least <= sample(gather, threads=256, blocks=1000, size=size).spreads[1] <= most


def test_float_arithmetic_is_counted_apart(sample):
    body = "fma.rn.f32 %f0, %f0, %f0, %f0; mul.f32 %f0, %f0, %f0; add.u32 %r0, %r0, 1;"
    assert sample(repeat(10, body), threads=64, blocks=1000).work.float_slots == 20 * 2 * 1000


def test_lanes_that_part_cost_their_warp_both_paths(sample):
    def slots(bound):
        work = "mul.f32 %f0, %f0, %f0;" * 10
        body = f"setp.lt.u32 %p0, thread, {bound}; @%p0 bra a; {work} bra b; a: {work} b:"
        return sample(body).work.slots

    assert slots(16) - slots(0) == 10


@pytest.mark.parametrize(
    ("stride", "sectors", "spread"), [(0, 1, 8), (4, 4, 1), (8, 8, 2), (32, 32, 8), (4096, 32, 8)]
)
def test_a_warp_asks_for_the_sectors_that_its_lanes_touch(sample, stride, sectors, spread):
    found = sample(f"mad.wide.u32 %rd0, thread, {stride}, array1; ld.global.f32 %f0, [%rd0];")
    assert (found.work.sectors, found.spreads) == (sectors, (None, spread))


def test_l1_keeps_a_load_from_l2_but_not_a_store(sample):
    loads = sample(repeat(5, "ld.global.f32 %f0, [own0];")).work
    stores = sample(repeat(5, "st.global.f32 [own0], %f0;")).work
    assert (loads.sectors, loads.l2_sectors, stores.l2_sectors) == (20, 4, 20)


@pytest.mark.parametrize(
    ("body", "trips"),
    [
        ("ld.global.f32 %f0, [own0]; ld.global.f32 %f1, [own1];", 1),
        ("ld.global.u32 %r0, [own0]; mad.wide.u32 %rd0, %r0, 4, array1; ld.f32 %f0, [%rd0];", 2),
        ("ld.global.f32 %f0, [own0]; bar.sync 0; ld.global.f32 %f1, [own1];", 2),
        (repeat(7, "ld.global.f32 %f0, [own0]; add.u64 own0, own0, 128;"), 7),
    ],
)
def test_only_loads_that_wait_for_each_other_are_round_trips_of_their_own(sample, body, trips):
    assert sample(body).work.round_trips == trips


@pytest.mark.parametrize(
    "load",
    ["ld.volatile.global.u64 %rd0, [array0];", "ld.global.u64 %rd0, [own0];"],
    ids=["another block", "data"],
)
def test_a_loop_ends_whatever_it_waits_for(sample, load):
    assert added(sample, f"wait: {load} setp.ne.u64 %p0, %rd0, 0; @%p0 bra wait;") == 2 * 3 * 32


def test_a_counter_is_not_data_because_its_register_holds_data_later(sample):
    start = "mov.u32 %r0, 0; mov.u32 %r8, %r0;"
    assert added(sample, start + repeat(50, "ld.global.u32 %r0, [own0];")) == (2 + 50 * 4) * 32


def test_floats_take_the_path_of_ordinary_numbers(sample):
    body = "ld.global.f32 %f0, [own0]; setp.lt.f32 %p0, %f0, 0f47CE4780; @%p0 bra quick;"
    assert added(sample, f"{body} {'add.f32 %f0, %f0, %f0;' * 50} quick:") == 3 * 32


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("forever: bra forever;", "loops as long as these"),
        ("brev.b32 %r0, thread; setp.eq.u32 %p0, %r0, 0; @%p0 ret;", "the instruction brev.b32"),
        ("mma.sync.aligned.m8n8k4.f64 %fd0, %fd1, %fd2, %fd3;", "tensor cores"),
    ],
)
def test_what_cannot_be_followed_is_named(sample, body, why):
    with pytest.raises(Unsupported, match=why):
        sample(body)


def test_an_unknown_instruction_that_decides_nothing_is_only_counted(sample):
    assert added(sample, "brev.b32 %r0, thread; st.global.u32 [own0], %r0;") == 2 * 32


@pytest.mark.parametrize("body", ["ld.global{}.f32 %f0, [own0];", "setp.ne{}.f32 %p0, %f0, %f1;"])
def test_an_unknown_modifier_changes_no_count(sample, body):
    assert sample(body.format(".novel")) == sample(body.format(""))


def test_a_few_blocks_stand_for_a_grid_whose_blocks_differ(sample):
    body = "rem.u32 %r1, block, 8; shr.u32 %r2, block, 7; add.u32 %r1, %r1, %r2;" + repeat("%r1")
    few, every = sample(body, blocks=2048), sample(body, blocks=2048, max_blocks=2048)
    assert few.instructions == pytest.approx(every.instructions, rel=0.05)
    assert few == sample(body, blocks=2048)


def test_the_last_block_ends_a_reduction_across_blocks(sample):
    last = "membar.gl; add.u32 %r0, block, 1; setp.ne.u32 %p0, %r0, %nctaid.x; @%p0 ret;"
    summing = repeat(9, "ld.volatile.global.f32 %f0, [own0]; add.u64 own0, own0, 128;")
    work = sample(last + summing, blocks=5000).work
    assert work == replace(work, grid_syncs=1, final_trips=9, sectors=9 * 4)


BINARY = ["add", "sub", "mul.lo", "mul.hi", "min", "max", "shr"]
STEPS = st.one_of(
    st.builds(
        "{}.{}32 %r0, %r0, {};".format,
        st.sampled_from(BINARY),
        st.sampled_from("su"),
        st.one_of(st.sampled_from(["thread", "%r0"]), st.integers(-40, 40), st.integers(0, 2**31)),
    ),
    st.builds(
        "{}.{}32 %r0, %r0, {};".format,
        st.sampled_from(["div", "rem"]),
        st.sampled_from("su"),
        st.integers(1, 99),
    ),
    st.builds(
        "setp.{}.{}32 %p0, %r0, {}; selp.b32 %r0, %r0, thread, %p0;".format,
        st.sampled_from(["eq", "ne", "lt", "le", "gt", "ge"]),
        st.sampled_from("su"),
        st.integers(-3, 9),
    ),
    st.sampled_from(
        [
            *(f"{name}.b32 %r0, %r0;" for name in ("not", "clz", "popc")),
            *(f"{name}.s32 %r0, %r0;" for name in ("neg", "abs")),
            "shl.b32 %r0, %r0, thread;",
            "bfe.s32 %r0, %r0, 2, 5;",
            "cvt.s64.s32 %rd0, %r0; shr.u64 %rd0, %rd0, 30; cvt.u32.u64 %r0, %rd0;",
            "mul.wide.s32 %rd0, %r0, -77; mov.b64 {%r1, %r0}, %rd0;",
        ]
    ),
)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(steps=st.lists(STEPS, min_size=12, max_size=12))
def test_integers_are_computed_as_the_executor_computes_them(sample, steps):
    mixed = "".join(f"{step} mad.lo.u32 %r5, %r5, 31, %r0; mov.u32 %r0, %r5;" for step in steps)
    body = f"mov.u32 %r5, 0; sub.u32 %r0, thread, 9; {mixed} rem.u32 %r0, %r0, 97;"
    turns = sum(max(1, each) for each in results(body, threads=32))
    assert sample(body + repeat("%r0")).instructions - sample(body).instructions == 3 * turns


def test_a_part_of_a_grid_is_counted_from_its_first_block(sample):
    body = f"setp.lt.u32 %p0, block, 1000; @%p0 bra done; {repeat(10)} done:"
    assert added(sample, body, blocks=5) == 2 * 32 * 5
    assert sample(body, blocks=5, first_block=1000).instructions == (
        sample(body, blocks=5).instructions + 30 * 32 * 5
    )


def test_inserted_bits_are_computed(sample):
    body = "bfi.b32 %r7, 0xf5, 0x1c3, 2, 4;"
    assert results(f"{body} mov.u32 %r0, %r7;") == [0x1D7]
    assert added(sample, body + repeat("%r7")) == 32 * (1 + 3 * 0x1D7)
