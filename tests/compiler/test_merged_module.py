"""The module that `merge` writes, as a user's script calls it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.command import fusionlab, launches, run, write_cases
from support.in_toolchain import PROGRAMS, in_toolchain

from fusionlab.virtual_gpu.driver import build

BODY = """
@case
def step(fd):
    inputs = [cuda(40, 33), cuda(40, 33), 0.5, cuda(7, 300), cuda(300, 16), 4]
    weight, gradient = map(fd.from_pytorch, inputs[:2])
    rate = fd.define_scalar(None, torch.double)
    x, matrix = map(fd.from_pytorch, inputs[3:5])
    rows = fd.define_scalar(None, torch.int64)
    fd.add_output(fd.ops.sub(weight, fd.ops.mul(gradient, rate)), alias_input=weight)
    product = fd.ops.matmul(fd.ops.tanh(x), matrix)
    fd.add_output(fd.ops.reshape(product, [rows, -1]))
    fd.add_output(fd.ops.permute(fd.ops.slice(matrix, [4, 0], [300, 16]), [1, 0]))
    return inputs
"""


@pytest.fixture(scope="module")
def module(folder):
    options = "--gpu", "h100", "--output", "step.py"
    ran = fusionlab(folder, "merge", write_cases(folder, BODY).name, *options)
    assert ran.status == 0, ran.out + ran.err
    assert "Input 5 must keep its value too." in ran.out
    return folder


def run_script(module, text, *arguments, **options):
    shutil.rmtree(module / "reports", ignore_errors=True)
    (module / "script.py").write_text(text)
    return run(module, "script.py", *arguments, checks=True, **options)


@pytest.fixture(scope="module")
def seen(module):
    return in_toolchain("merged_module.py", folder=module)


CALLS = """
import torch, step
shapes = [(40, 33), (40, 33), (7, 300), (300, 16)]
weight, gradient, x, matrix = (torch.randn(shape, device="cuda") for shape in shapes)
wanted = weight - 0.75 * gradient
for rate in (0.5, 0.25):
    product, _ = step.fused(weight, gradient, rate, x, matrix, 4)
torch.testing.assert_close(weight, wanted)
torch.testing.assert_close(product, (x.tanh() @ matrix).view(4, -1), atol=1e-4, rtol=1e-4)
"""


def test_a_scripts_calls_are_a_result_with_the_modules_launches_and_checked_values(module):
    ran = run_script(module, CALLS)
    (result,) = ran.results
    assert (ran.status, result["plan"], result["calls"]) == (0, "merged", 2)
    assert (result["check"]["outcome"], result["check"]["covers_races"]) == ("equal", True)
    assert [(each["origin"], each["name"][:6]) for each in launches(result)] == [
        ("generated", "merged"),
        ("library", "cublas"),
    ]
    assert result["findings"] == []
    assert "A merged module ran it" in ran.report


def test_on_another_gpu_they_are_nvfusers(module):
    ran = run_script(module, CALLS, gpu="a100")
    assert (ran.status, [each["plan"] for each in ran.results]) == (0, ["nvfuser"])
    assert "made for compute capability 9.0 with 132 SMs" in ran.err


def test_a_module_that_was_edited_wrong_fails_its_check(module, tmp_path):
    shutil.copy(module / "step.cuh", tmp_path)
    (tmp_path / "step.py").write_text((module / "step.py").read_text().replace("tanhf(", "sinf("))
    (result,) = run_script(tmp_path, CALLS.partition("torch.testing")[0]).results
    assert "the module's values differ" in result["error"]


GUARDS = {
    "count": "takes 6 inputs, not 5",
    "shape": "input 3 must be a CUDA tensor of torch.float32, with shape (7, 300)",
    "strides": "and strides (300, 1)",
    "dtype": "input 3 must be a CUDA tensor of torch.float32",
    "CPU": "input 3 must be a CUDA tensor",
    "no tensor": "input 3 must be a CUDA tensor",
    "subclass": "input 3 must be no subclass",
    "negated": "not lazily negated",
    "alignment": "the address of input 3 modulo 16 must be 0, and is 4",
    "same tensor": "overlaps another, and one of the two is updated",
    "overlap": "overlaps another, and one of the two is updated",
    "fixed scalar": "input 5 must be 4",
    "scalar's type": "input 2 must be of type float",
    "GPU": "made for compute capability 8.0 with 108 SMs",
    "other headers": "is not the file that was written with it",
    "no headers": "its kernels cannot be loaded",
}


@pytest.mark.parametrize("guard", GUARDS)
def test_without_nvfuser_each_guard_raises_before_anything_runs(seen, guard):
    message, is_untouched = seen["refused"][guard]
    assert GUARDS[guard] in message
    assert is_untouched


@pytest.mark.parametrize(
    "use",
    [
        *("plain", "without nvFuser", "shared inputs that are only read", "a view", "a parameter"),
        *("autocast", "thread", "op", "compiled", "compiled op", "inductor"),
        *("op, asked for again", "negated"),
        *("other shape", "misaligned", "op, other shape", "op, misaligned"),
        *("compiled, other shape", "compiled, misaligned"),
    ],
)
def test_it_returns_and_updates_what_execute_does(seen, use):
    is_same, merged_calls = seen["uses"][use]
    assert is_same
    assert merged_calls == (0 if use.endswith(("other shape", "misaligned", "negated")) else 1)


def test_on_a_real_gpu_its_first_call_is_compared_on_copies(seen):
    assert seen["first calls"]["right"] == {"warnings": [], "launches": 3, "right": [True, True]}


def test_if_that_differs_it_warns_once_and_falls_back_for_good(seen):
    wrong = seen["first calls"]["wrong"]
    assert wrong["warnings"] == [
        "step: on this GPU output 0 differs from nvFuser's, so nvFuser runs from now on"
    ]
    assert (wrong["launches"], wrong["right"]) == (1, [True, True])


def test_in_a_cuda_graph_it_launches_on_the_capturing_stream_and_never_waits(
    module, toolchain_python, virtual_h100
):
    capture, source = module / "capture.so", Path(__file__).with_name("graph_capture.c")
    subprocess.run(
        [*build.compiler(), "-shared", "-fPIC", source, "-o", capture, "-ldl"], check=True
    )
    script = (
        CALLS.partition("torch.testing")[0]
        + "import ctypes; step._driver = lambda: ctypes.CDLL(None)\n"  # so that preloading counts
        + "with torch.cuda.graph(torch.cuda.CUDAGraph()):\n"
        + "    step.fused(weight, gradient, 0.5, x, matrix, 4)\n"
        + "import sys; print([name for name in sys.modules if 'fusionlab' in name])"
    )
    preloads = {"LD_PRELOAD": f"{capture}:{virtual_h100['LD_PRELOAD']}"}
    command = [toolchain_python, "-W", "ignore", "-B", "-c", script]
    printed = subprocess.check_output(command, cwd=module, env=os.environ | virtual_h100 | preloads)
    assert printed.decode().splitlines() == ["captured a launch", "[]"]


def test_cuda_bindings_compile_and_launch_with_values(tmp_path):
    ran = run_script(tmp_path, (PROGRAMS / "cuda_bindings.py").read_text())
    assert ran.status == 0, ran.err
    assert "[2.0, 2.0] [3.0, 3.0]" in ran.err
