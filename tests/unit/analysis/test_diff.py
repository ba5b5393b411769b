"""Pairing variants, and comparing their times and CUDA."""

from dataclasses import replace

import pytest
from support.results import H100, TOOLCHAIN, result, segment

from fusionlab.analysis import diff
from fusionlab.model.result import Time

ONE = result(segment(reads="ab"))
TWO = result(segment(reads="a"), segment(reads="b"))


def measured(us, spread=0.1):
    return Time("measured", us, samples_us=tuple(us + spread * n for n in range(-10, 11)))


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (measured(100), measured(90), "faster"),
        (measured(100), measured(110), "slower"),
        (measured(100), measured(101), "same"),
        (measured(100, spread=3), measured(110, spread=3), "ambiguous"),
        (measured(100, spread=3), measured(100, spread=3), "ambiguous"),
        (Time("measured", 100, samples_us=(100,)), measured(200), "ambiguous"),
        (Time("estimated", 100), measured(200), "not compared"),
        (Time("estimated", 100), Time("estimated", 200), "estimates"),
    ],
)
def test_times_are_judged_by_their_samples(before, after, verdict):
    assert diff.time_verdict(before, after) == verdict


def test_variants_are_matched_on_their_own_machine_first_and_on_any_other_then():
    a100, old = replace(H100, name="a100"), replace(TOOLCHAIN, name="old")
    before = [replace(ONE, gpu=a100), ONE, replace(ONE, case="moved"), replace(ONE, case="gone")]
    after = [TWO, replace(TWO, gpu=a100), replace(ONE, case="moved", gpu=a100, toolchain=old)]
    assert [(pair.before, pair.after) for pair in diff.pairs(before, after)] == [
        (before[1], after[0]),
        (before[0], after[1]),
        (before[2], after[2]),
        (before[3], None),
    ]


def test_generated_names_make_no_difference_in_the_cuda():
    def with_cuda(cuda):
        return result(segment(reads="a", cuda=cuda))

    before = with_cuda("void kernel1(T0) {\nT3[i5] = T0[i5] + 1;")
    renamed = with_cuda("void nvfuser_pointwise_f0_c1_r0_g2(T1) {\nT7[i9] = T1[i9] + 1;")
    changed = with_cuda("void kernel1(T0) {\nT3[i5] = T0[i5] + 2;")
    assert diff.cuda_diff(before, renamed) == ""
    assert diff.cuda_diff(before, changed).endswith("-T#[i#] = T#[i#] + 1;\n+T#[i#] = T#[i#] + 2;")
