"""What must hold on every toolchain. `nox -s cuda` picks one through FUSIONLAB_TEST_ON."""

import os
import shlex

import pytest
from support import DATA, ROOT
from support.command import found, fusionlab, launches, run, run_cases, schedulers

ON = shlex.split(os.environ.get("FUSIONLAB_TEST_ON", ""))
IS_FROM_2023 = "cu121-torch21" in ON
REPROS = ["dependent", "disconnected", "early_2023", "fusion_object", "late_2023", "subclass"]


@pytest.fixture(scope="module")
def ran(folder):
    repros = [DATA / "repros" / f"{name}.py" for name in REPROS]
    return run(folder, ROOT / "cases" / "bart_attn.py", *repros, "--dtype", "half", *ON)


def test_one_case_file_and_every_spelling_run(ran):
    assert [result["error"] for result in ran.results] == [None] * (2 + len(REPROS))
    assert ran.status == IS_FROM_2023  # where subclass.py stops, for want of a profiler


def test_the_bart_views_are_three_kernels_in_2023_and_two_since(ran):
    views = ran["qkv_views"]
    assert len(launches(views)) == (3 if IS_FROM_2023 else 2)
    assert len({op["line"] for each in views["segments"] for op in each["ops"]} - {None}) == 8
    miss = found(views)[0]
    assert (miss["launches_saved"], miss["can_merge"]) == (
        (2, False) if IS_FROM_2023 else (1, True)
    )
    assert schedulers(ran["softmax_bias"]) == ["inner_persistent"]


def test_every_kernel_has_its_figures_and_every_cut_its_reason(ran):
    for result in ran.results:
        for launch in launches(result, "generated"):
            assert launch["registers"] and launch["grid"] and launch["vector_width"]
    assert ran["dependent"]["cuts"][0]["reason"]["source"] == "refused"


def test_a_kernel_with_a_second_output_is_tied_to_its_segment(tmp_path):
    selection = ["-k", "forward", "--dtype", "half", "--param", "width=4096"]
    result = run(tmp_path, ROOT / "cases" / "rms_norm.py", *selection, *ON)["forward"]
    assert (schedulers(result), len(launches(result))) == (["inner_persistent"], 1)


def test_a_reports_script_is_in_the_toolchains_own_spelling(ran, tmp_path):
    softmax = ran["softmax_bias"]
    assert f"from {softmax['toolchain']['module']} import" in softmax["script"]
    (tmp_path / "again.py").write_text(softmax["script"])
    assert schedulers(run(tmp_path, "again.py", *ON)["softmax_bias"]) == ["inner_persistent"]


def test_an_op_that_a_version_lacks_is_named_as_missing(tmp_path):
    body = """
    @case
    def product(fd):
        inputs = [cuda(64, 32), cuda(16, 32)]
        fd.add_output(fd.ops.linear(*map(fd.from_pytorch, inputs)))
        return inputs
    """
    result = run_cases(tmp_path, body, *ON)["product"]
    if IS_FROM_2023:
        assert result["error"].startswith("the op linear is missing from nvFuser 0.1.1")
    else:
        assert len(launches(result, "library")) == 1


def test_doctor_finds_no_problem(ran):
    checked = fusionlab(ran.folder, "doctor", *ON)
    assert checked.status == 0, checked.out
    assert f"nvFuser {ran.results[0]['toolchain']['nvfuser']} on a " in checked.out
    assert "of a row sum" in checked.out


def test_a_hand_schedule_in_the_old_spelling_runs(tmp_path):
    ran = run(tmp_path, DATA / "old_schedule.py", *ON)
    if IS_FROM_2023:  # its `execute` runs both schedules, and returns the automatic one's outputs
        assert [result["plan"] for result in ran.results] == ["nvfuser"]
        assert "`--toolchain cu128-torch29` runs yours alone" in ran.page
        return
    automatic, by_hand = ran.results
    assert (ran.status, automatic["plan"], by_hand["plan"]) == (0, "nvfuser", "manual")
    assert [launch["block"] for launch in launches(by_hand)] == [[1, 1, 1]]
