"""Threads that wait for each other, and the faults that the runtime catches."""

import struct
from array import array

import pytest
from support.kernels import launch, module, results, words

from fusionlab.virtual_gpu.driver import build
from fusionlab.virtual_gpu.executor import runtime
from fusionlab.virtual_gpu.executor.runtime import Effort
from fusionlab.virtual_gpu.ptx.parser import Unsupported

OWN_SHARED = "shl.b32 %r1, thread, 2;"
# Each block adds to a counter, and then waits until it has this value.
GRID_BARRIER = """
    atom.global.add.u32 %r0, [array0+4], 1;
wait:
    nanosleep.u32 8; ld.volatile.global.u32 %r0, [array0+4];
    setp.lt.u32 %p0, %r0, {}; @%p0 bra wait;
"""


def test_a_barrier_lets_threads_read_each_others_stores_and_keeps_their_registers():
    body = f"""{OWN_SHARED} st.shared.u32 [%r1], index; mul.lo.u32 %r2, thread, 1000; bar.sync 0;
        sub.u32 %r1, 252, %r1; ld.shared.u32 %r0, [%r1]; add.u32 %r0, %r0, %r2;"""
    wanted = [64 * block + 63 - t + 1000 * t for block in range(3) for t in range(64)]
    assert results(body, 64, 3) == results(body, 64, 3, effort=Effort.VECTORIZED) == wanted


def test_a_named_barrier_counts_only_its_threads():
    body = """shr.u32 %r1, thread, 6; setp.lt.u32 %p0, thread, 70;
        bar.red.popc.u32 %r0, %r1, 64, %p0;"""
    assert results(body, 128) == [64] * 64 + [6] * 64


def test_a_counted_barrier_takes_a_partly_ended_warp_for_a_whole_one():
    body = """setp.lt.u32 %p0, thread, 5; @%p0 ret; setp.ge.u32 %p0, thread, 64; @%p0 bra last;
        bar.sync 1, 64; last: bar.sync 0;"""
    assert launch(body, threads=128) is None


@pytest.mark.parametrize("effort", Effort)
def test_lanes_that_branch_and_loop_apart_keep_their_own_results(effort):
    """Collatz's steps, with the odd case out of line, as NVRTC places rare code."""
    body = """add.u32 %r1, index, 1; mov.u32 %r0, 0;
        again: setp.eq.u32 %p0, %r1, 1; @%p0 bra over; add.u32 %r0, %r0, 1;
        and.b32 %r2, %r1, 1; setp.ne.u32 %p1, %r2, 0; @%p1 bra odd; shr.u32 %r1, %r1, 1; bra again;
        over: shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1; bra out;
        odd: mad.lo.u32 %r1, %r1, 3, 1; bra again; out:"""

    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    assert results(body, 50, 3, effort=effort) == [steps((t ^ 1) + 1) for t in range(150)]


