"""One definition that is executed on several inputs."""

import os
import re
import subprocess

import pytest
from support.command import launches, run, schedulers

START = """
import torch
from nvfuser_direct import FusionDefinition

def normalize(fd):
    x = fd.define_tensor([-1, -1], True)
    fd.add_output(fd.ops.div(x, fd.ops.sum(x, [1], keepdim=True)))

def defined():
    with FusionDefinition() as fd:
        normalize(fd)
    return fd
"""
SHAPES = [(512, 8192), (520, 8192), (512, 1 << 22), (512, 1 << 21), (17, 33)]
SCRIPTS = {
    "shapes.py": f"""
fd = defined()
for shape in {SHAPES * 2}:
    print("CALL", flush=True)
    fd.execute([torch.empty(shape, device="cuda")])
""",
    "long_first.py": """
fd = defined()
for width in (1 << 20, 8192):
    fd.execute([torch.empty(512, width, device="cuda")])
""",
    "anew.py": """
for _ in range(3):
    defined().execute([torch.empty(512, 8192, device="cuda")])
""",
}


@pytest.fixture(scope="module")
def ran(folder):
    for name, text in SCRIPTS.items():
        (folder / name).write_text(START + text)
    return run(folder, *SCRIPTS)


def of_file(ran, name):
    return [result for result in ran.results if result["file"] == name]


def test_each_call_compiles_and_launches_as_in_plain_nvfuser(ran, toolchain_python, virtual_h100):
    env = os.environ | virtual_h100 | {"NVFUSER_DUMP": "cuda_kernel,launch_param"}
    printed = subprocess.check_output([toolchain_python, ran.folder / "shapes.py"], env=env)
    plain = [
        ("Codegen output" in call, [abs(int(x)) for x in re.findall(r"GridDim.x = (-?\d+)", call)])
        for call in printed.decode().split("CALL")[1 : 1 + len(SHAPES)]
    ]
    assert {compiled for compiled, _ in plain} == {True, False}
    assert plain == [
        (result["reuses"] is None, [each["grid"][0] for each in launches(result, "generated")])
        for result in of_file(ran, "shapes.py")
    ]


def test_a_later_call_keeps_the_first_ones_segmentation(ran):
    _, later = of_file(ran, "long_first.py")
    (alone,) = of_file(ran, "anew.py")
    assert later["outputs"] == alone["outputs"]
    assert (schedulers(later), schedulers(alone)) == (
        ["reduction", "pointwise"],
        ["inner_persistent"],
    )
    assert later["reuses"]["variant"] == "normalize"
    assert "`long_first.py`: 1 compile in these 2 calls." in ran.report


def test_a_definition_that_is_made_anew_compiles_each_time(ran):
    assert [(each["calls"], each["compiles"]) for each in of_file(ran, "anew.py")] == [(3, 3)]
    assert {each["calls"] for each in of_file(ran, "shapes.py")} == {2}


def test_a_call_that_is_picked_alone_still_comes_after_the_earlier_ones(ran):
    (later,) = run(ran.folder, "long_first.py", "-k", "call=2", "--out", "picked").results
    assert schedulers(later) == ["reduction", "pointwise"]
