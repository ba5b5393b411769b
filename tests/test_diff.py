from dataclasses import replace

import pytest
from support import H100, TOOLCHAIN, fusionlab, result, segment

from fusionlab.analysis import diff
from fusionlab.model.result import Launch, Time
from fusionlab.model.saved import Run, to_json

ONE = result(segment(reads="ab"))
TWO = result(segment(reads="a"), segment(reads="b"))


def measured(us, spread=0.1):
    return Time("measured", us, samples_us=tuple(us + spread * n for n in range(-10, 11)))


def compare(folder, before, after, *options):
    for name, results in (("a.json", before), ("b.json", after)):
        (folder / name).write_text(to_json(Run(tuple(results))))
    return fusionlab(folder, "diff", "a.json", "b.json", *options)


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


def test_a_regression_is_named_and_exits_with_1_when_asked(tmp_path):
    ran = compare(tmp_path, [ONE], [TWO])
    assert ran.status == 0
    assert (
        "| `demo` | 1 → 2 | 2.0 MB | estimate +78% | more kernels, new horizontal-miss |" in ran.out
    )
    assert "| **Schedulers** | pointwise | 2 × pointwise |" in ran.out
    assert compare(tmp_path, [ONE], [TWO], "--fail-on-regression").status == 1
    assert compare(tmp_path, [TWO], [ONE], "--fail-on-regression").status == 0


def test_a_variant_that_stops_running_has_regressed(tmp_path):
    broken = result(status="crash", error="it died")
    ran = compare(tmp_path, [ONE], [broken], "--fail-on-regression")
    assert ran.status == 1
    assert "it died" in ran.out


def test_an_estimate_is_never_compared_with_a_measurement(tmp_path):
    ran = compare(tmp_path, [ONE], [replace(ONE, time=measured(500))], "--fail-on-regression")
    assert ran.status == 0
    assert "an estimate and a measurement are not compared" in ran.out
    assert "%" not in ran.out


def test_a_figure_that_a_version_lacks_is_missing_not_zero(tmp_path):
    known = result(segment(reads="ab", launches=(Launch("generated", registers=32),)))
    assert "| **Registers** | missing | 32 |" in compare(tmp_path, [ONE], [known]).out


def test_generated_names_make_no_difference_in_the_cuda():
    def with_cuda(cuda):
        return result(segment(reads="a", cuda=cuda))

    before = with_cuda("void kernel1(T0) {\nT3[i5] = T0[i5] + 1;")
    renamed = with_cuda("void nvfuser_pointwise_f0_c1_r0_g2(T1) {\nT7[i9] = T1[i9] + 1;")
    changed = with_cuda("void kernel1(T0) {\nT3[i5] = T0[i5] + 2;")
    assert diff.cuda_diff(before, renamed) == ""
    assert diff.cuda_diff(before, changed).endswith("-T#[i#] = T#[i#] + 1;\n+T#[i#] = T#[i#] + 2;")


def test_a_guard_that_compared_nothing_does_not_pass(tmp_path):
    others = [replace(ONE, case=name) for name in "xy"]
    assert compare(tmp_path, [ONE], others).status == 0
    ran = compare(tmp_path, [ONE], others, "--fail-on-regression")
    assert (ran.status, "nothing was compared" in ran.err) == (2, True)


def test_a_report_in_place_of_its_json(tmp_path):
    assert "name the .json file beside it" in fusionlab(tmp_path, "diff", "a.md", "b.md").err
