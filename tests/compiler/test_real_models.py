"""Training steps, convolutions, a model of transformers, and errors on the way."""

import re
from pathlib import Path

import pytest
from support import DATA
from support.command import found, run, run_cases
from support.in_toolchain import in_toolchain

STEPS = DATA / "cases" / "steps.py"
SMALL_LLAMA = """
import torch, transformers
from fusionlab import torch_case

@torch_case()
def llama():
    sizes = dict(hidden_size=64, intermediate_size=128, vocab_size=100, num_hidden_layers=2)
    heads = dict(num_attention_heads=4, num_key_value_heads=2)
    config = transformers.LlamaConfig(**sizes, **heads, use_cache=False)
    tokens = torch.randint(0, 100, (2, 32), device="cuda")
    return transformers.LlamaForCausalLM(config).cuda().half(), {"input_ids": tokens}
"""
THUNDERFX_SCRIPT = """
import torch
from thunder.dynamo import thunderfx

def two_graphs(x):
    x = x.tanh()
    torch._dynamo.graph_break()
    return x.exp().sum(0)

thunderfx(two_graphs)(torch.randn(64, 32, device="cuda"))
"""


def line(text):
    (number,) = [n for n, each in enumerate(STEPS.read_text().splitlines(), 1) if text in each]
    return number


def regions(ran, model):
    return [each for each in ran.results if each["region"] and each["region"]["model"] == model]


@pytest.fixture(scope="module")
def ran(folder):
    return run(folder, STEPS, checks=True)


def test_a_training_step_has_three_directions(ran):
    forward, backward, optimizer = ran["training"]["directions"]
    assert [each["name"] for each in (forward, backward)] == ["forward", "backward"]
    assert (forward["library_calls"], backward["library_calls"]) == (1, 2)
    assert (optimizer["name"], optimizer["regions"]) == ("optimizer", [])
    assert {(op["executor"], op["line"]) for op in optimizer["outside"]} == {
        ("inductor", line("optimizer.step()"))
    }
    assert {each["check"]["outcome"] for each in regions(ran, "training")} == {"equal"}
    assert ran["training"]["time"]["unknown_calls"] == 0


def test_work_outside_has_thunders_op_its_executor_and_its_option(ran):
    outside = ran["training"]["directions"][0]["outside"]
    assert {(op["thunder_op"], op["executor"], op["option"]) for op in outside} == {
        (None, "eager", None),  # the 1 that `backward()` starts with
        ("linear", "torch", "nv_enable_linear=True"),
        ("cross_entropy", "torchcompile_xentropy", 'executors=["sdpa", "nvfuser"]'),
    }


def test_a_tensor_saved_for_backward_is_called_that_and_gets_no_advice(ran):
    (wide,) = [f for f in ran["training.forward.0"]["findings"] if f["kind"] == "wide-output"]
    assert "(saved for backward)" in wide["summary"]
    assert (wide["fix_with"], wide["remedy"].split(":")[0]) == (None, "nothing in the model")


def test_in_place_updates_in_different_regions_are_a_miss(ran):
    (miss,) = ran["in_place"]["findings"]
    assert (miss["kind"], miss["launches_saved"]) == ("horizontal-miss", 2)
    assert miss["regions"] == [f"in_place.forward.{n}" for n in range(3)]
    assert ran["in_place"]["directions"][0]["has_miss"]
    assert ran["training"]["findings"] == []


def test_the_advice_to_fuse_by_dataflow_holds(ran):
    consecutive, dataflow = (each for each in ran.results if each["case"] == "around_products")
    assert 'fusion_type="dataflow"' in consecutive["findings"][0]["remedy"]
    assert dataflow["findings"] == []
    assert found(regions(ran, "around_products")[-1])[0]["can_merge"]


