"""The check of values: right fusions are equal, and wrong ones fail with their cause."""

import re
import subprocess
import sys

import pytest
from support import ROOT
from support.command import fusionlab, line_of, run, run_cases

import fusionlab as api

SAMPLES = ROOT / "tests" / "data" / "cases"
BODY = """
import os

@case
def all_nan(fd):
    x = -torch.rand(64, device="cuda")
    fd.add_output(fd.ops.log(fd.from_pytorch(x)))
    return [x]

@case(op=["take_along_axis", "gather"])
def index_past_its_row(fd, op):
    inputs = [cuda(4, 8), torch.tensor([[8], [0], [0], [0]], device="cuda")]
    fd.add_output(fd.ops.neg(getattr(fd.ops, op)(*map(fd.from_pytorch, inputs), 1)))
    return inputs

@case
def repeated_scatter(fd):
    inputs = [cuda(4, 8), torch.zeros(4, 2, dtype=torch.long, device="cuda"), cuda(4, 2)]
    fd.add_output(fd.ops.scatter(*map(fd.from_pytorch, inputs), 1))
    return inputs

@case
def too_large(fd):
    x = cuda(1 << 21)
    t = fd.from_pytorch(x)
    outer = fd.ops.mul(fd.ops.broadcast(t, [False, True]), fd.ops.broadcast(t, [True, False]))
    fd.add_output(fd.ops.sum(outer, [1]))
    return [x]

@case
def tensor_cores(fd):
    os.environ.update(NVFUSER_ENABLE="fuse_matmul", NVFUSER_DISABLE="matmul_expr_eval")
    inputs = [cuda(128, 128, dtype=torch.half) for _ in range(2)]
    fd.add_output(fd.ops.linear(*map(fd.from_pytorch, inputs)))
    return inputs

@case
def sized_by_values(fd):
    x = cuda(100)
    positive = x[x > 0]
    assert 30 < len(positive) < 70
    fd.add_output(fd.ops.sqrt(fd.from_pytorch(positive)))
    return [positive]

@case
def returns_what_it_updates(fd):
    x = cuda(8, 8)
    t = fd.from_pytorch(x)
    fd.add_output(fd.ops.relu(t), t)
    fd.add_output(t)
    return [x]

@case
def quantizes_a_zero_row(fd):
    x = cuda(4, 64) * torch.tensor([[0], [1], [1], [1]], device="cuda")
    t = fd.from_pytorch(x)
    scaled = fd.ops.div(fd.ops.mul(t, 3e9), fd.ops.max(fd.ops.abs(t), [1], keepdim=True))
    fd.add_output(fd.ops.cast(scaled, torch.int32))
    return [x]

@case
def cancels_within_an_op(fd):
    inputs = [cuda(4096) * 1000, cuda(4096)]
    fd.add_output(fd.ops.lerp(*map(fd.from_pytorch, inputs), fd.define_scalar(0.999)))
    return inputs

@case
def infinite_mean(fd):
    x = cuda(64, 4)
    x[3, 2] = torch.inf
    fd.add_output(fd.ops.var_mean(fd.from_pytorch(x), [1], 0)[1])
    return [x]

@case
def overflows_only_in_torchs_order(fd):
    x = torch.tensor([1e30, 1e-30] * 64, device="cuda")
    fd.add_output(fd.ops.prod(fd.from_pytorch(x), [0]))
    return [x]

@case
def compares_integers_in_double(fd):
    x = torch.tensor([2**24 + 1, 2], device="cuda")
    fd.add_output(fd.ops.gt(fd.from_pytorch(x), 2**24 + 0.5))
    return [x]

@case
def drifting_sums(fd):
    inputs = [torch.full(shape, 0.1, device="cuda") for shape in [(4096, 4096), (1 << 22, 2)]]
    for x in inputs:
        fd.add_output(fd.ops.sum(fd.from_pytorch(x), [0]))
    return inputs

@case
def takes_what_cuda_returns_in_float(fd):
    x = cuda(8, 32, dtype=torch.half)
    inputs = [x.softmax(1, torch.float), torch.native_layer_norm(x, [32], None, None, 1e-5)[2]]
    assert [each.dtype for each in inputs] == [torch.float] * 2
    fd.add_output(fd.ops.mul(*map(fd.from_pytorch, inputs)))
    return inputs

@case
def conjugated(fd):
    x = cuda(8, dtype=torch.complex64).conj()
    fd.add_output(fd.ops.neg(fd.from_pytorch(x)))
    return [x]

@case
def refused_by_the_cpu(fd):
    x = torch.ones(8, dtype=torch.long, device="cuda") // torch.arange(8, device="cuda")
    fd.add_output(fd.ops.neg(fd.from_pytorch(x)))
    return [x]

@case
def reads_what_it_updates(fd):
    x = cuda(64)
    first, second = fd.from_pytorch(x), fd.from_pytorch(x)
    fd.add_output(fd.ops.add(first, 1.0), first)
    fd.add_output(fd.ops.mul(second, 2.0))
    return [x, x]

@case
def scales_its_weight(fd):
    inputs = [torch.randint(8, (4,), device="cuda"), cuda(8, 3)]
    norm = fd.define_scalar(0.1)
    fd.add_output(fd.ops.embedding_fwd(*map(fd.from_pytorch, inputs), None, norm, None, None, None))
    return inputs
"""
SCRIPT = """
import torch
from nvfuser_direct import FusionDefinition

table = torch.randn(10, 8, device="cuda")
rows = torch.tensor([1, 2], device="cuda")
with FusionDefinition() as fd:
    fd.add_output(fd.ops.neg(fd.ops.index_select(fd.from_pytorch(table), fd.from_pytorch(rows), 0)))
(picked,) = fd.execute([table, rows])
fd.execute([table, rows + 8])
assert picked.equal(table[1:3]), "it is negated"
"""


