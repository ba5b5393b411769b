"""Estimating matrix products and attention."""

from dataclasses import replace

import pytest
from support.programs import Sketch
from support.results import H100, result, segment, virtual

from fusionlab.analysis import times
from fusionlab.analysis.times import products
from fusionlab.analysis.times.architectures import speeds_of
from fusionlab.report.pages import ListLimit
from fusionlab.report.sections import variant
from fusionlab.results.answers import BaselineOp, BaselineRun
from fusionlab.results.hardware import Attention, Peaks, Product
from fusionlab.results.result import SegmentOp

LONG = Attention("bfloat16", 64, 64, 8192, 8192, 128)


def program_of(name, *operands, dtype="half", **constants):
    sketch = Sketch()
    tensors = [sketch.tensor(*shape, dtype=dtype) for shape in operands]
    scalars = {key: sketch.scalar("define_scalar", value) for key, value in constants.items()}
    return sketch.program(sketch.op(name, *tensors, **scalars))


def by_library(program, gpu=H100, origin="library"):
    op = SegmentOp(program.ops[-1].name, 3, len(program.ops) - 1)
    return result(segment("expr_eval", "a", origin=origin, ops=(op,)), program=program, gpu=gpu)


@pytest.mark.parametrize(
    ("name", "first", "second", "sizes"),
    [
        ("matmul", (2, 3), (3, 5), (1, 2, 5, 3)),
        ("matmul", (7, 2, 3), (3, 5), (1, 14, 5, 3)),
        ("matmul", (2, 3), (7, 3, 5), (7, 2, 5, 3)),
        ("matmul", (4, 1, 2, 3), (7, 3, 5), (28, 2, 5, 3)),
        ("matmul", (3,), (3,), (1, 1, 1, 3)),
        ("linear", (7, 2, 3), (5, 3), (1, 14, 5, 3)),
        ("grouped_mm", (64, 3), (8, 3, 5), (8, 8, 5, 3, True)),
    ],
)
def test_a_products_sizes_come_from_its_operands(name, first, second, sizes):
    program = program_of(name, first, second)
    assert products.of_op(program.ops[-1], program) == Product("half", *sizes)


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_is_causal_if_its_scalar_says_so(is_causal):
    program = program_of("sdpfa_fwd", (2, 8, 5, 64), *[(2, 2, 7, 64)] * 2, is_causal=is_causal)
    found = products.of_op(program.ops[-1], program)
    assert found == Attention("half", 16, 4, 5, 7, 64, is_causal)


@pytest.mark.parametrize(
    ("sizes", "bound"),
    [
        ((8192, 8192, 8192), "arithmetic"),
        ((1, 16384, 8192), "memory"),
        ((64, 64, 64), "launch"),
        ((64, 64, 2**20), "memory"),
        ((1, 1, 2**24), "memory"),
    ],
)
def test_a_product_takes_little_more_than_its_bound(sizes, bound):
    m, n, k = sizes
    found = products.product(Product("half", 1, m, n, k), speeds_of(H100))
    least = max(2 * m * n * k / 989.4e6, 2 * (m * k + k * n + m * n) / 3352.3e3, 4)
    assert (found.bound, least < found.us < 1.6 * least) == (bound, True)


def test_a_float_vector_is_not_padded_to_a_tile():
    assert products.product(Product("float", 1, 1, 1024, 8192), speeds_of(H100)).bound == "memory"


def test_a_shared_operand_comes_from_l2_if_it_fits_there():
    def us(side, is_shared):
        moved = 2 * side * (side + 2 * 64 * 8) if is_shared else None
        return products.product(Product("half", 64, side, 8, side), speeds_of(H100), moved).us

    assert us(4096, True) < 0.6 * us(4096, False) and us(8192, True) == us(8192, False)


def test_a_product_takes_at_least_the_time_of_its_tensors():
    found = products.product(Product("half", 1, 4096, 4096, 1024), speeds_of(H100), 2 * 10**9)
    assert (found.bound, found.us > 2e9 / 3352.3e3) == ("memory", True)


def test_rows_that_are_not_aligned_slow_a_product_and_widen_its_range():
    odd, even = (
        products.product(Product("half", 1, 8192, n, 768), speeds_of(H100)) for n in (50257, 50304)
    )
    assert odd.us > 2 * even.us and odd.low_us == pytest.approx(even.low_us, rel=0.01)


@pytest.mark.parametrize(
    ("sizes", "us"),
    [((1, 141, 2048, 512), 6.1), ((1, 141, 30522, 512), 41.3), ((96, 3137, 64, 3137), 1693.7)],
)
def test_a_product_takes_about_its_time_in_a_traced_model(sizes, us):
    """The times are from the test traces of AMD-AGI/TraceLens (MIT), and among those fitted."""
    found = products.product(Product("bfloat16", *sizes), speeds_of(H100))
    assert found.us == pytest.approx(us, rel=0.1)


def test_a_cold_products_range_holds_the_repeated_one():
    shape, speeds = Product("half", 1, 64, 64, 64), speeds_of(H100)
    cold, repeated = products.product(shape, speeds), products.repeated_product(shape, speeds)
    assert cold.low_us < repeated.us < cold.us - 1


def test_a_long_k_is_split_among_idle_sms_for_the_cost_of_a_second_kernel():
    short, long, longer = (
        products.product(Product("half", 1, 64, 64, k), speeds_of(H100)).us
        for k in (256, 4096, 12288)
    )
    assert short + 2 < long <= longer < long + 1


def test_one_query_over_many_keys_takes_about_the_time_of_its_bytes():
    found = products.attention(Attention("half", 8, 8, 1, 2**17, 128), speeds_of(H100))
    assert found.bound == "memory" and found.us < 1.5 * 2**29 / 3352.3e3


def test_causal_attention_takes_half_and_the_backward_two_and_a_half_times():
    full, causal, backward = (
        products.attention(replace(LONG, **change), speeds_of(H100)).us
        for change in ({}, {"is_causal": True}, {"is_backward": True})
    )
    assert (causal / full, backward / full) == pytest.approx((0.5, 2.5), rel=0.03)


def test_attentions_range_holds_the_best_kernel_and_a_slower_one():
    best, usual = (
        each(LONG, speeds_of(H100)) for each in (products.best_attention, products.attention)
    )
    assert usual.low_us < best.us < usual.us / 1.5


def test_the_eager_baseline_has_the_same_time_for_the_same_product():
    program = program_of("matmul", (512, 256), (256, 4096))
    run = BaselineRun((BaselineOp("matmul", 10**6, kernels=0, library_calls=1, index=2),), None)
    assert times.baseline(run, program, H100).time == by_library(program).time
    assert by_library(program).time.us > 0


def test_a_gpu_without_peaks_gives_a_product_no_time_and_the_report_says_why():
    older = replace(H100, hardware=replace(H100.hardware, peaks=Peaks()))
    found = by_library(program_of("matmul", (64, 64), (64, 64)), older)
    assert (found.time.us, found.time.unknown_calls) == (None, 1)
    assert "has no peaks of arithmetic" in str(list(variant.parts(found, "it", ListLimit())))


def test_a_dtype_that_the_gpu_has_no_peak_for_gets_no_time():
    program = program_of("matmul", (64, 64), (64, 64), dtype="bfloat16")
    assert by_library(program, virtual("v100")).time.us is None


def test_a_library_call_that_is_no_known_product_is_left_out_of_the_total():
    found = result(segment("expr_eval", "a", origin="library"), segment(reads="b", needs=(0,)))
    assert (found.time.us, found.time.unknown_calls) == (found.segments[1].time.us, 1)
