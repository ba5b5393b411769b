"""Estimating kernels, and adding their times up."""

import csv
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DATA
from support.programs import Sketch
from support.results import H100, result, segment, tensor, virtual

from fusionlab.analysis import times
from fusionlab.analysis.times import architectures
from fusionlab.analysis.times.architectures import speeds_of
from fusionlab.results.answers import BaselineOp, BaselineRun
from fusionlab.results.hardware import Work
from fusionlab.results.result import Launch, SegmentOp, Time

LAUNCH_US = speeds_of(H100).launch_us
USUAL = Work(slots=10**6, resident_blocks=2112, warp_slots=50, round_trips=1)


def kernel(megabytes=100, blocks=10_000, spill_bytes=0, read=None, **work):
    launch = Launch(
        "generated",
        grid=(blocks, 1, 1),
        block=(128, 1, 1),
        spill_bytes=spill_bytes,
        work=replace(USUAL, **work),
    )
    return segment(reads=[read or tensor("T0", int(megabytes * 1e6))], launches=(launch,))


def timed(one):
    return result(one).segments[0]


def test_the_range_holds_the_share_of_reported_times_that_the_docs_state():
    gpu = replace(virtual("a100"), peak_gb_s=1935)
    held = []
    for row in csv.DictReader((DATA / "kernel-times.csv").read_text().splitlines()):
        moved = tensor("T0", int(float(row["megabytes"]) * 1e6))
        time = result(segment(row["scheduler"], [moved]), gpu=gpu).time
        held.append(time.low_us <= float(row["microseconds"]) <= time.high_us)
    assert (sum(held), len(held)) == (19, 21)


@pytest.mark.parametrize(
    ("one", "bound", "us"),
    [
        (kernel(), "memory", 100e6 / 3352.3e3 / 0.88),
        (kernel(slots=10**9), "instructions", 1e9 / 132 / 3 / 1980),
        (kernel(special_slots=10**8), "instructions", 2e8 / 132 / 1980),
        (kernel(blocks=10**6, resident_blocks=10**6), "blocks", 1e6 / 0.75 / 1980),
        (kernel(0.001, blocks=1, slots=9, warp_slots=0), "launch", 0),
        (kernel(1, blocks=4, slots=99, warp_slots=0, round_trips=101), "latency", 100 * 0.348),
    ],
)
def test_a_kernel_takes_its_launch_and_the_greatest_of_its_times(one, bound, us):
    found = timed(one)
    assert (found.bound, found.time.us) == (bound, pytest.approx(LAUNCH_US + us, abs=0.02))


def test_few_resident_blocks_cannot_hide_their_latency():
    assert [timed(kernel(resident_blocks=n, round_trips=2)).bound for n in (2112, 132)] == [
        "memory",
        "latency",
    ]


def test_a_reduction_across_blocks_pays_for_waiting_and_for_its_last_sum():
    alone, synced, summed = (
        timed(kernel(**work)).time.us
        for work in ({}, {"grid_syncs": 1}, {"grid_syncs": 1, "final_trips": 50})
    )
    assert alone + 1 < synced < summed - 5


def test_unused_parts_of_sectors_cost_their_time():
    strided = tensor("T0", 10**8, sector_bytes=4 * 10**8)
    assert timed(kernel(read=strided)).time.us == timed(kernel(400)).time.us


def test_the_range_of_a_kernel_that_was_not_counted_is_wider():
    counted, uncounted = timed(kernel()).time, timed(segment(reads=[tensor("T0", 10**8)])).time
    assert uncounted.us == counted.us
    assert uncounted.low_us < counted.low_us and uncounted.high_us > 1.5 * counted.high_us


def test_a_note_names_the_segments_that_were_not_counted():
    mixed = result(kernel(), segment(reads="a"), segment("expr_eval", origin="aten"))
    (note,) = times.with_note_on_uncounted(mixed, ["it loops for ever"]).notes
    assert "of segment 1 were not counted, as it loops for ever." in note
    assert times.with_note_on_uncounted(result(kernel()), []).notes == ()


def test_the_range_reaches_down_to_a_warm_l2_only_where_the_data_fits():
    fits, large = (timed(kernel(megabytes)).time for megabytes in (40, 400))
    assert fits.low_us / fits.us < 0.6 and large.low_us / large.us == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("megabytes", "fields", "saved"),
    [(10, {}, 1 / 3), (60, {}, 0), (10, {"role": "input"}, 0), (10, {"base": "an input"}, 0)],
)
def test_what_an_earlier_segment_wrote_comes_from_l2_if_it_fits(megabytes, fields, saved):
    size = megabytes * 10**6
    reads = [tensor("T0", size, **fields), tensor("T1", size, role="input")]
    add = segment(reads=reads, outputs=(tensor("T2", size),))
    first, later = result(add, replace(add, needs=(0,))).segments
    found = (later.time.us - LAUNCH_US) / (first.time.us - LAUNCH_US)
    assert found == pytest.approx(1 - saved, abs=0.01)


def test_a_readers_own_traffic_pushes_its_operand_out_of_l2():
    reads = [tensor("T0", 10**7), tensor("T1", 10**8, role="input")]
    add = segment(reads=reads, outputs=(tensor("T2", 10**8),))
    first, later = result(add, replace(add, needs=(0,))).segments
    assert later.time.us == first.time.us


