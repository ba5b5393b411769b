"""Races are found, the same on every run, and what is synchronised raises no alarm."""

import pytest
from support.kernels import launch, words

from fusionlab.results.answers import Rival
from fusionlab.virtual_gpu.executor.runtime import Effort

STORE_OWN = "shl.b32 %r1, thread, 2; st.shared.u32 [%r1], thread;"
LOAD_OTHER = "xor.b32 %r2, %r1, {}; ld.shared.u32 %r0, [%r2];"
NEIGHBOUR, OTHER_WARP = LOAD_OTHER.format(4), LOAD_OTHER.format(128)
# Block 0 stores a word, and block 1 loads it. Each may do something in between.
HANDOVER = """setp.eq.u32 %p0, block, 1; @%p0 bra second;
    st.volatile.global.u32 [array0], 7; {} ret;
    second: {} ld.volatile.global.u32 %r0, [array0];"""
AWAIT = """wait: nanosleep.u32 8; ld.volatile.global.u32 %r1, [array1];
    setp.eq.u32 %p1, %r1, 0; @%p1 bra wait;"""


def new_memory(data):
    return {"written": bytearray(len(data) * data.itemsize // 8 + 1)}


@pytest.mark.parametrize("effort", Effort)
@pytest.mark.parametrize(
    ("body", "is_race"),
    [
        (STORE_OWN + NEIGHBOUR, True),
        (STORE_OWN + "bar.warp.sync -1;" + NEIGHBOUR, False),
        (STORE_OWN + "bar.warp.sync -1;" + OTHER_WARP, True),
        (STORE_OWN + "bar.sync 0;" + OTHER_WARP, False),
        (STORE_OWN + "bar.sync 0;" + OTHER_WARP + "st.shared.u32 [%r1], 99;", True),
        (STORE_OWN + "bar.sync 0;" + OTHER_WARP + "bar.sync 0; st.shared.u32 [%r1], 99;", False),
        (STORE_OWN + "red.shared.add.u32 [256], 0;" + OTHER_WARP, True),
        ("st.shared.u32 [0], thread;", True),
        ("st.shared.u32 [0], 5;", False),  # all store the same
    ],
)
def test_shared_memory_needs_a_barrier_of_the_right_scope(body, is_race, effort):
    fault = launch(body, threads=64, blocks=50, shared=260, effort=effort)
    assert (fault and (fault.kind, fault.place)) == (("race", "shared") if is_race else None)


def test_a_race_between_blocks_names_the_same_two_accesses_on_every_run():
    body = """ld.global.u32 %r0, [own0+4]; bar.sync 0; st.global.u32 [own0], %r0;"""
    (fault,) = {launch(body, words(range(3201)), threads=32, blocks=100) for _ in range(20)}
    assert (fault.kind, fault.parameter, fault.offset, fault.is_store) == ("race", 0, 128, True)
    assert (fault.thread, fault.block) == ((0, 0, 0), (1, 0, 0))
    assert fault.rival == Rival(is_store=False, thread=(31, 0, 0), block=(0, 0, 0))


def test_updates_in_place_are_made_once_although_the_launch_starts_again():
    first, second = words(range(640)), words(range(640))
    body = "".join(
        f"ld.global.u32 %r0, [own{i}]; add.u32 %r0, %r0, 1; st.global.u32 [own{i}], %r0;"
        for i in (0, 1)
    )
    assert launch(body, first, second, threads=64, blocks=10) is None
    assert list(first) == list(second) == list(range(1, 641))


@pytest.mark.parametrize(("value", "kind"), [("block", "race"), ("1", None)])
def test_two_blocks_that_write_one_element_of_an_output_race_if_their_values_differ(value, kind):
    out = words(1000)
    body = f"""setp.eq.u32 %p0, block, 999; selp.b64 %rd0, array0, own0, %p0;
        st.global.u32 [%rd0], {value};"""
    fault = launch(body, out, blocks=1000, tracked=new_memory(out))
    assert (fault and fault.kind) == kind


@pytest.mark.parametrize(
    ("signal", "wait", "kind"),
    [
        ("", "", "race"),
        ("membar.gl; red.global.add.u32 [array1], 1;", AWAIT, None),
        ("st.release.gpu.global.u32 [array1], 1;", AWAIT, None),
        ("red.global.add.u32 [array1], 1;", "", "race"),
    ],
)
def test_a_work_buffer_is_handed_over_only_by_a_signal_that_is_awaited(signal, wait, kind):
    buffer = words(1)
    body = HANDOVER.format(signal, wait)
    fault = launch(body, buffer, words(1), blocks=2, tracked=new_memory(buffer))
    assert (fault and fault.kind) == kind
