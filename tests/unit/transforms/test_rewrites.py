"""The rewrites that `fix` tries."""

import pytest
from hypothesis import given
from support.evaluation import evaluate
from support.programs import Sketch, assert_well_formed, chains, op_names, segment_of
from support.results import tensor

from fusionlab.ir.program import DType
from fusionlab.transforms.rewrites import merges
from fusionlab.transforms.rewrites.members import members_of
from fusionlab.transforms.rewrites.merging import flatten, share, stack, tie
from fusionlab.transforms.rewrites.reshapes import with_reshapes_last


def rewritten(rewrite, sketch, *chains):
    """Return the candidates for a program with one output and one segment for each chain."""
    program = sketch.program(*(chain[-1] for chain in chains))
    members = members_of(program, [segment_of(program, *chain) for chain in chains])
    return list(rewrite(program, members))


@given(chains())
def test_every_candidate_computes_the_same_outputs(drawn):
    program, segments = drawn
    found = list(merges(program, segments))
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


def test_stack_takes_no_op_whose_dimensions_it_does_not_know():
    sketch = Sketch()
    both = [[sketch.op("cumsum", sketch.tensor(4, 8), dim=0)] for _ in range(2)]
    assert rewritten(stack, sketch, *both) == []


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
    found = merges(program, [segment_of(program, each) for each in results])
    assert [each.title.split()[:2] for each in found] == [["stack:", "`cat`"], ["flatten", "2"]]


def test_flatten_keeps_the_order_in_which_a_result_lies_in_memory():
    sketch = Sketch()
    results = [sketch.op("neg", sketch.tensor(2, n, 3)) for n in (4, 5)]
    program = sketch.program(*results)
    segments = [
        segment_of(program, each, outputs=(tensor("T", value=each.id, strides=(3 * n, 1, n)),))
        for each, n in zip(results, (4, 5), strict=True)
    ]
    (candidate,) = flatten(program, members_of(program, segments))
    orders = [op.arguments["dims"] for op in candidate.program.ops if op.name == "permute"]
    assert (orders, evaluate(candidate.program)) == ([(0, 2, 1)] * 4, evaluate(program))


@pytest.mark.parametrize("is_in_kernel", [True, False], ids=["in its kernel", "moved by nvFuser"])
@pytest.mark.parametrize("merge", [stack, flatten])
def test_a_reshape_before_a_branchs_last_op_moves_behind_the_slices(merge, is_in_kernel):
    sketch, members, outputs = Sketch(), [], []
    for rows in (2, 4):
        chain = [sketch.op("neg", sketch.tensor(rows, 3))]
        chain.append(sketch.op("reshape", chain[0], (3, rows), to=(3, rows)))
        if is_in_kernel:
            chain.append(sketch.op("sin", chain[1]))
            chain.append(sketch.op("add", chain[2], chain[1]))
        chain.append(sketch.cast(chain[-1], "half"))
        members.append(chain if is_in_kernel else chain[:1])
        outputs.append(chain[-1])
    program = sketch.program(*outputs)
    segments = [segment_of(program, *each) for each in members]
    (candidate,) = with_reshapes_last(merge)(program, members_of(program, segments))
    assert_well_formed(candidate.program)
    assert evaluate(candidate.program) == evaluate(program)
    names = op_names(candidate.program)
    assert set(names[names.index("slice") :]) == {"slice", "reshape"}


def test_a_reshape_stays_before_an_op_on_another_tensor():
    sketch, both = Sketch(), []
    for _ in range(2):
        flat = sketch.op("reshape", sketch.tensor(2, 3), (6,), to=(6,))
        both.append([flat, sketch.op("add", flat, sketch.tensor(6))])
    assert rewritten(with_reshapes_last(flatten), sketch, *both) == []
