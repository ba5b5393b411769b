from hypothesis import given
from support.evaluation import evaluate
from support.programs import Sketch, assert_well_formed, chains, op_names

from fusionlab.analysis import footprint
from fusionlab.transforms import blocks


@given(chains())
def test_blocks_give_the_same_outputs(drawn):
    program, _ = drawn
    blocked = blocks.in_blocks(program, 4)
    assert_well_formed(blocked)
    assert evaluate(blocked) == evaluate(program)


def column_sums(rows):
    sketch = Sketch()
    wide = sketch.op("exp", sketch.cast(sketch.tensor(rows, 2, dtype="half"), "float"))
    return sketch.program(sketch.op("sum", wide, (0,), to=(2,)))


def test_each_block_ends_before_the_next_begins_and_partial_sums_are_added():
    names = op_names(blocks.in_blocks(column_sums(9), 3))
    assert names == [*["slice", "cast", "exp", "sum"] * 3, "add", "add", "set"]


def test_only_a_large_program_is_split_and_then_needs_less_memory():
    small, large = column_sums(1000), column_sums(10**9)
    assert blocks.if_large(small) == small
    assert footprint.check_bytes(blocks.if_large(large)) < 3 * large.input_bytes
    assert footprint.check_bytes(large) > 6 * large.input_bytes
