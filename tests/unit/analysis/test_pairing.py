"""Pairing the variants of two runs."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from support.programs import Sketch
from support.results import H100, TOOLCHAIN, result, segment

from fusionlab.analysis.pairing import pairs

ONE = result(segment(reads="ab"))
TWO = result(segment(reads="a"), segment(reads="b"))
CALLS = [(op, size) for op in ("exp", "neg") for size in (8, 64, 512)]


def script_run(calls):
    """Return the results of a script that calls each op on a tensor of its size."""
    results = []
    for number, (op, size) in enumerate(calls, 1):
        sketch = Sketch()
        program = sketch.program(sketch.op(op, sketch.tensor(size, symbolic=True)))
        params = {"call": number} if number > 1 else {}
        results.append(replace(ONE, params=params, program=program, calls=1))
    return results


def paired_calls(before, after):
    def call(side):
        return side and (side.program.ops[1].name, *side.program.inputs[0].shape)

    return [(call(p.before), call(p.after)) for p in pairs(script_run(before), script_run(after))]


def test_variants_are_matched_on_their_own_machine_first_and_on_any_other_then():
    a100, old = replace(H100, name="a100"), replace(TOOLCHAIN, name="old")
    before = [replace(ONE, gpu=a100), ONE, replace(ONE, case="moved"), replace(ONE, case="gone")]
    after = [TWO, replace(TWO, gpu=a100), replace(ONE, case="moved", gpu=a100, toolchain=old)]
    assert [(pair.before, pair.after) for pair in pairs(before, after)] == [
        (before[1], after[0]),
        (before[0], after[1]),
        (before[2], after[2]),
        (before[3], None),
    ]


@given(st.permutations(CALLS), st.permutations(CALLS))
def test_a_scripts_calls_pair_up_in_any_order(before, after):
    assert paired_calls(before, after) == [(call, call) for call in after]


def test_definitions_pair_up_when_nvfuser_numbers_them_otherwise():
    def numbered(calls):
        return [replace(r, case=f"id{n}", params={}) for n, r in enumerate(script_run(calls))]

    paired = pairs(numbered([("exp", 8), ("neg", 8)]), numbered([("neg", 8), ("exp", 8)]))
    assert [(pair.before.case, pair.after.case) for pair in paired] == [
        ("id1", "id0"),
        ("id0", "id1"),
    ]


def test_an_edited_definition_pairs_by_its_shapes_and_a_new_shape_with_nothing():
    assert paired_calls([("exp", 8), ("exp", 64)], [("neg", 512), ("neg", 8)]) == [
        (None, ("neg", 512)),
        (("exp", 8), ("neg", 8)),
        (("exp", 64), None),
    ]


def test_fusions_that_a_script_runs_only_under_hand_schedules_pair_by_their_definitions():
    before, after = (
        [replace(each, calls=0) for each in script_run(calls)] for calls in (CALLS, CALLS[::-1])
    )
    assert [pair.before.program for pair in pairs(before, after)] == [r.program for r in after]