@pytest.mark.parametrize(
    ("shuffle", "source"),
    [
        ("bfly.b32 %r0, thread, 5, 31", lambda lane: lane ^ 5),
        ("up.b32 %r0, thread, 2, 0", lambda lane: lane - 2 if lane >= 2 else lane),
        ("down.b32 %r0, thread, 3, 0x181f", lambda lane: lane + 3 if lane % 8 < 5 else lane),
        ("idx.b32 %r0, thread, 1, 0x101f", lambda lane: lane // 16 * 16 + 1),
    ],
    ids=["bfly", "up", "down", "idx"],
)
def test_shuffles(shuffle, source):
    assert results(f"shfl.sync.{shuffle}, -1;", 64) == [
        t // 32 * 32 + source(t % 32) for t in range(64)
    ]


def test_votes_are_among_the_lanes_of_a_mask():
    body = """setp.lt.u32 %p0, thread, 16; selp.b32 %r1, 0xffff, 0xffff0000, %p0;
        setp.lt.u32 %p1, thread, 19; vote.sync.ballot.b32 %r0, %p1, %r1;
        vote.sync.all.pred %p2, %p1, %r1; @%p2 add.u32 %r0, %r0, 0x1000000;
        elect.sync _|%p3, %r1; @%p3 mov.u32 %r0, 1;"""
    assert results(body, 32) == [1, *[0x100FFFF] * 15, 1, *[0x70000] * 15]


def test_atomics_are_atomic_across_cores():
    counter = words(1)
    body = "red.global.add.u32 [array0], 1;"
    launch(body, counter, threads=128, blocks=4000, effort=Effort.OPTIMIZED, finds_races=False)
    assert counter[0] == 128 * 4000


def test_a_called_function_takes_arguments_and_returns():
    double = """.func (.param .b32 y) twice(.param .b32 x) {
        .reg .b32 %r<2>; ld.param.u32 %r0, [x]; add.u32 %r1, %r0, %r0;
        st.param.b32 [y], %r1; ret; }"""
    call = """{ .param .b32 a; .param .b32 b; st.param.b32 [a], %r0;
        call.uni (b), twice, (a); ld.param.b32 %r0, [b]; }"""
    assert results(f"mov.u32 %r0, thread; {call} {call}", 3, functions=double) == [0, 4, 8]


def test_blocks_of_a_cluster_store_to_each_other_and_wait_on_mbarriers():
    body = """
        mbarrier.init.shared.b64 [8], 1; barrier.cluster.arrive; barrier.cluster.wait;
        mbarrier.arrive.expect_tx.shared.b64 %rd0, [8], 4; xor.b32 %r1, %cluster_ctarank, 1;
        mapa.shared::cluster.u32 %r2, 0, %r1; mapa.shared::cluster.u32 %r3, 8, %r1;
        st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r2], block, [%r3];
        wait: mbarrier.try_wait.shared.b64 %p0, [8], %rd0; @!%p0 bra wait;
        ld.shared.u32 %r0, [0];"""
    assert results(body, 1, 4, cluster=2) == [1, 0, 3, 2]


def test_cp_async_fills_what_it_skips_with_zeros():
    data = words([1, 2, 3, 4])
    body = """cp.async.ca.shared.global [0], [array0], 16, 8; cp.async.wait_all;
        cp.async.bulk.global.shared::cta.bulk_group [array0], [0], 16;"""
    assert launch(body, data) is None
    assert list(data) == [1, 2, 0, 0]


def tensor_map(data, sizes, box, swizzle=0, rank=2):
    figures = [data.buffer_info()[0], 4, 4 * sizes[0], 0, 0, 0, *sizes, 0, 0, 0, *box, 0, 0, 0]
    return array("I", struct.pack("6Q12I", *figures, rank, swizzle))


TILE = """mbarrier.init.shared.b64 [512], 1; cp.async.bulk.tensor.2d.shared::cluster.global.\
mbarrier::complete_tx::bytes [0], [array2, {{{}}}], [512];
    cp.async.bulk.global.shared::cta.bulk_group [array0], [0], {};"""


def test_a_tile_is_zero_outside_its_tensor_and_may_be_swizzled():
    out, matrix = words(8), words(range(1, 13))
    launch(TILE.format("2, -1", 32), out, matrix, tensor_map(matrix, (4, 3), (4, 2)), shared=520)
    assert list(out) == [0, 0, 0, 0, 3, 4, 0, 0]
    out, matrix = words(64), words(range(64))
    launch(
        TILE.format("0, 0", 256), out, matrix, tensor_map(matrix, (32, 2), (32, 2), 3), shared=520
    )
    assert list(out[28:40]) == [28, 29, 30, 31, 36, 37, 38, 39, 32, 33, 34, 35]
    with pytest.raises(Unsupported, match="a tensor map that is strided"):
        launch(
            TILE.format("0, 0", 256),
            out,
            matrix,
            tensor_map(matrix, (4, 4), (4, 4), rank=0),
            shared=520,
        )


def test_resident_blocks_can_wait_for_each_other_and_more_of_them_deadlock():
    assert launch(GRID_BARRIER.format(40), words(2), blocks=40, resident=40) is None
    fault = launch(GRID_BARRIER.format(40), words(2), blocks=40, resident=39)
    assert (fault.kind, fault.place, fault.parameter, fault.offset) == (
        "deadlock",
        "a signal",
        0,
        4,
    )


@pytest.mark.parametrize(
    ("body", "waits_for"),
    [
        ("shr.u32 %r0, thread, 5; bar.sync %r0;", "a barrier"),
        ("setp.eq.u32 %p0, thread, 0; @%p0 bar.warp.sync -1; bar.sync 0;", "its warp"),
        (
            "mbarrier.init.shared.b64 [0], 1;"
            "wait: mbarrier.try_wait.parity.shared.b64 %p0, [0], 0; @!%p0 bra wait;",
            "an mbarrier",
        ),
    ],
    ids=["barrier", "warp", "mbarrier"],
)
def test_a_deadlock_within_a_block_is_told_at_once(body, waits_for):
    fault = launch(body, threads=64, blocks=10**9)
    assert (fault.kind, fault.place, fault.block) == ("deadlock", waits_for, (0, 0, 0))


def test_the_first_access_out_of_bounds_is_told_and_not_made():
    data = words(1000)
    fault = launch("st.global.u32 [own0], 1;", data, threads=32, blocks=10**6)
    assert (fault.kind, fault.is_store, fault.offset, fault.room) == (
        "out of bounds",
        True,
        4000,
        4000,
    )
    assert (fault.block, fault.thread, set(data)) == ((31, 0, 0), (8, 0, 0), {1})


@pytest.mark.parametrize(
    ("body", "told"),
    [
        ("ld.global.u32 %r0, [array0+-4];", ("out of bounds", "global", 0, -4)),
        ("ld.u64 %rd0, [array0+16];", ("out of bounds", "global", 0, 16)),
        ("ld.global.u32 %r0, [0];", ("out of bounds", "global", None, 0)),
        ("ld.global.v2.u32 {%r0, %r1}, [array0+4];", ("misaligned", "global", 0, 4)),
        ("st.shared.u32 [256], 1;", ("out of bounds", "shared", None, 256)),
        ("st.shared.u32 [2], 1;", ("misaligned", "shared", None, 2)),
        (".local .b8 stack[8]; st.local.u32 [stack+8], 1;", ("out of bounds", "local", None, 8)),
        (
            ".local .align 16 .b8 stack[32]; st.local.v2.u32 [stack+4], {1, 2};",
            ("misaligned", "local", None, 4),
        ),
        (
            "cp.async.bulk.global.shared::cta.bulk_group [array0], [0], 8;",
            ("abort", "a bulk copy's size is no multiple of 16 bytes", None, 0),
        ),
        ("trap;", ("abort", "trap", None, 0)),
    ],
)
def test_a_fault_has_its_place(body, told):
    fault = launch(body, words(5))
    assert (fault.kind, fault.place, fault.parameter, fault.offset) == told


def test_stores_are_tracked_and_a_load_of_what_none_wrote_is_a_fault():
    data, written = words(4), bytearray(2)
    launch(
        "st.global.u16 [array0+2], 1; st.global.u64 [array0+8], 1;",
        data,
        tracked={"written": written},
    )
    assert written == bytes([0b1100, 0xFF])
    body = "ld.global.u16 %h0, [array0+2]; ld.global.u32 %r0, [array0+4];"
    fault = launch(body, data, tracked={"written": written, "checks_loads": True})
    assert (fault.kind, fault.offset) == ("never written", 4)


def test_a_kernel_is_translated_once(tmp_path, monkeypatch):
    results("mov.u32 %r0, 1;")  # loads the runtime
    runtime.Libraries(build.compiler(), tmp_path).kernel(module("ret;"), Effort.QUICK)
    monkeypatch.setattr(runtime, "to_c", lambda *_, **__: pytest.fail("it was translated again"))
    assert runtime.Libraries(build.compiler(), tmp_path).kernel(module("ret;"), Effort.QUICK).kernel
