"""The code that measures on real GPUs, end to end, on a virtual one with a scripted clock."""

import runpy
import statistics
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from time import sleep

import pytest
from support import ROOT
from support.command import FIRST, fusionlab, launches, run_cases, schedulers, write_cases

from fusionlab.jobs import CompareModule, ReadBits
from fusionlab.results.answers import Bits
from fusionlab.results.result import Launch
from fusionlab.results.saved import Run, load
from fusionlab.targets.target import Target

GPU_SESSION = ROOT / "benchmarks" / "gpu.py"
BODY = """
from fusionlab import expect

@case
@expect(kernels=2)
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
MODEL = """
from fusionlab import torch_case

@torch_case()
def model():
    return (lambda x, w: ((x @ w).exp() * 0).sin()), [cuda(64, 64), cuda(64, 64)]
"""
CALL_US = 2 + 40 + 8  # cuBLAS's memset, its product, and its sum of a split k
KERNELS_US, GAPS_US = 10 + CALL_US + 30, 3 * 1.5


def measure(folder, python, **env):
    return run_cases(folder, BODY, "--python", python, gpu="cuda:0", env=env)


@pytest.fixture(scope="module")
def ran(folder, scripted_python):
    return measure(folder, scripted_python)


@pytest.fixture(scope="module")
def hindered(tmp_path_factory, scripted_python):
    """Another profiler has taken CUPTI, and torch's caching is off."""
    env = {"CUPTI_TAKEN": "1", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    folder, options = tmp_path_factory.mktemp("hindered"), ("--python", scripted_python)
    return run_cases(folder, BODY + MODEL, *options, gpu="cuda:0", env=env)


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


def test_a_library_calls_memset_and_split_k_are_part_of_that_call(ran):
    (call,) = launches(ran["chain"], "library")
    assert (call["name"], call["us"], ran["chain"]["missed"]) == ("cublasSgemm_v2", CALL_US, [])


def test_a_models_library_call_is_one_launch_too(tmp_path, scripted_python):
    ran = run_cases(tmp_path, MODEL, "--python", scripted_python, "--no-values", gpu="cuda:0")
    (forward,) = ran["model"]["directions"]
    (product,) = forward["outside"]
    assert (product["kernels"], product["library_calls"], product["time"]["us"]) == (0, 1, CALL_US)
    assert (forward["kernels"], forward["time"]["us"]) == (1, CALL_US + 10)


def test_the_report_calls_it_measured(ran):
    assert "| `chain` | 2 + 1 library call | 94 µs |" in ran.report
    assert "the median and the 10th to 90th percentile" in ran.report
    assert "virtual GPU" not in ran.report


def test_where_cupti_is_taken_the_span_stands_alone(hindered):
    result = hindered["chain"]
    assert result["time"]["us"] == KERNELS_US + GAPS_US
    assert schedulers(result) == ["pointwise", "expr_eval", "reduction"]
    assert [(launch["origin"], launch["us"]) for launch in launches(result)] == [
        ("generated", None)
    ] * 2
    assert [segment["time"]["us"] for segment in result["segments"]] == [None] * 3
    assert "CUPTI gave no records" in result["notes"][0]


def test_where_cupti_is_taken_a_model_has_its_regions_and_its_span(hindered):
    model = hindered["model"]
    (forward,) = model["directions"]
    assert (hindered.status, forward["regions"]) == (0, ["model.forward.0"])
    assert [each["time"]["us"] for each in forward["outside"]] == [None]
    assert model["time"]["us"] == forward["time"]["us"] == CALL_US + 10 + 2 * 1.5
    assert "the work outside nvFuser is not listed" in hindered.report


def test_peak_memory_is_the_same_with_torchs_caching_off(ran, hindered):
    inputs, exp, product = 512 * 256 + 256 * 128, 512 * 256, 512 * 128
    assert hindered["chain"]["peak_bytes"] == ran["chain"]["peak_bytes"]
    assert ran["chain"]["peak_bytes"] >= 4 * (inputs + exp + product)


def test_a_cumsum_that_adds_in_16_bits_is_equal(tmp_path, scripted_python):
    body = """
    @case
    def scan(fd):
        x = torch.randn(256, 64).bfloat16().cuda()
        fd.add_output(fd.ops.cumsum(fd.from_pytorch(x), 0))
        return [x]
    """
    check = run_cases(tmp_path, body, "--python", scripted_python, gpu="cuda:0")["scan"]["check"]
    assert check["outcome"] == "equal"
    assert check["error"] > 0.01  # one rounding of each sum would give 0.002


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


@dataclass
class Session:
    status: int
    out: str
    reports: Path
    first_saved: Run  # what was there to fit on while it still ran

    def saved(self, kind):
        (file,) = (self.reports / f"gpu-{kind}").iterdir()
        return load(file)


@pytest.fixture(scope="module")
def session(tmp_path_factory, scripted_python):
    folder = tmp_path_factory.mktemp("session")
    cases = write_cases(folder, BODY + FIRST + APART)
    command = [sys.executable, GPU_SESSION, cases, "--python", scripted_python]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        while not (files := list(folder.glob("reports/gpu-times/*.json"))):
            assert process.poll() is None
            sleep(0.05)
        first_saved, out = load(files[0]), process.communicate()[0]
    return Session(process.returncode, out, folder / "reports", first_saved)


def test_the_gpu_session_sets_a_gpu_beside_its_twin(session):
    chain, first, _, merged = (
        [cell.strip() for cell in line.split("|")[2:-1]]
        for line in (session.reports / "gpu.md").read_text().splitlines()
        if line.startswith("| `cases")
    )
    assert chain[:5] == ["3, same", "3, same", "equal", "equal", "94 µs (94–98)"]
    assert chain[5] == "~9.6 µs (5.4–14)"
    assert first[:2] == ["1, same", "1, same"]
    assert first[4:] == ["12 µs (12–16)", "~2.0 µs (1.2–3.4)", "0.18"]
    assert merged[:4] == ["2 → 1", "23 µs (23–27)", "12 µs (12–16)", "~2.0 µs"]
    assert merged[-1] == "equal bits"
    assert session.status == 0


def test_the_gpu_session_keeps_each_measured_kernel_with_its_twins_counts(session):
    results = {each.case: each for each in session.saved("times").results}
    assert results.keys() == {"chain", "first", "apart"}
    assert {(each.gpu.name, each.gpu.virtual) for each in results.values()} == {("h100", True)}
    seen = [(each.us, each.work is not None) for each in results["chain"].launches]
    assert seen == [(10, True), (CALL_US, False), (30, True)]
    assert session.out.endswith("\nnox -s times -- reports/gpu-times\n")


def test_the_gpu_session_saves_as_it_goes(session):
    assert session.first_saved.partial and session.first_saved.results
    measured = session.saved("measured")
    assert not measured.partial
    assert [each.time.kind for each in measured.results] == ["measured"] * 3


def test_a_variant_with_other_launches_or_without_durations_is_not_fitted_on(session):
    with_measured_launches = runpy.run_path(str(GPU_SESSION))["with_measured_launches"]
    real, virtual = (session.saved(kind).results[0] for kind in ("measured", "times"))
    assert with_measured_launches(virtual, real) == virtual
    one_more = (Launch("aten", "memset", us=1),)
    assert not with_measured_launches(virtual, replace(real, unattributed=one_more))
    untimed = (Launch("aten", "memset"),)
    assert not with_measured_launches(*(replace(r, unattributed=untimed) for r in (virtual, real)))


def test_without_a_twin_the_gpu_session_runs_no_case(tmp_path, scripted_python):
    cases = write_cases(tmp_path, FIRST + "open('ran', 'w').close()")
    command = [sys.executable, GPU_SESSION, cases, "--python", scripted_python, "--twin", "h10"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, (tmp_path / "ran").exists()) == (2, False)
    assert "h100" in done.stderr
