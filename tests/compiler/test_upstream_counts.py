"""Segmentations that nvFuser's own test suite asserts on real GPUs must hold on the virtual one.

Each case restates one test of NVIDIA/Fuser, which its comment names."""

import pytest
from support.command import run_cases, schedulers

BODY = """
def start(fd, *shape):
    x = cuda(*shape)
    return fd.from_pytorch(x, static_sizes=True), [x]

def finish(fd, inputs, *outputs):
    for output in outputs:
        fd.add_output(output)
    return inputs

@case
def lone_view(fd):  # NoOpTest.View
    x, inputs = start(fd, 2, 3, 4)
    return finish(fd, inputs, fd.ops.reshape(x, [2, 12]))

@case
def hint_on_an_output(fd):  # SegmentationTest.SegmentHintOnNonTerminatingOutput
    x, inputs = start(fd, 2, 3)
    held = fd.ops.segment_set(fd.ops.add(x, x))
    return finish(fd, inputs, held, fd.ops.mul(held, held))

@case
def output_twice(fd):  # AliasTest.DuplicateOutputs
    x, inputs = start(fd, 2, 3, 4)
    shifted = fd.ops.add(x, 3.141)
    return finish(fd, inputs, shifted, shifted)

@case
def outputs_twice_with_a_hint(fd):  # AliasTest.DuplicateOutputsSegmentedFusion
    x, inputs = start(fd, 2, 3, 4)
    held = fd.ops.segment_set(fd.ops.add(x, 3.141))
    doubled = fd.ops.mul(held, 2.0)
    return finish(fd, inputs, held, held, doubled, doubled)

@case
def view_as_a_middle_output(fd):  # AliasTest.OutputNotAliasedByAnotherOutputShouldNotBeSegmented
    x, inputs = start(fd, 2, 3, 5)
    flat = fd.ops.reshape(fd.ops.add(x, x), [6, 5])
    turned = fd.ops.permute(flat, [1, 0])
    return finish(fd, inputs, flat, fd.ops.mul(turned, turned))

@case
def outputs_that_view_each_other(fd):  # AliasTest.ManyAliasesBetweenOutputs
    x, inputs = start(fd, 2, 3, 5)
    doubled = fd.ops.add(x, x)
    turned = fd.ops.permute(doubled, [1, 2, 0])
    corner = fd.ops.slice(turned, [0, 0, 0], [2, 4, 1])
    return finish(fd, inputs, corner, fd.ops.reshape(turned, [15, 2]), turned, doubled)

@case
def straight_line(fd):  # AliasTest.DoNotOverSegment_Straightline
    x, inputs = start(fd, 2, 3)
    doubled = fd.ops.add(x, x)
    turned = fd.ops.permute(doubled, [1, 0])
    return finish(fd, inputs, doubled, turned, fd.ops.mul(turned, turned))

@case
def input_as_output(fd):  # AliasTest.SourceIsBothInputAndOutput
    x, inputs = start(fd, 2, 3)
    return finish(fd, inputs, x, fd.ops.permute(x, [1, 0]))

@case
def view_beside_arithmetic(fd):  # AliasTest.Bookend_InputsAndOutputs
    x, inputs = start(fd, 2, 3)
    return finish(fd, inputs, fd.ops.permute(x, [1, 0]), fd.ops.add(fd.ops.mul(x, x), x))

@case
def views_around_arithmetic(fd):  # AliasTest.Bookend_IntermediateTensors
    x, inputs = start(fd, 2, 3)
    turned = fd.ops.permute(x, [1, 0])
    return finish(fd, inputs, fd.ops.reshape(fd.ops.mul(turned, turned), [6]))

@case
def two_views_of_a_result(fd):  # AliasTest.Bookend_ReuseSegmentSet
    x, inputs = start(fd, 2, 3, 5)
    flat = fd.ops.reshape(fd.ops.add(x, x), [30])
    return finish(fd, inputs, fd.ops.reshape(flat, [6, 5]), fd.ops.reshape(flat, [2, 15]))

@case
def sum_of_sums(fd):  # test_python_direct.py: test_fusion_profiler
    inputs = [cuda(2, 5), cuda(2, 5)]
    added = fd.ops.add(*map(fd.from_pytorch, inputs))
    return finish(fd, inputs, fd.ops.sum(fd.ops.sum(added, dim=-1), dim=-1))
"""

# The number of segments, or their schedulers where upstream asserts those.
EXPECTED = {
    "lone_view": ["expr_eval"],
    "hint_on_an_output": 2,
    "output_twice": 1,
    "outputs_twice_with_a_hint": 2,
    "view_as_a_middle_output": 1,
    "outputs_that_view_each_other": 2,
    "straight_line": 1,
    "input_as_output": ["expr_eval"],
    "view_beside_arithmetic": ["expr_eval", "expr_eval", "pointwise"],
    "views_around_arithmetic": ["expr_eval", "pointwise"],
    "two_views_of_a_result": ["expr_eval", "pointwise"],
    "sum_of_sums": 2,
}


@pytest.fixture(scope="module")
def ran(folder):
    return run_cases(folder, BODY)


@pytest.mark.parametrize(("case", "expected"), EXPECTED.items(), ids=EXPECTED)
def test_segments_are_as_upstream_asserts(ran, case, expected):
    found = sorted(schedulers(ran[case]))
    assert (found if isinstance(expected, list) else len(found)) == expected
