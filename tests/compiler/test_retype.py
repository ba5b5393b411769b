"""`--dtype` on fusions without a dtype parameter: nvFuser takes what the retyping gives it."""

import pytest
from support.command import run, schedulers, write_cases

SCRIPT = """import torch
from nvfuser_direct import FusionDefinition, DataType

def go(define, dtype, *shapes):
    inputs = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
    with FusionDefinition() as fd:
        define(fd, *map(fd.from_pytorch, inputs))
    fd.execute(inputs)

def traced(fd, x):
    wide = fd.ops.cast(x, DataType.Float)
    fd.add_output(fd.ops.cast(fd.ops.exp(wide), DataType.BFloat16))
    fd.add_output(fd.ops.sum(wide, [1]))

def fussy(fd, x):
    for name in "ceil floor frac relu round silu trunc".split():
        fd.add_output(getattr(fd.ops, name)(x))
    fd.add_output(fd.ops.clamp(fd.ops.abs(x), 0.0, 1.0))
    fd.add_output(fd.ops.threshold(fd.ops.where(fd.ops.gt(x, 0.0), x, x), 0.0, 1.0))
    fd.add_output(fd.ops.nextafter(x, x))
    for name in "sum prod min max var_mean".split():
        made = getattr(fd.ops, name)(x, [1])
        fd.add_output(made[0] if name == "var_mean" else made)

def mixed(fd, x, w):
    fd.add_output(fd.ops.matmul(fd.ops.tanh(x), w))
    fd.add_output(fd.ops.cat([x, fd.ops.exp(x)], 0))

go(traced, torch.bfloat16, (64, 32))
go(fussy, torch.float32, (64, 32))
go(mixed, torch.float32, (64, 32), (32, 16))
go(lambda fd, x: fd.add_output(fd.ops.mul(x, 0.9), x), torch.float32, (64, 32))
"""
CASE = """
@case
def wide(fd):
    x = cuda(64, 32, dtype=torch.half)
    up = fd.ops.cast(fd.from_pytorch(x), torch.float)
    fd.add_output(fd.ops.cast(fd.ops.exp(up), torch.half))
    fd.add_output(fd.ops.cast(fd.ops.sum(up, [1]), torch.half))
    return [x]
"""


@pytest.fixture(scope="module")
def ran(folder):
    (folder / "s.py").write_text(SCRIPT)
    ran = run(folder, "s.py", "--dtype", "half")
    assert ran.status == 0, ran.err
    return ran


def output_dtypes(result):
    program = result["program"]
    return [program["values"][output["value"]]["dtype"] for output in program["outputs"]]


def test_nvfuser_gives_the_outputs_the_dtypes_that_the_notes_promise(ran):
    assert [output_dtypes(result) for result in ran.results] == [
        ["half", "float"],
        ["float"] * 15,
        ["half", "float"],
        ["half"],
    ]
    assert "Outputs 0–14 stay float." in ran["fussy"]["notes"][0]


def test_the_terminal_says_whose_note_it_is(ran):
    assert "note: traced[dtype=half]: `--dtype` changed 1 input and 1 cast" in ran.err


def test_a_case_is_retyped_too_and_casts_that_change_nothing_do_not_cut_it(tmp_path):
    result = run(tmp_path, write_cases(tmp_path, CASE), "--dtype", "float")["wide"]
    assert (schedulers(result), output_dtypes(result)) == (["reduction"], ["float", "float"])
