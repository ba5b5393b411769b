"""What `diff` calls a regression, and the options and CUDA that differ."""

from dataclasses import replace

import pytest
from support.programs import Sketch
from support.results import measured, result, segment, tensor, virtual

from fusionlab.analysis import diff
from fusionlab.analysis.diff import cuda_diff
from fusionlab.results.result import Check, Finding, Launch, Time

ONE = result(segment(reads="ab"))


@pytest.mark.parametrize(
    ("megabytes", "us", "regressions"),
    [
        (70, 100, []),
        (99, 100, ["new register-spill"]),
        (70, 150, ["slower", "new register-spill"]),
    ],
)
def test_a_new_finding_is_excused_by_clearly_fewer_bytes_in_no_more_time(
    megabytes, us, regressions
):
    def moving(megabytes, us, spill_bytes):
        launches = (Launch("generated", grid=(10**5,), block=(128,), spill_bytes=spill_bytes),)
        found = result(segment(reads=[tensor("T0", megabytes * 10**6)], launches=launches))
        return replace(found, time=measured(us))

    pair = diff.Pair(moving(100, 100, spill_bytes=0), moving(megabytes, us, spill_bytes=8))
    assert (pair.regressions(), pair.is_improvement()) == (regressions, not regressions)


@pytest.mark.parametrize(
    ("earlier", "regressions"),
    [(Check("equal", errors=(1e-7,)), ["new overflow"]), (Check("not computed"), [])],
)
def test_an_overflow_is_new_only_if_it_was_looked_for_and_fewer_bytes_do_not_excuse_it(
    earlier, regressions
):
    narrower = result(segment(reads="a"))
    overflowing = replace(narrower, findings=(Finding("overflow", (0,), cause="cast"),))
    assert diff.Pair(replace(ONE, check=earlier), overflowing).regressions() == regressions


def taking(us, **fields):
    return replace(ONE, time=Time("estimated", us, 0.8 * us, 1.5 * us, **fields))


@pytest.mark.parametrize(
    ("before", "after", "regressions"),
    [
        (taking(100), taking(200), ["slower, as estimated"]),
        (taking(100), taking(180), []),
        (taking(100, unknown_calls=1), taking(200), []),
        (taking(100), replace(taking(200), gpu=virtual("t4")), []),
        (taking(100, host_us=5), taking(100, host_us=5000), []),
    ],
)
def test_an_estimate_regresses_only_past_the_whole_earlier_range(before, after, regressions):
    assert diff.Pair(before, after).regressions() == regressions


def test_options_differ_by_their_sets_of_values():
    def with_options(**options):
        return replace(ONE, program=replace(Sketch().program(), **options))

    before = with_options(disable=("fma", "magic_zero"), enable=("id_model",))
    after = with_options(disable=("magic_zero", "fma"), variables={"NVFUSER_MAX_REG_COUNT": "32"})
    assert diff.Pair(before, after).changed_options() == [
        ("NVFUSER_ENABLE", "id_model", ""),
        ("NVFUSER_MAX_REG_COUNT", "", "32"),
    ]


def test_generated_names_make_no_difference_in_the_cuda_but_are_shown():
    def with_cuda(cuda):
        return result(segment(reads="a", cuda=cuda))

    before = with_cuda("void kernel1(T0) {\nT3[i5] = T0[i5] + 1;")
    renamed = with_cuda("void nvfuser_pointwise_f0_c1_r0_g2(T1) {\nT7[i9]\n  = T1[i9] + 1;")
    changed = with_cuda("void kernel1(T0) {\nT4[i5] = T0[i5] + 2;")
    assert cuda_diff(before, renamed) == ""
    assert cuda_diff(before, changed).endswith("-T3[i5] = T0[i5] + 1;\n+T4[i5] = T0[i5] + 2;")
