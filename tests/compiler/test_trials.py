"""Any probe works on any plan, and any two profiles can be compared."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.command import warm_workers
from support.programs import Sketch

from fusionlab.analysis.compare import compare
from fusionlab.analysis.metrics import KERNELS
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.plans import Eager, Inductor, NvFuser
from fusionlab.probes import COST, Values
from fusionlab.runner.trial import Trial, profile
from fusionlab.targets.target import open_targets

PROBES = (*COST, Values)


@pytest.fixture
def target():
    with warm_workers(), open_targets(Request(gpu=("h100",), values=True), Listener()) as (target,):
        yield target


def chain(*names):
    sketch = Sketch()
    value = sketch.tensor(512, 1024)
    for name in names:
        value = sketch.op(name, value)
    return sketch.program(value)


def test_nvfuser_and_eager_are_checked_and_compared_alike(target):
    program = chain("exp", "neg", "tanh", "abs", "sqrt")
    fused, eager = (profile(Trial(program, plan, target), PROBES) for plan in (NvFuser(), Eager()))
    assert [(each.kernels, each.check.outcome) for each in (fused, eager)] == [
        (1, "equal"),
        (5, "equal"),
    ]
    delta = compare(fused, eager)
    assert (delta.trend(KERNELS), delta.verdict) == ("more", "slower")


def test_a_check_finds_the_kernel_that_an_earlier_probe_has_compiled(target):
    found = profile(Trial(chain("cos", "abs", "sin"), NvFuser(), target), PROBES)
    compiled = list(Path(target.inputs_folder).glob("*.kernel"))
    assert (found.check.outcome, len(compiled)) == ("equal", 1)


def test_a_probe_that_a_plan_cannot_take_says_why_and_keeps_the_rest(target):
    found = profile(Trial(chain("exp", "neg"), Inductor(combo_kernels=False), target), PROBES)
    assert (found.status, found.kernels, found.check.outcome) == ("ok", 1, "not checked")
    assert "not built on a virtual GPU" in found.check.detail


def test_a_failed_probe_ends_the_trial(target):
    found = profile(Trial(chain("no_such_op"), NvFuser(), target), COST)
    assert (found.status, found.segments) == ("error", ())
    assert "no_such_op" in found.error


def test_a_trial_is_the_same_on_other_lines(target):
    program = chain("exp")
    moved = replace(program, ops=tuple(replace(op, line=99) for op in program.ops))
    trials = [Trial(each, NvFuser(), target) for each in (program, moved, chain("neg"))]
    assert len({*trials, Trial(program, Eager(), target)}) == 3
