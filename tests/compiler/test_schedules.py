"""Hand schedules, and `--set`."""

import json
import subprocess

import pytest
from support.command import fusionlab, launches, run, run_cases

from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.search import bisect, predicates
from fusionlab.sources import files

BY_HAND = """
import torch
from nvfuser_direct import *

def softmax(width):
    x = torch.randn(8, width, device="cuda")
    with FusionDefinition() as fd:
        given = fd.from_pytorch(x, static_sizes=True)
        weights = fd.ops.exp(fd.ops.sub(given, fd.ops.max(given, [1], keepdim=True)))
        fd.add_output(out := fd.ops.div(weights, fd.ops.sum(weights, [1], keepdim=True)))
        cached = given.cache_after()
        cached.set_memory_type(MemoryType.shared)
        out.cache_before()
        out.split(-1, 256)
        out.split(-1, 4)
        fd.sched.transform_like(out)
        for each in [v for v in fd.fusion.vals() if v.is_tensor() and v != given]:
            if any(axis.is_reduction() for axis in each.get_logical_domain()):
                each.rfactor([-1])
        out.axis(0).parallelize(ParallelType.grid_x)
        out.axis(-2).parallelize(ParallelType.block_x)
        fd.sched.parallelize_like(out)
        cached.axis(-1).parallelize(ParallelType.vectorize)
        fd.sched.inline_most()
    return fd.manual_execute([x])[0], x

def in_executor(x):
    with FusionDefinition() as fd:
        fd.add_output(y := fd.ops.neg(fd.from_pytorch(x)))
        rows = y.axis(0)
        y.split(1, 32)
        rows.parallelize(ParallelType.grid_x)
        y.axis(2).parallelize(ParallelType.block_x)
    executor = KernelExecutor()
    executor.compile(fd.fusion, [x], compile_params=CompileParams(maxrregcount=40))
    executor.run([x])

def only_asks(x):
    with FusionDefinition() as fd:
        fd.add_output(y := fd.ops.exp(fd.from_pytorch(x)))
        accepts, _ = schedule.can_schedule(fd.fusion, SchedulerType.pointwise, [x])
        print("axes", len(y.get_logical_domain()), accepts)
    fd.execute([x])

y, x = softmax(1024)
torch.testing.assert_close(y, x.softmax(1))
in_executor(x)
only_asks(x)
softmax(1001)
"""
OLD = """
import torch
from nvfuser import FusionDefinition, ParallelType

x = torch.randn(16, 64, device="cuda")

class Rows(FusionDefinition):
    def definition(self):
        self.y = self.ops.mul(self.from_pytorch(x), 2.0)
        self.add_output(self.y)

    def schedule(self):
        self.sched.parallelize(self.y, 0, ParallelType.grid_x)
        self.sched.parallelize(self.y, axis=1, parallel_type=ParallelType.block_x)

class Forked(Rows):
    def schedule(self):
        self.sched.split(self.sched.cache_fork(self.y), 0, 2)

class Wrong(Rows):
    def schedule(self):
        self.sched.split(self.y, 7, 2)

Rows().execute([x])
Wrong().execute([x])
fd = Rows()
fd._setup_definition()
fd.definition()
fd._finalize_definition()
fd._setup_schedule([x])
fd.sched.merge(fd.y, 0)
fd.sched.parallelize(fd.y, 0, ParallelType.block_x)
fd._finalize_schedule([x])
fd.execute([x])
Forked().execute([x[:8]])
"""
CASES = """
@case
def one(fd):
    x, y = cuda(1024, 1024), cuda(1024, 1024)
    fd.add_output(fd.ops.add(fd.ops.permute(fd.from_pytorch(x), [1, 0]), fd.from_pytorch(y)))
    return [x, y]

@case
def two(fd):
    x, y = cuda(256, 1024), cuda(64, 96)
    fd.add_output(fd.ops.reshape(fd.ops.exp(fd.from_pytorch(x)), [256, 8, 128]))
    fd.add_output(fd.ops.sum(fd.from_pytorch(y), [1]))
    return [x, y]

@case
def serial(fd):
    x = cuda(64, 64)
    fd.add_output(y := fd.ops.exp(fd.from_pytorch(x)))
    y.merge(0, 1)
    return [x]
"""


