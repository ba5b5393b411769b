"""The rewrites that `fix` tries."""

import pytest
from hypothesis import given
from support.programs import Sketch, assert_well_formed, chains, evaluate, op_names, segment_of

from fusionlab.model.program import DType
from fusionlab.transforms.rewrites import candidates
from fusionlab.transforms.rewrites.flatten import flatten
from fusionlab.transforms.rewrites.members import members_of
from fusionlab.transforms.rewrites.share import share
from fusionlab.transforms.rewrites.stack import stack
from fusionlab.transforms.rewrites.tie import tie


def rewritten(rewrite, sketch, *chains):
    """Return the candidates for a program with one output and one segment for each chain."""
    program = sketch.program(*(chain[-1] for chain in chains))
    members = members_of(program, [segment_of(program, *chain) for chain in chains])
    return list(rewrite(program, members))


@given(chains())
def test_every_candidate_computes_the_same_outputs(drawn):
    program, segments = drawn
    found = list(candidates(program, segments))
    assert found
    for candidate in found:
        assert_well_formed(candidate.program)
        assert candidate.program.inputs == program.inputs
        assert evaluate(candidate.program) == evaluate(program), candidate.title


def test_share_gives_siblings_one_producer():
    sketch = Sketch()
    x = sketch.tensor(8)
    (candidate,) = rewritten(share, sketch, [sketch.op("sin", x)], [sketch.op("neg", x)])
    _, copy, sin, neg = candidate.program.ops
    assert (copy.name, sin.operands, neg.operands) == ("set", copy.defines, copy.defines)
    assert candidate.title == "read input 0 through one shared `set`"


def test_tie_tries_every_depth_from_the_outputs_back_to_the_inputs():
    sketch = Sketch()
    both = []
    for x in (sketch.tensor(4, 8), sketch.tensor(4, 8)):
        exp = sketch.op("exp", x)
        both.append([exp, sketch.op("sum", exp, (1,), to=(4,))])
    assert [candidate.title for candidate in rewritten(tie, sketch, *both)] == [
        "tie the results of `sum` (lines 4 and 6) with `where`",
        "tie the results of `exp` (lines 3 and 5) with `where`",
        "tie inputs 0 and 1 with `where`",
    ]


def test_tie_casts_a_neighbour_of_another_dtype():
    sketch = Sketch()
    both = [[sketch.op("neg", sketch.tensor(8, dtype=dtype))] for dtype in ("half", "float")]
    program = rewritten(tie, sketch, *both)[0].program
    casts = [op.arguments["dtype"] for op in program.ops if op.name == "cast"]
    assert casts == [DType("half"), DType("float")]


@pytest.mark.parametrize(
    ("name", "kwargs", "shape", "stacked"),
    [
        ("sum", {"dims": (1,)}, (4,), {"dims": (1,)}),
        ("sum", {"dim": -1}, (4,), {"dim": -1}),
        ("sum", {"dims": (0,)}, (8,), None),
        ("sum", {"dim": -2}, (8,), None),
        ("reshape", {"new_shape": (16, 2)}, (16, 2), {"new_shape": (32, 2)}),
        ("permute", {"dims": (1, 0)}, (8, 4), None),
        ("broadcast", {"is_broadcast_dim": (True, False, False)}, (1, 4, 8), None),
        (
            "broadcast_in_dim",
            {"shape": (4, 8, 3), "broadcast_dims": (0, 1)},
            (4, 8, 3),
            {"shape": (8, 8, 3), "broadcast_dims": (0, 1)},
        ),
        ("cumsum", {"dim": 0}, (4, 8), None),
    ],
)
def test_stack_takes_only_ops_that_leave_the_first_dimension_alone(name, kwargs, shape, stacked):
    sketch = Sketch()
    both = [[sketch.op(name, sketch.tensor(4, 8), to=shape, **kwargs)] for _ in range(2)]
    programs = [candidate.program for candidate in rewritten(stack, sketch, *both)]
    found = [op.kwargs for program in programs for op in program.ops if op.name == name]
    assert found == ([] if stacked is None else [stacked])


@pytest.mark.parametrize(("constants", "count"), [((2.0, 2.0), 1), ((2.0, 3.0), 0)])
def test_stack_needs_equal_constants(constants, count):
    sketch = Sketch()
    both = [
        [sketch.op("mul", sketch.tensor(4), sketch.scalar("define_scalar", constant))]
        for constant in constants
    ]
    assert len(rewritten(stack, sketch, *both)) == count


def test_flatten_joins_in_a_dtype_that_holds_all_and_casts_the_whole_back():
    sketch = Sketch()
    x, y = sketch.tensor(2, 3, dtype="half"), sketch.tensor(5)
    (candidate,) = rewritten(flatten, sketch, [sketch.op("abs", x)], [sketch.op("abs", y)])
    assert " ".join(op_names(candidate.program)) == (
        "abs abs cast reshape cat cast slice reshape slice"
    )


def test_flatten_does_not_join_int64_with_float():
    sketch = Sketch()
    both = [[sketch.op("neg", sketch.tensor(4, dtype=dtype))] for dtype in ("int64", "float")]
    assert rewritten(flatten, sketch, *both) == []


def test_members_that_can_merge_are_tried_without_the_one_that_cannot():
    sketch = Sketch()
    inputs = [sketch.tensor(4), sketch.tensor(6), sketch.tensor(9, dtype="int64")]
    results = [sketch.op("neg", x) for x in inputs]
    program = sketch.program(*results)
    found = candidates(program, [segment_of(program, each) for each in results])
    assert [each.title for each in found] == ["flatten 2 results, `cat` them and slice them apart"]
