"""No estimate, nor the low end of its range, is quicker than the GPU's data sheet allows."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st
from support.results import result, segment, tensor, virtual

from fusionlab.analysis import times
from fusionlab.analysis.times import products
from fusionlab.analysis.times.architectures import speeds_of
from fusionlab.results.answers import BaselineOp, BaselineRun
from fusionlab.results.hardware import Attention, Peaks, Product, Work
from fusionlab.results.result import Launch, SegmentOp
from fusionlab.virtual_gpu import table

seeded = settings(derandomize=True, max_examples=150, deadline=None)
GPUS = st.sampled_from([virtual(name) for name in table.load()])
SCHEDULERS = st.sampled_from(["pointwise", "reduction", "inner_persistent"])
ROUNDING_US = 0.01


def sizes(most_bits):
    """Draw from every order of magnitude alike."""
    return st.integers(0, most_bits - 1).flatmap(lambda bits: st.integers(2**bits, 2 ** (bits + 1)))


def memory_us(size, gpu):
    return (size - gpu.hardware.l2_bytes) / gpu.peak_gb_s / 1e3


def assert_no_quicker(time, *least_us):
    assert max(least_us) - ROUNDING_US <= time.low_us <= time.us <= time.high_us


@st.composite
def kernels(draw):
    floats, doubles = draw(sizes(34)), draw(st.just(0) | sizes(28))
    work = Work(floats + doubles, float_slots=floats, double_slots=doubles, resident_blocks=500)
    launch = Launch("generated", grid=(draw(sizes(20)),), block=(128,), work=work)
    reads = [tensor("T0", draw(sizes(34)))]
    needs = draw(st.sampled_from([(), (0,)]))
    return segment(draw(SCHEDULERS), reads, launches=(launch,), needs=needs)


@seeded
@given(gpu=GPUS, members=st.lists(kernels(), min_size=1, max_size=3))
def test_a_generated_or_merged_kernel(gpu, members):
    one, size = members[0], sum(each.bytes for each in members)
    if members[1:]:
        one = segment("merged", bytes=size, members=tuple(members))
    works, peaks = [each.launches[0].work for each in members], gpu.hardware.peaks
    assert_no_quicker(
        times.with_estimates(replace(result(gpu=gpu), segments=(one,))).time,
        memory_us(size, gpu),
        sum(each.float_slots for each in works) * 32 * 2 / peaks.float_gflops / 1e3,
        sum(each.double_slots for each in works) * 32 * 2 / peaks.double_gflops / 1e3,
    )


@seeded
@given(gpu=GPUS, size=sizes(34), op=st.sampled_from(["add", "sum", "argsort"]), threads=sizes(24))
def test_a_kernel_of_which_only_the_bytes_are_known(gpu, size, op, threads):
    reads, ops = [tensor("T0", size)], (SegmentOp(op),)
    by_aten = segment("expr_eval", reads, ops=ops, launches=(Launch("aten", "", (threads,), (1,)),))
    in_model = BaselineRun((BaselineOp(op, size, 1, 0, threads=(threads,)),), None)
    for one in (segment(reads=reads), by_aten):
        assert_no_quicker(result(one, gpu=gpu).time, memory_us(size, gpu))
    assert_no_quicker(times.baseline(in_model, None, gpu).time, memory_us(size, gpu))


@seeded
@given(
    gpu=GPUS,
    dtype=st.sampled_from([("half", 2), ("float", 4), ("double", 8)]),
    shape=st.tuples(sizes(6), sizes(16), sizes(16), sizes(18)),
    is_rough=st.booleans(),
)
def test_a_product(gpu, dtype, shape, is_rough):
    (name, width), (batch, m, n, k) = dtype, shape
    assert_no_quicker(
        products.product(Product(name, *shape, is_rough), speeds_of(gpu)),
        memory_us(width * batch * (m * k + k * n + m * n), gpu),
        2 * batch * m * n * k / getattr(gpu.hardware.peaks, f"{name}_gflops") / 1e3,
    )


@seeded
@given(gpu=GPUS, shape=st.tuples(sizes(9), sizes(16), sizes(18), sizes(8)), is_causal=st.booleans())
def test_attention(gpu, shape, is_causal):
    heads, queries, keys, size = shape
    flops = 4 * heads * queries * keys * size / (2 if is_causal else 1)
    assert_no_quicker(
        products.attention(Attention("half", heads, *shape, is_causal), speeds_of(gpu)),
        memory_us(2 * 2 * heads * (queries + keys) * size, gpu),
        flops / gpu.hardware.peaks.half_gflops / 1e3,
    )


@settings(seeded, max_examples=20)
@given(gpu=GPUS)
def test_a_gpu_whose_row_has_no_peaks_is_held_to_its_float_lanes(gpu):
    older = replace(gpu, hardware=replace(gpu.hardware, peaks=Peaks()))
    work = Work(10**9, float_slots=10**9, resident_blocks=10**4)
    one = segment(launches=(Launch("generated", grid=(10**4,), work=work),))
    data_sheet_us = 10**9 * 32 * 2 / gpu.hardware.peaks.float_gflops / 1e3
    assert_no_quicker(result(one, gpu=older).time, 0.99 * data_sheet_us)
