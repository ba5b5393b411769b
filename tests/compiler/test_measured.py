"""The code that measures on real GPUs, end to end, on a virtual one with a scripted clock."""

import statistics
import subprocess
import sys

import pytest
from support import ROOT
from support.command import FIRST, fusionlab, launches, run_cases, schedulers, write_cases

from fusionlab.jobs import CompareModule, ReadBits
from fusionlab.results.answers import Bits
from fusionlab.targets.target import Target

BODY = """
@case
def chain(fd):
    a, b = cuda(512, 256), cuda(256, 128)
    product = fd.ops.matmul(fd.ops.exp(fd.from_pytorch(a)), fd.from_pytorch(b))
    fd.add_output(fd.ops.mul(fd.ops.sum(product, [1]), 0.0))  # as memory that nothing wrote
    return [a, b]
"""
APART = """
@case
def apart(fd):
    inputs = [cuda(100, 33), cuda(700)]
    for x in inputs:
        fd.add_output(fd.ops.mul(fd.ops.tanh(fd.from_pytorch(x)), 0.0))
    return inputs
"""
KERNELS_US, GAPS_US = 10 + 50 + 30, 3 * 1.5


def measure(folder, python, **env):
    return run_cases(folder, BODY, "--python", python, gpu="cuda:0", env=env)


@pytest.fixture(scope="module")
def ran(folder, scripted_python):
    return measure(folder, scripted_python)


def test_the_span_is_behind_a_held_stream_with_l2_flushed_and_no_dump_on(ran):
    time = ran["chain"]["time"]
    assert ran["chain"]["gpu"]["virtual"] is False
    assert (time["kind"], time["us"]) == ("measured", KERNELS_US + GAPS_US)
    assert (time["low_us"], time["high_us"]) == (time["us"], time["us"] + 4)
    assert len(time["samples_us"]) >= 20
    assert set(time["samples_us"]) == {time["us"], time["us"] + 4}
    assert time["host_us"] == pytest.approx(statistics.median(time["host_samples_us"]), abs=0.01)


def test_every_launch_has_its_own_duration(ran):
    assert [(launch["origin"], launch["us"]) for launch in launches(ran["chain"])] == [
        ("generated", 10),
        ("library", 50),
        ("generated", 30),
    ]
    assert [segment["time"]["us"] for segment in ran["chain"]["segments"]] == [10, 50, 30]


def test_the_report_calls_it_measured(ran):
    assert "| `chain` | 2 + 1 library call | 94 µs |" in ran.report
    assert "the median and the 10th to 90th percentile" in ran.report
    assert "virtual GPU" not in ran.report


def test_where_cupti_is_taken_the_span_stands_alone(tmp_path, scripted_python):
    result = measure(tmp_path, scripted_python, CUPTI_TAKEN="1")["chain"]
    assert result["time"]["us"] == KERNELS_US + GAPS_US
    assert schedulers(result) == ["pointwise", "expr_eval", "reduction"]
    assert [(launch["origin"], launch["us"]) for launch in launches(result)] == [
        ("generated", None)
    ] * 2
    assert [segment["time"]["us"] for segment in result["segments"]] == [None] * 3
    assert "CUPTI gave no records" in result["notes"][0]


def test_a_stream_that_cannot_be_held_is_said_so(tmp_path, scripted_python):
    result = measure(tmp_path, scripted_python, NEVER_HELD="1")["chain"]
    assert result["time"]["us"] > 3000
    assert "includes the host's" in result["notes"][0]
    assert result["time"]["includes_host"] and result["eager"]["time"]["includes_host"]


def test_a_gpu_that_another_process_uses_is_said_so(ran, tmp_path, scripted_python):
    busy = measure(tmp_path, scripted_python, GPU_PROCESSES="1")
    assert [each["chain"]["time"]["shared_gpu"] for each in (ran, busy)] == [False, True]
    assert "Another process was using the GPU" in busy.report
    assert "Another process was using the GPU" in busy.err


def test_doctor_finds_a_gpu_that_computes_wrong_values(tmp_path, scripted_python):
    checked = fusionlab(tmp_path, "doctor", "--python", scripted_python)
    assert checked.status == 1
    assert "elements of output 0 differ" in checked.out.partition("FAULT  fusion")[2]


def test_a_virtual_run_ignores_even_a_scripted_clock(tmp_path, scripted_python):
    result = run_cases(tmp_path, BODY, "--python", scripted_python)["chain"]
    assert result["time"]["kind"] == "estimated"
    assert [launch["us"] for launch in launches(result)] == [None] * 3