def outcomes(ran):
    return {result["case"]: (result["check"] or {}).get("outcome") for result in ran.results}


@pytest.fixture(scope="module")
def samples(folder):
    (folder / "tmp").mkdir()
    files = SAMPLES / "right.py", SAMPLES / "wrong.py"
    return run(folder, *files, checks=True, env={"TMPDIR": str(folder / "tmp")})


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return run_cases(tmp_path_factory.mktemp("others"), BODY, "--values")


def test_right_cases_are_equal_on_their_own_inputs(samples):
    for name in ("ignored_labels", "logarithm", "threshold"):
        check = samples[name]["check"]
        assert (check["outcome"], check["detail"], check["covers_races"]) == ("equal", "", True)


def test_a_wrong_update_tells_its_elements_and_what_it_wrote_between_its_strides(samples):
    result = samples["strided_update"]
    assert (samples.status, result["status"], result["check"]["outcome"]) == (1, "error", "differs")
    assert result["check"]["detail"] == (
        "2 of the 6 elements of the update of input 0 differ. "
        "The first and worst, at [2, 0], is 0 and not 1. "
        "And it changed 2 of the elements outside the strides of input 0, "
        "the first at element 2 of its storage"
    )


def test_an_access_out_of_bounds_names_the_kernel_the_tensor_the_offset_and_the_line(samples):
    result = samples["index_past_the_end"]
    assert (result["status"], result["error_line"]) == ("error", 22)
    assert re.match(
        r"the kernel nvfuser_pointwise\w+ of segment 0 \(line 22\) reads 4 bytes out of bounds, .* "
        r"at offset 25,600 \(element 6,400\) of input 0 .* out of range for index_select",
        result["error"],
    )


def test_the_report_says_where_the_kernels_ran_and_no_input_is_left_behind(samples):
    assert "with kernels run on the CPU" in samples.report
    assert "Values: 3 equal, 1 wrong and 1 with a fault." in samples.report
    assert "fusionlab-inputs" not in samples.out + samples.report
    assert list((samples.folder / "tmp").iterdir()) == []


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("all_nan", "output 0 is all NaN.*proves nothing"),
        ("conjugated", "input 0 is conjugated or negated lazily"),
        ("refused_by_the_cpu", "the CPU cannot run ATen's floor_divide"),
        ("reads_what_it_updates", "input 1 shares memory with the updated input 0"),
        ("overflows_only_in_torchs_order", "proves nothing"),
        ("repeated_scatter", "its indices repeat"),
        ("too_large", r"it needs about [\d,]+ GB of memory.*use smaller sizes"),
        ("tensor_cores", r"the executor does not know the instruction \w*(matrix|mma)\."),
    ],
)
def test_what_cannot_be_judged_is_not_checked_and_says_why(others, name, why):
    assert (others[name]["status"], outcomes(others)[name]) == ("ok", "not checked")
    assert re.search(why, others[name]["check"]["detail"])
    assert re.search(f"{name}: values were not checked: .*{why}", others.err)


