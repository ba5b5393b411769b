"""`merge` of a whole model, and its way back into Thunder."""

import shutil

import pytest
from support import DATA
from support.command import fusionlab, run
from support.in_toolchain import in_toolchain

from fusionlab.merging import module

FASTER = """
import merged, thunder, towers
from fusionlab import torch_case

@torch_case(backward=True)
def faster():
    model, inputs = towers.towers()
    return thunder.jit(model, transforms=[merged.transform()]), inputs
"""
TRAINING_STEP = """
import torch, towers
from fusionlab import torch_case

@torch_case()
def training():
    model, inputs = towers.towers()
    first = torch.nn.Linear(64, 64).cuda()
    second = torch.nn.Sequential(torch.nn.Linear(96, 96)).cuda()
    optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.1)

    def step(text, image):
        outputs = model(first(text), second(image))
        torch.autograd.backward(outputs, [each.detach() for each in outputs])
        optimizer.step()

    return step, [each.detach() for each in inputs]
"""


def merge(folder, file="towers.py"):
    shutil.copy(DATA / "cases" / "towers.py", folder)
    return fusionlab(folder, "merge", file, "--gpu", "h100", "--output", "merged.py")


@pytest.fixture(scope="module")
def ran(folder):
    return merge(folder)


def test_both_directions_are_merged_and_the_whole_model_is_compared(ran, folder):
    assert ran.status == 0, ran.out + ran.err
    write_up = (folder / "merged.md").read_text()
    assert "| `towers.forward.0` | LayerNorm" in write_up
    assert "| `towers.backward.0` | LayerNorm" in write_up
    assert "% of the step.**" in write_up
    assert "2 outputs and 2 gradients came out the same, bit for bit" in write_up
    assert "It has the regions of `thunderfx` too" in write_up
    assert "thunder.jit(model, transforms=[merged.transform()])" in ran.out


def test_the_transform_works_without_shims_and_leaves_other_regions_alone(ran, folder):
    seen = in_toolchain("merged_model.py", folder=folder, packages=("lightning-thunder==0.2.6",))
    assert seen == {
        "had the old module": False,
        "jit": [True, 2],
        "thunderfx": [True, 2],
        "other sizes": [True, 0],
        "a guard fails": [True, 1],
    }


def test_run_reports_the_merged_model(ran, folder):
    (folder / "faster.py").write_text(FASTER)
    whole, *regions = run(folder, "faster.py", checks=True).results
    assert [(each["plan"], each["check"]["outcome"]) for each in regions] == [
        ("merged", "equal")
    ] * 2
    kernels = sum(each["kernels"] for each in whole["directions"])
    assert ["Kernels", str(kernels)] in [each.split()[::2] for each in ran.out.splitlines()]
    assert {op["module"] for op in regions[0]["program"]["ops"]} >= {"text", "image"}


def test_a_module_that_changes_what_a_step_learns_is_not_written(tmp_path, monkeypatch):
    right = module.write_model

    def wrong(*arguments):
        written = right(*arguments)
        return type(written)(
            **vars(written) | {"python": written.python.replace("tanhf(", "sinf(")}
        )

    monkeypatch.setattr(module, "write_model", wrong)
    (tmp_path / "training.py").write_text(TRAINING_STEP)
    ran = merge(tmp_path, "training.py")
    assert (ran.status, list(tmp_path.glob("merged*"))) == (1, [])
    assert "with the module, the model's updated parameter" in ran.out
