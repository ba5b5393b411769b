"""`@expect` and the pytest plugin."""

import subprocess
import sys

from support import ROOT
from support.command import line_of, run, run_cases, write_cases

BODY = """
from fusionlab import expect

def negate_each(fd, inputs):
    for x in inputs:
        fd.add_output(fd.ops.neg(fd.from_pytorch(x)))
    return inputs

@case(n=[1, 2, 3])
@expect(kernels=1, miss=False, unless={"n": 3}, when={"gpu": ["H100", "cuda:0"]})
@expect(schedulers=["pointwise"] * 3, when={"n": 3, "gpu": ["h100", "a100"]})
@expect(segments=9, when={"gpu": "a100"})
def apart(fd, n):
    return negate_each(fd, [cuda(64) for _ in range(n)])
"""
MIXED = """
import fusionlab as lab

def test_plain():
    assert lab.case(lambda fd: None)

if True:
    @lab.case
    def test_inside(fd):
        import torch
        x = torch.ones(8, device="cuda")
        fd.add_output(fd.ops.neg(fd.from_pytorch(x)))
        return [x]
"""
MISSED = ["expected kernels=1, but got 2", "expected miss=False, but got True"]


def test_a_missed_expectation_is_told_and_exits_with_1(tmp_path):
    ran = run_cases(tmp_path, BODY)
    assert ran.status == 1
    assert [(each["status"], each["missed"]) for each in ran.results] == [
        ("ok", []),
        ("ok", MISSED),
        ("ok", []),
    ]
    assert "1 of 3 variants did not meet an expectation" in ran.report


def test_an_expectation_that_could_never_apply_is_refused(tmp_path):
    faults = {
        ('"gpu": "a100"', '"gpus": "a100"'): "@expect: unknown parameter 'gpus'",
        ('"gpu": "a100"', '"gpu": "a10"'): "@expect: unknown gpu 'a10'",
        ('"gpu": "a100"', '"toolchain": "cu128"'): "@expect: unknown toolchain 'cu128'",
        ("@case(n=[1, 2, 3])", "@expect(kernels=1)"): "apart has @expect, but is not marked @case",
    }
    files = [write_cases(tmp_path, BODY.replace(*f), f"{n}.py").name for n, f in enumerate(faults)]
    ran = run(tmp_path, *files)
    assert ran.status == 2
    for file, message in zip(files, faults.values(), strict=True):
        assert f"{file}:{line_of(BODY, '@case')}: {message}" in ran.err


def test_pytest_collects_a_case_file_beside_ordinary_tests(tmp_path):
    write_cases(tmp_path, BODY)
    (tmp_path / "test_mixed.py").write_text(MIXED)
    (tmp_path / "test_own.py").write_text(
        "from fusionlab import case\ndef test_api():\n    @case\n    def local(fd): ...\n"
    )
    command = [sys.executable, "-m", "pytest", "-v", "--fusionlab-gpu=h100"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "1 failed, 5 passed in" in done.stdout
    assert "test_mixed.py::test_plain PASSED" in done.stdout
    assert "cases.py::apart[n=2] FAILED" in done.stdout
    assert "; ".join(MISSED) in done.stdout


def test_the_shipped_cases_meet_their_expectations(tmp_path):
    files = [ROOT / "cases" / f"{name}.py" for name in ("longformer_window", "rms_norm", "rope")]
    ran = run(tmp_path, *files, "--dtype=float", "--param=width=4096", "--param=static=True")
    assert (ran.status, len(ran.results)) == (0, 9), ran.err