def test_values_are_checked_and_eager_is_measured_too(ran):
    assert (ran.status, ran["chain"]["check"]["outcome"]) == (0, "equal")
    eager = ran["chain"]["eager"]
    assert (eager["kernels"], eager["library_calls"]) == (3, 1)
    assert (eager["time"]["kind"], eager["time"]["us"]) == ("measured", 3 * 10 + 50 + 4 * 1.5)


def test_wrong_values_fail_the_variant_and_random_ones_are_not_checked(tmp_path, scripted_python):
    body = """
    @case(op=["exp", "rand_like", "set"])
    def unary(fd, op):
        x = cuda(64)
        fd.add_output(getattr(fd.ops, op)(fd.from_pytorch(x)))
        return [x]
    """
    ran = run_cases(tmp_path, body, "--python", scripted_python, gpu="cuda:0")
    never_run, random, view = ran.results
    assert (ran.status, never_run["status"]) == (1, "error")
    assert "64 of the 64 elements of output 0 differ" in never_run["error"]
    assert (random["status"], random["check"]["outcome"]) == ("ok", "not checked")
    assert view["check"]["outcome"] == "equal"


def test_merge_checks_on_a_twin_and_measures_on_the_gpu(tmp_path, scripted_python):
    options = "--gpu", "cuda:0", "--python", scripted_python, "--output", "merged.py"
    ran = fusionlab(tmp_path, "merge", write_cases(tmp_path, APART), *options)
    assert ran.status == 0, ran.out + ran.err
    write_up = (tmp_path / "merged.md").read_text()
    assert "**From 2 kernels in 23 µs to 1 kernel in 12 µs.**" in write_up
    assert "It ran on the GPU and on the CPU" in write_up
    assert "has not run on a real GPU" not in write_up


@pytest.mark.parametrize("is_close", [True, False])
def test_where_bits_differ_on_the_gpu_the_module_must_be_within_rounding(
    tmp_path, scripted_python, monkeypatch, is_close
):
    """The scripted GPU computes nothing, so by itself it finds no two tensors close."""
    run = Target.run

    def with_other_bits(target, job, *rest):
        answer = run(target, job, *rest)
        if isinstance(job, ReadBits) and target.abilities.measures_time:
            return (Bits({"output 0": type(job.plan).__name__}),)
        return None if is_close and isinstance(job, CompareModule) else answer

    monkeypatch.setattr(Target, "run", with_other_bits)
    options = "--gpu", "cuda:0", "--python", scripted_python, "--output", "merged.py"
    ran = fusionlab(tmp_path, "merge", write_cases(tmp_path, APART), *options)
    assert ran.status == (0 if is_close else 1)
    assert ("within rounding on the GPU" if is_close else "of the module differs") in ran.out


def test_merge_writes_no_module_that_is_slower_on_the_gpu(tmp_path, scripted_python):
    options = "--gpu", "cuda:0", "--python", scripted_python, "--output", "merged.py"
    cases = write_cases(tmp_path, APART)
    ran = fusionlab(tmp_path, "merge", cases, *options, env={"SLOW_MERGES": "1"})
    assert (ran.status, list(tmp_path.glob("merged*"))) == (1, [])
    assert "on this GPU the module is slower: 42 µs against 23 µs" in ran.out


def test_the_gpu_session_sets_a_gpu_beside_its_twin(tmp_path, scripted_python):
    cases = write_cases(tmp_path, BODY + FIRST + APART)
    command = [sys.executable, ROOT / "benchmarks" / "gpu.py", cases]
    done = subprocess.run(
        [*command, "--python", scripted_python], cwd=tmp_path, capture_output=True, check=False
    )
    report = (tmp_path / "reports" / "gpu.md").read_text()
    chain, first, _, merged = (
        [cell.strip() for cell in line.split("|")[2:-1]]
        for line in report.splitlines()
        if line.startswith("| `cases")
    )
    assert chain[:5] == ["3, same", "2, same", "equal", "equal", "94 µs (94–98)"]
    assert chain[5] == "~7.5 µs (5.5–11)"
    assert first[:2] == ["1, same", "1, same"]
    assert first[4:] == ["12 µs (12–16)", "~2.0 µs (1.2–3.4)", "0.18"]
    assert merged[:4] == ["2 → 1", "23 µs (23–27)", "12 µs (12–16)", "~2.0 µs"]
    assert merged[-1] == "equal bits"
    assert done.returncode == 0
