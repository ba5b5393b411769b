"""`fusionlab reduce`, on faults that nvFuser really has."""

import itertools
import re
import signal
import subprocess

import pytest
from support import DATA, ROOT
from support.command import COMMAND, found, fusionlab, run, write_cases
from support.processes import interruptible

from fusionlab.search import predicates

BURIED = (ROOT / "benchmarks" / "cases" / "buried_fault.py").read_text()
BODY = """
@case
def refused(fd):
    x = cuda(64, 512, dtype=torch.half)
    t = fd.ops.cast(fd.ops.exp(fd.ops.sin(fd.from_pytorch(x))), torch.half)
    fd.add_output(fd.ops.var_mean(t, [1], 0)[0])
    return [x]

@case
def crashes(fd):
    x = cuda(64)
    t = fd.from_pytorch(x)
    a, b = (fd.define_scalar(dtype=torch.int64) for _ in range(2))
    fd.add_output(fd.ops.exp(fd.ops.sin(t)))
    fd.add_output(fd.ops.neg(fd.ops.full([fd.ops.mod(a, b)], 1.0, torch.float)))
    return [x, -2**63, -1]

@case
def fails_in_nvrtc(fd):
    x = cuda(64, dtype=torch.bfloat16)
    t = fd.ops.cast(fd.ops.exp(fd.from_pytorch(x)), torch.bfloat16)
    fd.add_output(fd.ops.sin(fd.ops.silu(t)))
    return [x]

@case
def apart(fd):
    x, y = cuda(64, 48), cuda(32)
    fd.add_output(fd.ops.reshape(fd.ops.exp(fd.ops.sin(fd.from_pytorch(x))), [64, 3, 16]))
    fd.add_output(fd.ops.exp(fd.ops.cos(fd.from_pytorch(y))))
    return [x, y]

@case
def small(fd):
    x, y = cuda(2), cuda(2)
    fd.add_output(fd.ops.exp(fd.ops.sin(fd.from_pytorch(x))))
    fd.add_output(fd.ops.exp(fd.from_pytorch(y)))
    return [x, y]

@case
def raises(fd):
    raise ValueError("no fusion")
"""


def reduce(folder, file, keep, *options):
    arguments = [file, "--keep", keep, "--output", "small.py", "--gpu", "h100", *options]
    return fusionlab(folder, "reduce", *arguments)


def ops(folder):
    return re.findall(r"fd\.ops\.(\w+)", (folder / "small.py").read_text())


def test_a_fault_among_200_ops_ends_at_a_few_on_tiny_inputs(tmp_path):
    (tmp_path / "big.py").write_text(BURIED)
    ran = reduce(tmp_path, "big.py", "error")
    assert ran.status == 0
    assert "of 200 ops" in ran.err
    assert "down to" in ran.err
    assert "gather" in ops(tmp_path)
    assert len(ops(tmp_path)) <= 10
    assert "torch.randn([2, 2, 2]" in (tmp_path / "small.py").read_text()
    assert "has expanded extent" in run(tmp_path, "small.py").results[0]["error"]


@pytest.mark.parametrize(
    ("case", "left"),
    [("refused", ["var_mean"]), ("crashes", ["mod", "full"]), ("fails_in_nvrtc", ["silu"])],
)
def test_a_failure_of_any_stage_is_kept(tmp_path, case, left):
    ran = reduce(tmp_path, write_cases(tmp_path, BODY), "error", "-k", case)
    assert (ran.status, ops(tmp_path)) == (0, left)
    assert "confirmed by running it" in ran.out


def test_a_finding_is_kept(tmp_path):
    reduce(tmp_path, write_cases(tmp_path, BODY), "horizontal-miss", "-k", "small")
    assert len(ops(tmp_path)) == 2
    assert found(run(tmp_path, "small.py").results[0])


def test_a_segment_count_of_a_script_is_kept(tmp_path):
    assert reduce(tmp_path, DATA / "repros" / "dump_asserts.py", "segments=2").status == 0
    assert len(ops(tmp_path)) == 2
    assert len(run(tmp_path, "small.py").results[0]["segments"]) == 2


def test_with_no_time_the_whole_fusion_is_written_and_that_is_said(tmp_path):
    ran = reduce(tmp_path, write_cases(tmp_path, BODY), "segments=3", "-k", "apart", "--budget", 0)
    assert (ran.status, len(ops(tmp_path))) == (0, 5)
    assert "ran out of time" in ran.out


def test_ctrl_c_writes_the_best_so_far(tmp_path):
    (tmp_path / "big.py").write_text(BURIED)
    command = [*COMMAND, "reduce", "big.py", "--keep=error", "--output=small.py", "--gpu=h100"]
    with interruptible(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as running:
        next(line for line in running.stderr if "down to" in line and "200 ops" not in line)
        running.send_signal(signal.SIGINT)
        assert running.wait(120) == 130
    assert 0 < len(ops(tmp_path)) < 200


@pytest.mark.parametrize(
    ("case", "keep", "message"),
    [
        ("apart", "register-spill", "does not show it: its findings are horizontal-miss"),
        ("small", "error", "it does not fail. Its values are equal"),
        ("raises", "error", "it fails before there is a fusion to reduce"),
    ],
)
def test_what_is_not_there_cannot_be_kept(tmp_path, case, keep, message):
    ran = reduce(tmp_path, write_cases(tmp_path, BODY), keep, "-k", case)
    assert ran.status == 2
    assert message in ran.err
    assert not (tmp_path / "small.py").exists()


def test_a_failure_on_some_runs_is_tried_again_and_counted(tmp_path, monkeypatch):
    """nvFuser fails every time here, so the verdict of two runs in three is dropped."""
    runs, still_fails = itertools.count(), predicates._still_fails
    monkeypatch.setattr(
        predicates, "_still_fails", lambda *args: next(runs) % 3 == 1 and still_fails(*args)
    )
    write_cases(tmp_path, BODY)
    ran = fusionlab(
        tmp_path, "reduce", "cases.py", "-k", "refused", "--keep=error", "--output=o.py"
    )
    assert "It failed 2 times in 5, so each smaller fusion gets up to 10 runs." in ran.err
    assert re.search(r"confirmed by running it: it failed [34] times in 10", ran.out)
    assert "fd.ops.sin" not in (tmp_path / "o.py").read_text()