def test_an_index_that_stays_inside_its_tensor_fails_too(others):
    by_nvfuser, by_aten = (r["error"] for r in others.results if r["case"] == "index_past_its_row")
    rest = f"on line {line_of(BODY, 'getattr(fd.ops, op)')}, where the size is 8"
    assert by_nvfuser == f"the index 8 is out of range for take_along_axis {rest}"
    assert by_aten.startswith("a kernel stops: in ATen's gather, index 8 is out of bounds")
    assert by_aten.endswith(rest)


@pytest.mark.parametrize(
    "name",
    [
        "sized_by_values",
        "returns_what_it_updates",
        "scales_its_weight",
        "quantizes_a_zero_row",
        "cancels_within_an_op",
        "infinite_mean",
        "drifting_sums",
        "compares_integers_in_double",
        "takes_what_cuda_returns_in_float",
    ],
)
def test_unusual_but_right_cases_are_equal(others, name):
    assert outcomes(others)[name] == "equal"


def test_a_script_gets_real_outputs_from_nvfuser_and_from_pytorch(tmp_path):
    ran = run(tmp_path, ROOT / "tests" / "data" / "own_assertions.py", "--values")
    assert (ran.status, [r["check"]["outcome"] for r in ran.results]) == (
        0,
        ["equal", "not checked"],
    )
    assert "tensor([0.0000, 1.5000, 3.0000]" in ran.err
    assert "note:" not in ran.err


def test_a_later_calls_fault_is_looked_for_only_at_full_size(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    full, default = run(tmp_path, "script.py", "--values"), run(tmp_path, "script.py", checks=True)
    for ran in (full, default):
        assert (ran.status, outcomes(ran)) == (1, {"script": "equal"})
        assert "line 11, so any later fusion is missing: `AssertionError: it is neg" in ran.err
    late = r"line 10 that fails on the values of a later call, as .* \(out of bounds\)"
    assert (bool(re.search(late, full.err)), bool(re.search(late, default.err))) == (True, False)


@pytest.mark.parametrize(
    ("file", "name", "error"),
    [
        (
            ROOT / "examples" / "strided_update.py",
            "masked_corner",
            "outside the strides of input 0",
        ),
        (SAMPLES / "wrong.py", "index_past_the_end", "out of bounds"),
    ],
    ids=["wrong result", "bad access"],
)
def test_reduce_shrinks_what_fails_only_as_it_executes(tmp_path, file, name, error):
    options = ["-k", name, "--keep", "error", "--gpu", "h100", "--output", "small.py"]
    reduced = fusionlab(tmp_path, "reduce", file, *options)
    assert re.match(r"Reduced to 1 op on \d+ B", reduced.out)
    assert error in run(tmp_path, "small.py", checks=True)[name]["error"]


def test_the_api_and_the_pytest_plugin_have_it(tmp_path, warm):
    (result,) = api.run(SAMPLES / "wrong.py", keyword="strided", gpu="h100")
    assert (result.passed, result.check.outcome) == (False, "differs")
    assert result.program.inputs[0].saved is None
    (result,) = api.run(SAMPLES / "wrong.py", keyword="strided", gpu="h100", values=False)
    assert (result.passed, result.check.outcome) == (True, "not computed")
    (tmp_path / "wrong.py").write_text((SAMPLES / "wrong.py").read_text())
    command = [sys.executable, "-m", "pytest", "--fusionlab-gpu=h100"]
    for more, told in (([], "2 failed"), (["--fusionlab-no-values"], "2 passed")):
        done = subprocess.run([*command, *more], cwd=tmp_path, capture_output=True, check=False)
        assert told in done.stdout.decode()