def manual(ran):
    return [each for each in ran.results if each["plan"] == "manual"]


def shape(result):
    (launch,) = launches(result, "generated")
    return launch["grid"][0], launch["block"][0]


@pytest.fixture(scope="module")
def by_hand(folder):
    (folder / "hand.py").write_text(BY_HAND)
    return run(folder, "hand.py", checks=True)


def test_a_hand_schedule_is_a_checked_result_beside_the_automatic_one(by_hand):
    automatic, scheduled = by_hand.results[:2]
    assert (automatic["plan"], automatic["calls"]) == ("nvfuser", 0)
    assert (scheduled["plan"], scheduled["beside"], scheduled["calls"]) == ("manual", "softmax", 1)
    assert shape(scheduled) == (8, 64) != shape(automatic)
    (launch,) = launches(scheduled)
    assert launch["registers"] and launch["spill_bytes"] == 0 and launch["instructions"]
    assert (scheduled["check"]["outcome"], scheduled["time"]["kind"]) == ("equal", "estimated")
    assert json.loads(by_hand.out)["failures"] == []
    assert "| `by hand, line 25` | 8×1×1 | 64×1×1 |" in by_hand.report


def test_a_kernel_executor_runs_it_too_and_an_axis_stays_what_it_was_when_asked_for(by_hand):
    scheduled = manual(by_hand)[1]
    assert shape(scheduled) == (8, 32)
    assert "    v0 = t1.axis(0)\n    t1.split(1, 32)\n    v0.parallelize(" in scheduled["script"]
    assert "CompileParams(maxrregcount=40)" in scheduled["script"]


def test_a_query_is_no_schedule(by_hand):
    assert (by_hand["only_asks"]["plan"], by_hand["only_asks"]["notes"]) == ("nvfuser", [])
    assert "axes 2 True" in by_hand.err


def test_a_schedule_that_loads_misaligned_vectors_fails_alone(by_hand):
    automatic, scheduled = by_hand.results[-2:]
    assert (automatic["status"], scheduled["status"], by_hand.status) == ("ok", "error", 1)
    assert "misaligned" in scheduled["error"]


def test_the_script_of_a_hand_schedule_gives_the_same_kernel(by_hand, tmp_path):
    scheduled = manual(by_hand)[0]
    (tmp_path / "again.py").write_text(scheduled["script"])
    (again,) = manual(run(tmp_path, "again.py"))
    assert launches(again) == launches(scheduled)


def test_the_old_spelling_runs_or_says_which_toolchain_can(tmp_path):
    (tmp_path / "old.py").write_text(OLD)
    ran = run(tmp_path, "old.py")
    rows, wrong, by_steps = manual(ran)
    assert (shape(rows), shape(by_steps)) == ((16, 64), (1, 1024))
    assert (wrong["status"], wrong["error_line"]) == ("error", 22)
    assert {each["beside"] for each in manual(ran)} == {"Rows"}
    (note,) = ran["Forked"]["notes"]
    assert note.startswith("This is nvFuser's automatic schedule.")
    assert note.endswith("cannot run `fd.sched.cache_fork`. `--toolchain cu128-torch29` can.")


def test_a_case_may_schedule_by_hand_and_a_winner_is_named_if_the_ranges_are_apart(tmp_path):
    ran = run_cases(tmp_path, CASES, "-k", "serial")
    assert [shape(each) for each in manual(ran)] == [(1, 1)]
    assert "`automatic` is the quickest by estimate, but its values were not checked" in ran.report


