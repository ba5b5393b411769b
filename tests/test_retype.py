"""--dtype on fusions that have no dtype parameter."""

import pytest
from support import run, run_cases, schedulers

pytestmark = pytest.mark.compiler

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


@pytest.fixture(scope="module")
def ran(folder):
    (folder / "s.py").write_text(SCRIPT)
    ran = run(folder, "s.py", "--dtype", "half")
    assert ran.status == 0, ran.err
    return ran


def output_dtypes(result):
    program = result["program"]
    return [program["values"][output["value"]]["dtype"] for output in program["outputs"]]


def test_inputs_and_the_casts_back_change_and_the_upcast_stays(ran):
    assert ran["traced"]["params"] == {"dtype": "half"}
    assert output_dtypes(ran["traced"]) == ["half", "float"]
    assert ran["traced"]["notes"] == [
        "`--dtype` changed 1 input and 1 cast (line 12) from bfloat16 to half. "
        "Output 1 stays float."
    ]


def test_it_upcasts_where_nvfuser_requires_that(ran):
    assert set(output_dtypes(ran["fussy"])) == {"float"}
    assert "an upcast, which nvFuser requires, before ceil, clamp" in ran["fussy"]["notes"][0]
    assert "Outputs 0–14 stay float." in ran["fussy"]["notes"][0]


def test_products_stay_narrow_and_joined_tensors_agree(ran):
    assert output_dtypes(ran["mixed"]) == ["half", "float"]
    assert (
        "a cast to half before matmul (line 26). Output 1 stays float." in ran["mixed"]["notes"][0]
    )


def test_a_case_without_a_dtype_parameter_is_retyped_too(tmp_path):
    body = """
    @case
    def turned(fd):
        x = cuda(64, 32)
        fd.add_output(fd.ops.reshape(fd.ops.permute(fd.from_pytorch(x), [1, 0]), [2048]))
        return [x]
    """
    results = run_cases(tmp_path, body, "--dtype", "float,bf16,double").results
    assert [result["segments"][0]["bytes"] for result in results] == [16384, 8192, 32768]
    assert [len(result["notes"]) for result in results] == [0, 1, 1]


def test_an_update_keeps_the_type_of_the_input_that_it_overwrites(ran):
    update = ran.results[-1]
    assert output_dtypes(update) == ["half"]
    assert update["segments"][0]["bytes"] == 2 * 64 * 32 * 2
    assert "What overwrites an input is cast to half (line 32)." in update["notes"][0]


def test_the_terminal_says_whose_note_it_is(ran):
    assert "note: traced[dtype=half]: `--dtype` changed 1 input and 1 cast" in ran.err


def test_casts_that_change_nothing_any_more_do_not_cut_the_fusion(tmp_path):
    body = """
    @case
    def wide(fd):
        x = cuda(64, 32, dtype=torch.half)
        up = fd.ops.cast(fd.from_pytorch(x), torch.float)
        fd.add_output(fd.ops.cast(fd.ops.exp(up), torch.half))
        fd.add_output(fd.ops.cast(fd.ops.sum(up, [1]), torch.half))
        return [x]

    @case
    def both(fd):
        x = cuda(64, 32, dtype=torch.half)
        wide = fd.ops.exp(fd.from_pytorch(x))
        fd.add_output(wide)
        fd.add_output(fd.ops.cast(wide, torch.half))
        return [x]
    """
    ran = run_cases(tmp_path, body, "--dtype", "float")
    assert schedulers(ran["wide"]) == ["reduction"]
    assert "It dropped 3 casts" in ran["wide"]["notes"][0]
    assert len({output["value"] for output in ran["both"]["program"]["outputs"]}) == 2
