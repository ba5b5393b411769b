"""Which scalar inputs a module takes any value of."""

import pytest
from support.programs import Sketch, segment_of
from support.results import result

from fusionlab.ir.program import DType, ScalarInput
from fusionlab.results.result import Launch
from fusionlab.search.merger import free_scalars

USES = {
    "a factor": (lambda s, x, n: s.op("mul", x, s.scalar("neg", n)), True),
    "a padding's value": (lambda s, x, n: s.op("pad", x, (1, 1), n), True),
    "a padding's width": (lambda s, x, n: s.op("pad", x, (1, s.scalar("neg", n))), False),
    "a size": (lambda s, x, n: s.op("reshape", x, (s.scalar("abs", n), -1)), False),
    "a slice's end": (lambda s, x, n: s.op("slice", x, (0,), (n,)), False),
}


def free(use, value=2, dtype="int64", origin="generated"):
    sketch = Sketch()
    x, n = sketch.tensor(8), sketch.scalar("define_scalar", None, DType(dtype))
    sketch.inputs.append(ScalarInput(value))
    made = use(sketch, x, n)
    program = sketch.program(made)
    only = segment_of(program, made, launches=(Launch(origin),))
    return free_scalars(result(only, program=program)) == (1,)


@pytest.mark.parametrize(("use", "is_free"), USES.values(), ids=USES)
def test_a_scalar_that_decides_a_size_is_fixed(use, is_free):
    assert free(use) == is_free


def test_so_is_one_that_aten_gets_or_that_a_trace_could_not_find_again():
    factor = USES["a factor"][0]
    assert free(factor, 0.5, "float")
    assert not free(factor, origin="aten")
    assert not free(factor, True, "bool")
    assert not free(factor, 2, "int32")
    assert not free(factor, 2, "double")