def test_the_range_holds_a_tiny_kernels_duration_in_a_trace():
    """An add of 23 kB takes 1.44 µs on an H100, in the test traces of AMD-AGI/TraceLens (MIT)."""
    time = times.baseline(BaselineRun((BaselineOp("add", 23_040, 1, 0),), None), None, H100).time
    assert time.low_us < 1.44 < time.us


def test_eager_finds_in_l2_what_it_wrote_but_not_its_inputs():
    def us(is_chain):
        sketch = Sketch()
        x = sketch.tensor(10**6, 2, dtype="float")
        y = sketch.op("exp", x)
        program = sketch.program(y, sketch.op("neg", y if is_chain else x))
        ops = tuple(BaselineOp(op.name, 16 * 10**6, 1, 0, i) for i, op in enumerate(program.ops))
        return times.baseline(BaselineRun(ops[1:], None), program, H100).time.us - 2 * LAUNCH_US

    assert us(is_chain=True) == pytest.approx(0.75 * us(is_chain=False), rel=0.01)


def test_in_a_model_atens_add_finds_an_operand_in_l2():
    by_aten, by_triton = (
        times.baseline(BaselineRun((op,), None), None, H100).time.us - LAUNCH_US
        for op in (BaselineOp("add", 3 * 10**7, 1, 0, scheduler=s) for s in (None, "pointwise"))
    )
    assert by_aten == pytest.approx(2 / 3 * by_triton, rel=0.01)


def test_the_stake_of_spills_is_the_time_that_they_add():
    spilling = result(kernel(spill_bytes=200))
    (finding,) = spilling.findings
    assert finding.stake_us == pytest.approx(spilling.time.us - result(kernel()).time.us, abs=0.02)
    assert finding.stake_us > 10


def test_the_stake_of_scalar_accesses_leaves_the_bytes_and_the_arithmetic():
    def stake(**work):
        one = kernel(read=tensor("T0", 10**8, vector_width=1), **work)
        found = result(one)
        return found.time.us - found.findings[0].stake_us

    assert stake(slots=10**8) == pytest.approx(result(kernel()).time.us, abs=0.02)
    assert stake(special_slots=10**8) == pytest.approx(LAUNCH_US + 2e8 / 132 / 1980, abs=0.02)


COUNTS = st.integers(0, 10**10)


@settings(derandomize=True, max_examples=60)
@given(
    work=st.fixed_dictionaries(dict.fromkeys(["slots", "sectors", "l2_sectors"], COUNTS)),
    more=st.sampled_from(sorted(vars(USUAL).keys() - {"resident_blocks"})),
    blocks=st.integers(1, 10**6),
)
def test_more_work_never_takes_less_time(work, more, blocks):
    before = timed(kernel(blocks=blocks, spill_bytes=8, **work)).time
    work[more] = 2 * work.get(more, getattr(USUAL, more)) + 1
    after = timed(kernel(blocks=blocks, spill_bytes=8, **work)).time
    assert before.low_us < before.us <= after.us < after.high_us


@pytest.mark.parametrize(
    ("capability", "listed"),
    [((8, 6), (8, 9)), ((10, 3), (10, 0)), ((12, 1), (12, 0)), ((15, 0), (12, 0))],
)
def test_an_unlisted_architecture_takes_the_nearest(capability, listed):
    assert architectures.nearest(capability) == listed


def by_aten(op, *threads, read=None):
    launches = tuple(Launch("aten", grid=(each,), block=(1,)) for each in threads)
    reads = [read or tensor("T0", 10**8)]
    return timed(segment("expr_eval", reads, ops=(SegmentOp(op, 1, 1),), launches=launches))


def test_few_threads_of_atens_are_bound_by_latency():
    serial, parallel = by_aten("cumsum", 2), by_aten("cumsum", 10**6)
    assert (serial.bound, parallel.bound) == ("latency", "memory")
    assert serial.time.us > 1000 * parallel.time.us


def test_a_sort_moves_its_bytes_in_each_large_kernel():
    sort, scan = by_aten("argsort", 32, *[10**6] * 4), by_aten("cumsum", 10**6)
    assert sort.time.us == pytest.approx(4 * scan.time.us, rel=0.03)


def test_atens_gather_pays_a_sector_for_each_element_of_a_large_table():
    picked = by_aten("gather", 10**7, read=tensor("T0", 10**8, base_bytes=10**10))
    assert picked.time.us == by_aten("gather", 10**7, read=tensor("T0", 8 * 10**8)).time.us


def test_views_take_no_time():
    assert result(segment("expr_eval", origin=None)).time.us == 0


def test_the_hosts_time_changes_no_estimate_and_no_finding():
    apart = result(kernel(), segment(reads="b"))
    with_host = times.with_estimates(apart, (900.0, 5000.0, 800.0))
    assert with_host.time.host_us == 900
    assert replace(with_host.time, host_us=None, host_samples_us=()) == apart.time


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (Time("estimated", 10, host_us=11), True),
        (Time("estimated", 10, host_us=9), False),
        (Time("estimated", 10), False),
        (Time("estimated", 0, host_us=9), False),
        (Time("estimated", 10, host_us=11, unknown_calls=1), False),
        (Time("measured", 10, host_us=11, includes_host=True), False),
    ],
)
def test_the_host_bounds_a_fusion_only_if_it_exceeds_the_gpus_whole_time(time, expected):
    assert times.is_bound_by_host(time) == expected