def test_set_runs_each_value_beside_the_unchanged_segment(tmp_path, toolchain_python, virtual_h100):
    values = "vectorization_factor=1,4,64"
    ran = run_cases(tmp_path, CASES, "-k", "two", "--segment", "1", "--set", values, checks=True)
    unchanged, scalar, same, too_wide = manual(ran)
    assert (ran.status, unchanged["settings"]) == (0, {})
    assert (shape(unchanged), shape(scalar)) == ((512, 128), (2048, 128))
    assert {each["check"]["outcome"] for each in (unchanged, scalar, same)} == {"equal"}
    assert "Tried to vectorize" in too_wide["error"]
    for words in ("| right | same kernel and launch |", "No winner", scalar["script"]):
        assert words in ran.report
    subprocess.run([toolchain_python, "-c", scalar["script"]], env=virtual_h100, check=True)


def test_another_scheduler_runs_or_gives_its_own_reason(tmp_path):
    ran = run_cases(tmp_path, CASES, "-k", "one", "--set", "scheduler=pointwise,reduction")
    unchanged, pointwise, refused = manual(ran)
    assert [each["segments"][0]["scheduler"] for each in (unchanged, pointwise)] == [
        "transpose",
        "pointwise",
    ]
    assert refused["error"] == "the reduction scheduler refuses it: No reduction op to schedule"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set bdimx=64", "--set needs --segment N. The generated segments of two are 0 (redu"),
        ("--segment 9 --set bdimx=64", "--segment 9 has no kernel"),
        ("--segment 1", "add --set NAME=V1,V2"),
        ("--segment 1 --set unroll_inner=2", "mean unroll_factor_inner? These can be set"),
        ("--segment 1 --set gdim=2", "  gdimy=unset\n"),
        ("--segment 1 --set bdimx=wide", "--set bdimx=wide: give a whole number"),
        ("--segment 1 --set scheduler=fast", "choose from pointwise, matmul, reduction"),
    ],
)
def test_a_setting_that_does_not_fit_gets_the_choices(tmp_path, arguments, message):
    ran = run_cases(tmp_path, CASES, "-k", "two", *arguments.split())
    assert ran.status == 2
    assert message in ran.err


def test_extract_takes_the_definition_without_its_schedule(tmp_path):
    (tmp_path / "old.py").write_text(OLD.partition("Wrong().execute")[0])
    ran = fusionlab(tmp_path, "extract", "old.py", "--segment", "0", "--output", "out.py")
    assert ran.status == 0
    assert "Rows is taken without its hand schedule" in ran.err


FAILS = "assert Rows().execute([x], override_user_schedule=True)[0].stride() == (1, 16)"
STALE = """
import torch
from nvfuser_direct import FusionDefinition, ParallelType

x = torch.randn(8, 128, device="cuda")
with FusionDefinition() as fd:
    fd.add_output(y := fd.ops.neg(fd.from_pytorch(x)))
    fd.manual_execute([x])
    y.axis(0).parallelize(ParallelType.grid_x)
    fd.manual_execute([x])
assert fd.ke.is_compiled()
"""


def test_steps_after_the_first_execution_give_no_kernel_that_nvfuser_would_not_run(tmp_path):
    (tmp_path / "stale.py").write_text(STALE)
    ran = run(tmp_path, "stale.py")
    assert [shape(each) for each in manual(ran)] == [(1, 1)]
    assert "keeps the kernel of a definition's first `manual_execute`" in ran.err
    assert ran.status == 0
    ran = run(tmp_path, "stale.py", "-k", "manual", "--set", "bdimx=64")
    assert (ran.status, "--set was not applied" in ran.err) == (2, True)


def test_bisect_counts_a_scripts_own_failure(tmp_path, warm):
    (file := tmp_path / "fails.py").write_text(OLD.partition("Rows().execute")[0] + FAILS)
    request = Request((file,), gpu=("h100",), values=False)
    sources, error = files.find(request.paths), predicates.parse("error")
    outcome = bisect._outcome(None, sources, request, Listener(), error, 2)
    assert bisect.describe(outcome, error).startswith(
        "failed 2 times in 2: the script failed: Assert"
    )
