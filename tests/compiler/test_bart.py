"""The README's first command, and the question that it answers."""

import os
import re
import subprocess

import pytest
from support import ROOT
from support.command import found, fusionlab, launches, run, schedulers

CASES = ROOT / "cases" / "bart_attn.py"
ELEMENTS = 8 * 1024 * 1024


@pytest.fixture(scope="module")
def bart(folder):
    return run(folder, CASES)


@pytest.fixture(scope="module")
def views(bart):
    return bart.results[1]


def test_results_stand_in_the_order_of_the_file_then_of_the_parameters(bart):
    assert bart.status == 0
    assert [(result["case"], result["params"]["dtype"]) for result in bart.results] == [
        (case, dtype)
        for case in ("qkv_views", "softmax_bias")
        for dtype in ("float", "half", "bfloat16")
    ]


def test_the_views_are_two_kernels_with_a_miss_between_them(views):
    assert schedulers(views) == ["expr_eval", "pointwise", "pointwise"]
    assert [len(segment["launches"]) for segment in views["segments"]] == [0, 1, 1]
    assert [segment["bytes"] for segment in views["segments"]] == [0, 4 * ELEMENTS, 4 * ELEMENTS]
    (miss,) = found(views)
    assert (miss["segments"], miss["relation"]) == ([1, 2], "independent")
    assert (miss["launches_saved"], miss["bytes_saved"], miss["stake_us"]) == (1, 0, 2.0)
    assert miss["share"] == pytest.approx(2.0 / views["time"]["us"], rel=0.01)


def test_all_eight_ops_have_their_own_line(views):
    source = CASES.read_text().splitlines()
    ops = [op for segment in views["segments"] for op in segment["ops"]]
    assert len({op["line"] for op in ops}) == len(ops) == 8
    assert all(f"fd.ops.{op['op']}(" in source[op["line"] - 1] for op in ops)


def test_a_launch_has_the_compilers_figures(views):
    launch = launches(views)[0]
    assert (launch["grid"], launch["block"]) == ([8192, 1, 1], [128, 1, 1])
    assert (launch["registers"], launch["spill_bytes"], launch["vector_width"]) == (14, 0, 8)
    assert f"__global__ void {launch['name']}(" in views["segments"][1]["cuda"]
    assert 0 < views["segments"][1]["compile_s"] < views["compile_s"]


def test_the_softmax_is_one_kernel_in_every_dtype(bart):
    for result in bart.results[3:]:
        assert schedulers(result) == ["inner_persistent"]
        assert len(launches(result)) == 1
        assert not found(result)
        assert result["segments"][0]["outputs"][0]["dtype"] == "float"


def test_the_softmax_in_half_returns_float_and_so_moves_half_as_much_again(bart):
    assert not found(bart.results[3], "wide-output")
    (wide,) = found(bart.results[4], "wide-output")
    assert "would move 268 MB less" in wide["summary"]
    assert wide["bytes_saved"] == 128 * 1024 * 1024 * 2


def test_eager_is_beside_it_and_no_value_is_claimed(bart):
    softmax = bart.results[3]
    assert (softmax["eager"]["kernels"], softmax["eager"]["time"]["kind"]) == (6, "estimated")
    assert softmax["eager"]["time"]["us"] > 3 * softmax["time"]["us"]
    assert {result["check"]["outcome"] for result in bart.results} == {"not computed"}


def test_peak_memory_counts_inputs_and_outputs_but_not_views(views):
    assert views["peak_bytes"] == 5 * ELEMENTS * 2


def test_a_virtual_run_shows_nothing_as_measured(bart):
    assert all(result["time"]["kind"] == "estimated" for result in bart.results)
    assert all(launch["us"] is None for result in bart.results for launch in launches(result))
    assert "measured" not in (bart.report + bart.err).lower()
    assert "times marked ~ are estimates" in bart.err


def test_the_json_names_the_machine(views):
    gpu = {"name": "h100", "virtual": True, "title": "H100 SXM", "peak_gb_s": 3352.3}
    assert gpu.items() <= views["gpu"].items()
    assert views["gpu"]["hardware"]["sms"] == 132
    expected = {
        "name": "cu128-torch210",
        "nvfuser": "0.2.36.dev20260301",
        "torch": "2.10.0",
        "cuda": "12.8",
    }
    assert expected.items() <= views["toolchain"].items()


def test_no_path_of_this_machine_is_saved(bart):
    for text in (bart.out, bart.report):
        assert str(ROOT) not in text
        assert str(bart.folder) not in text


def test_report_renders_the_same_from_the_json(bart, tmp_path):
    saved = bart.folder / "reports" / "bart_attn-h100-no-values.json"
    assert saved.read_text() == bart.out
    again = fusionlab(tmp_path, "report", saved, "--out", "reports")
    assert again.report == bart.report


def test_the_reports_script_runs_on_nvfuser_alone(bart, toolchain_python, virtual_h100):
    script = re.search(r"```python\n(.*?)```", bart.report, re.S)[1]
    done = subprocess.run(
        [toolchain_python, "-c", script],
        env={**os.environ, **virtual_h100, "NVFUSER_DUMP": "segmented_fusion"},
        cwd=bart.folder,
        capture_output=True,
        text=True,
        check=True,
    )
    assert re.findall(r"^g\{\((\w+)\)", done.stdout, re.M) == [
        "expr_eval",
        "pointwise",
        "pointwise",
    ]


def test_a_job_launchers_rank_changes_nothing(tmp_path):
    rank = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}
    ran = run(tmp_path, CASES, "--dtype", "half", "-k", "qkv", "--timeout", "60", env=rank)
    assert len(launches(ran["qkv_views"])) == 2


def test_fail_on_turns_a_finding_into_status_1(tmp_path):
    ran = run(tmp_path, CASES, "--dtype", "FP16", "-k", "qkv", "--fail-on", "horizontal-miss")
    assert ran.status == 1
    assert [result["params"] for result in ran.results] == [{"dtype": "half"}]