def test_a_convolution_is_a_library_call_with_values_and_an_unknown_time(ran):
    forward, backward = ran["convolution"]["directions"]
    assert (forward["library_calls"], backward["library_calls"]) == (1, 2)
    assert ran["convolution"]["time"]["unknown_calls"] == 3
    checks = [each["check"] for each in regions(ran, "convolution")]
    assert {(each["outcome"], each["on_random_inputs"]) for each in checks} == {("equal", False)}


def test_a_key_with_a_dot_runs_and_prints_no_trace(ran):
    assert ran["dotted_key"]["tracing"]["jit_error"].startswith("SyntaxError")
    assert "def computation" not in ran.err


def test_the_users_own_error_is_not_blamed_on_thunder(ran):
    failed = ran["own_error"]
    assert (failed["error_line"], "Thunder" in failed["error"]) == (line("x.view(3, 5)"), False)


def test_an_error_of_thunders_has_the_line_its_traceback_and_a_remedy(ran):
    failed = ran["thunders_error"]
    assert failed["error_line"] == line("doubled.unfold")
    assert re.match(
        r"Thunder cannot run this.*unfold.*torch.compiler.disable", failed["error"], re.S
    )
    assert "Traceback" in failed["error_details"]


def test_the_model_goes_on_after_a_region_that_nvfuser_fails_on(ran):
    assert [each["status"] for each in regions(ran, "failing_region")] == ["error", "ok"]
    assert ran["failing_region"]["error"].startswith("its figures lack failing_region.forward.0")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    (folder / "small.py").write_text(SMALL_LLAMA)
    return run(folder, "small.py", "--with", "transformers==5.27.1", checks=True)


def test_a_model_of_transformers_runs_as_it_is(llama):
    assert (llama.status, llama["llama"]["tracing"]["tracer"]) == (0, "thunderfx")
    assert {each["check"]["outcome"] for each in regions(llama, "llama")} == {"equal"}
    assert llama["llama"]["packages"] == {"transformers": "5.27.1", "lightning-thunder": "0.2.6"}
    assert "With transformers 5.27.1, lightning-thunder 0.2.6." in llama.report
    assert str(Path.home()) not in llama.report + llama.out


def test_its_ops_have_the_librarys_lines_and_equal_layers_are_told_once(llama):
    by_module = {
        op["module"]: (op["file"], op["module_type"], each["calls"])
        for each in regions(llama, "llama")
        for op in each["program"]["ops"]
    }
    norm = ("transformers/models/llama/modeling_llama.py", "LlamaRMSNorm")
    assert by_module["model.layers.0.post_attention_layernorm"] == (*norm, 3)
    assert by_module["model.layers.0.mlp.act_fn"][2] == 2
    assert "model.layers.1.mlp.act_fn" not in by_module
    assert re.search(r"LlamaRMSNorm in `model.layers.0`, `modeling_llama.py:\d+", llama.report)


def test_a_scan_compiles_on_the_toolchains_own_headers(tmp_path):
    body = """
    @case
    def scan(fd):
        x = cuda(8, 64)
        fd.add_output(fd.ops.cumsum(fd.ops.exp(fd.from_pytorch(x, static_sizes=True)), 1))
        return [x]
    """
    result = run_cases(tmp_path, body, checks=True)["scan"]
    assert "scan::" in result["segments"][0]["cuda"]
    assert result["check"]["outcome"] == "equal"


def test_unrelated_fusions_of_a_thunderfx_script_are_no_sweep(tmp_path):
    (tmp_path / "script.py").write_text(THUNDERFX_SCRIPT)
    ran = run(tmp_path, "script.py", "--with", "lightning-thunder==0.2.6")
    assert [each["case"] for each in ran.results] == ["nvFusion0"] * 2
    assert ran.report.count("\n## ") == 2
    assert "xychart" not in ran.report


def test_dropout_in_attention_and_convolutions_have_right_values_and_gradients():
    seen = in_toolchain("attention_and_convolution.py")
    assert seen["convolution"] < 2e-3
    for error, kept in seen["attention"]:
        assert error < 2e-3
        assert kept == pytest.approx(0.75, abs=0.04)
