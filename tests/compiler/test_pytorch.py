"""PyTorch code through the real Thunder, and the real Inductor as a baseline."""

import re
import shutil
import subprocess
import sys

import pytest
from support import DATA, ROOT
from support.command import found, fusionlab, run, write_cases

MODELS = DATA / "cases" / "models.py"
BART = ROOT / "cases" / "bart_attn.py"
UNKNOWN_TO_THE_REFERENCE = """
import torch
from nvfuser_direct import FusionDefinition
from triton.testing import do_bench

x = torch.ones(8, 64, device="cuda")
do_bench(lambda: torch.compile(lambda t: t.tanh() + 1)(x))
given = [x.new_ones(shape).bfloat16() for shape in [(32, 64), (2, 64, 64)]]
given.append(torch.tensor([16, 32], dtype=torch.int32, device="cuda"))
with FusionDefinition() as fd:
    fd.add_output(fd.ops.grouped_mm(*map(fd.from_pytorch, given)))
fd.execute(given)
"""


PARTLY_TOUCHED = """
@case
def updated_views(fd, dtype):  # so that no cast comes between an update and its output
    inputs = [cuda(4096, 4096)[:8], cuda(4096).expand(4096, 4096), cuda(64)]
    rows, expanded, small = map(fd.from_pytorch, inputs)
    new_rows = fd.ops.set(fd.ops.neg(rows))
    fd.add_output(new_rows, rows)
    fd.add_output(fd.ops.set(fd.ops.exp(small)), small)
    fd.add_output(new_rows)
    fd.add_output(fd.ops.sum(fd.ops.sin(expanded), [1]))
    return inputs
"""


def line(text):
    (number,) = [n for n, each in enumerate(MODELS.read_text().splitlines(), 1) if text in each]
    return number


def kernels(owner):
    return {each["name"]: each["kernels"] for each in owner["against"]}


@pytest.fixture(scope="module")
def model(folder):
    return run(folder, MODELS, "--values", "--against", "compile")


def test_a_model_has_its_directions_and_equal_regions_once(model):
    forward, backward = model["block"]["directions"]
    assert forward["regions"] == ["block.forward.0", "block.forward.0", "block.forward.1"]
    assert model["block.forward.0"]["calls"] == 2
    assert (forward["kernels"], forward["library_calls"], backward["library_calls"]) == (4, 2, 4)
    (outside,) = forward["outside"]
    assert (outside["op"], outside["line"], outside["calls"]) == ("mm", line("self.dense("), 2)
    assert "| `block[dtype=half]`, forward | 3 | 4 | 2 | ~" in model.report
    assert model["block"]["missed"] == []


def test_regions_have_the_users_lines_their_ends_and_checked_values(model):
    regions = [each for each in model.results if each["case"].startswith("block.")]
    assert {each["region"]["direction"] for each in regions} == {"forward", "backward"}
    assert {each["check"]["outcome"] for each in regions} == {"equal"}
    ops = [op for each in regions for op in each["program"]["ops"] if "define" not in op["name"]]
    assert {op["line"] for op in ops} <= {line("x.tanh()"), line("self.dense("), line("y.sin()")}
    assert found(model["block.forward.1"])[0]["lines"] == [line("y.sin()")]
    assert f"This region ends before `linear` (line {line('self.dense(')})" in model.report


def test_a_models_own_callable_goes_to_torch_compile(model):
    forward = model["block"]["directions"][0]
    assert (kernels(forward)["torch.compile"], forward["against"][0]["library_calls"]) == (4, 2)
    assert kernels(model["block.forward.1"]) == {"torch.compile": 2, "torch.compile+combo": 1}
    assert model["block.forward.0"]["against"] == []


def test_what_thunder_jit_cannot_trace_goes_through_thunderfx_with_its_graph_break(model):
    tracing = model["branch"]["tracing"]
    assert (model.status, tracing["tracer"], tracing["graphs"]) == (0, "thunderfx", 2)
    (only,) = tracing["breaks"]
    assert (only["file"], only["line"]) == ("models.py", line("if x.sum()"))
    assert only["reason"].startswith("Data-dependent branching")
    assert model["block"]["tracing"]["tracer"] == "thunder.jit"
    assert "`branch` ran under `thunderfx`, as 2 graphs, since `thunder.jit` cannot" in model.report


def test_pytest_takes_a_model_as_one_test(tmp_path):
    command = [
        sys.executable,
        "-m",
        "pytest",
        shutil.copy(MODELS, tmp_path),
        *("--fusionlab-gpu=h100", "--fusionlab-with=lightning-thunder==0.2.6", "-k", "block"),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "1 passed, 1 deselected" in done.stdout


def test_extract_takes_one_region(tmp_path):
    options = ["-k", "block.forward.1", "--segment", "0", "--gpu", "h100", "--output", "s.py"]
    assert fusionlab(tmp_path, "extract", MODELS, *options).status == 0
    assert len(re.findall(r"ops\.(?:exp|sin)\(", (tmp_path / "s.py").read_text())) == 1


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("against")
    (folder / "sorts_views.py").write_text(UNKNOWN_TO_THE_REFERENCE)
    files = [BART, "sorts_views.py", write_cases(folder, PARTLY_TOUCHED)]
    return run(folder, *files, "-k", "views", "--dtype=half", "--against=compile")


def test_the_bart_views_are_one_combo_kernel(ran):
    assert kernels(ran["qkv_views"]) == {"torch.compile": 2, "torch.compile+combo": 1}
    assert "2 kernels in nvFuser, 2 in torch.compile and 1 with its combo kernels" in ran.report
    assert "could be 1; merged by torch.compile's combo kernels**" in ran.report


def test_a_slice_or_an_expanded_tensor_costs_triton_only_what_it_stores(ran):
    plain = ran["updated_views"]["against"][0]
    assert plain["time"]["us"] == pytest.approx(2 * plain["kernels"], rel=0.1)


def test_an_update_that_is_returned_too_leaves_the_other_labels_right(ran):
    written = [tensor for each in ran["updated_views"]["segments"] for tensor in each["outputs"]]
    shapes = {each["label"]: each["shape"] for each in written}
    assert shapes == {"update of input 0": [8, 4096], "update of input 2": [64], "output 1": [4096]}


def test_a_script_runs_on_past_torch_compile_and_an_unknown_op_fails_nothing(ran):
    assert ran.status == 0
    assert "Not compared with torch.compile: the torch reference has no grouped_mm." in ran.report
    assert "uses torch.compile, whose graphs ran op by op" in ran.report


def test_where_time_is_measured_tritons_kernels_are_built_and_launched(tmp_path, scripted_python):
    options = ["-k", "views", "--dtype=half", "--against=compile", "--python", scripted_python]
    against = run(tmp_path, BART, *options, gpu="cuda:0")["qkv_views"]["against"]
    seen = [(each["kernels"], each["time"]["kind"], each["time"]["us"]) for each in against]
    assert seen == [(2, "measured", 23), (1, "measured", 11.5)]
