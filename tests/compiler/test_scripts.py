"""Scripts from the wild, unedited."""

import json
import shutil

import pytest
from support import DATA
from support.command import found, fusionlab, launches, run, schedulers

EXPECTED = json.loads((DATA / "repros" / "expected.json").read_text())


@pytest.fixture(scope="module")
def repros(folder):
    shutil.copytree(DATA / "repros", folder / "repros")
    return run(folder, "repros", "repros/issue_text.md")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_repro_gives_its_right_values(repros, name):
    results = [result for result in repros.results if result["file"] == f"repros/{name}"]
    assert len(results) == len(EXPECTED[name])
    for result, expected in zip(results, EXPECTED[name], strict=True):
        if "error" in expected:
            assert expected["error"] in result["error"]
            continue
        seen = {
            "schedulers": sorted(schedulers(result)),
            "generated": len(launches(result, "generated")),
            "library": len(launches(result, "library")),
            "miss": bool(found(result)),
        }
        assert {key: seen[key] for key in expected} == expected


def test_variants_are_named_after_their_functions_and_a_loop_is_one(repros):
    assert repros["nvfuser_fusion_id3"]["calls"] == 5
    assert repros["Residual"]["calls"] == 1
    assert repros["nvfuser_fusion_id1"]["segments"][0]["ops"][0]["line"] in (34, 35)


def test_nvfusers_error_is_its_message_at_the_line_that_executes(repros):
    failed = repros["odd_vocabulary"]
    assert failed["error"].startswith("Vectorized accesses cannot be inline with computation: T")
    assert failed["error_line"] == 12
    assert "frame #0" in failed["error_details"]


def script(folder, text, *arguments, name="s.py", **options):
    (folder / name).write_text(text)
    return run(folder, name, *arguments, **options)


OLD = """
import torch
import nvfuser
from nvfuser import FusionDefinition, DataType, FusionCache
from nvfuser._C import Tensor
from nvfuser.pytorch_utils import torch_dtype_to_nvfuser_dtype

FusionCache.reset()
def cuda(*shape): return torch.randn(shape, device="cuda")
def go(define, *inputs):
    with FusionDefinition(max_length=512) as fd:
        for output in define(fd):
            fd.add_output(output)
    print([list(out.shape) for out in fd.execute(list(inputs))], define.__name__, file=log)
log = open("shapes", "w", buffering=1)

def by_rank(fd):
    t = fd.define_tensor(2, torch_dtype_to_nvfuser_dtype(torch.float32))
    assert isinstance(t, Tensor) and t.ndim == 2
    return [fd.ops.sum(t, axis=0), fd.ops.var_mean(t, axes=[0], correction=0)[1]]
go(by_rank, cuda(4, 8))

def flag_left_out(fd):
    t = fd.define_tensor(symbolic_sizes=[-1, 1, -1], contiguous=[True, True])
    by_keyword = fd.ops.squeeze(t, original_shape=[4, 1, 9], dims=[1])
    return [fd.ops.squeeze(t, [4, 1, 8], [1]), by_keyword]
go(flag_left_out, cuda(4, 1, 8))

def factories(fd):
    zero, one = fd.define_constant(0.0), fd.define_constant(1.0)
    filled = fd.ops.full(size=[3, 5], arg=one, dtype=DataType.Float)
    return [filled + fd.ops.uniform(zero, one, [3, 5], DataType.Float)]
go(factories)

def vectors(fd):
    t, shape = fd.define_tensor([-1, -1], [True, True]), fd.define_vector(2)
    rows = fd.ops.at(fd.ops.shape(t), 0)
    columns = fd.ops.tensor_sizes(t)[1]
    return [fd.ops.reshape(-t, shape), fd.ops.reshape(t, fd.define_vector([columns, rows]))]
go(vectors, cuda(4, 6), [2, 12])

def keywords(fd):
    t = fd.define_tensor(sizes=[4, 8], strides=[8, 1])
    i = fd.define_tensor([-1, -1], True, DataType.Int)
    two = fd.define_scalar(2.0)
    mixed = fd.ops.sub_alpha(fd.ops.add_alpha(t, t, two), 1 - t / two, two)
    return [fd.ops.gather(arg1=t, index=i, dim=1), fd.ops.triu(input=mixed)]
go(keywords, cuda(4, 8), torch.zeros(4, 2, dtype=torch.long, device="cuda"))

def normed(fd):
    x = fd.define_tensor([-1, -1, -1], True)
    w, mean, var = (fd.define_tensor([-1], True) for _ in range(3))
    momentum, eps = fd.define_scalar(0.1), fd.define_scalar(1e-5)
    return fd.ops.batch_norm(x, w, None, mean, var, momentum, eps, True)
go(normed, cuda(4, 8, 16), cuda(8), cuda(8), cuda(8))

def accumulated(fd):
    acc, value = fd.define_tensor([-1, -1], True), fd.define_tensor([-1, -1], True)
    return [fd.ops.index_put_accumulate(acc, fd.define_tensor([-1], True, DataType.Int), value)]
go(accumulated, cuda(10, 8), cuda(3, 8), torch.zeros(3, dtype=torch.long, device="cuda"))

def attention(fd):
    q = fd.define_tensor([-1] * 4, True, DataType.Half)
    return fd.ops.sdpfa_fwd(q, q, q, fd.define_scalar(0.0), fd.define_scalar(True), None)[:1]
go(attention, cuda(2, 4, 16, 8).half())
"""


def test_every_old_spelling_runs_and_gives_the_script_its_outputs(tmp_path):
    ran = script(tmp_path, OLD)
    assert ran.status == 0, ran.err
    assert (tmp_path / "shapes").read_text().splitlines() == [
        "[[8], [8]] by_rank",
        "[[4, 8], [4, 8]] flag_left_out",
        "[[3, 5]] factories",
        "[[2, 12], [6, 4]] vectors",
        "[[4, 2], [4, 8]] keywords",
        "[[4, 8, 16], [8], [8]] normed",
        "[[10, 8]] accumulated",
        "[[2, 4, 16, 8]] attention",
    ]
    assert (
        "`original_shape=[4, 1, 9]`, but input 0 has the shape `[4, 1, 8]`"
        in ran["flag_left_out"]["notes"][0]
    )
    assert "spelled out" in ran["accumulated"]["notes"][0]
    updated = [t["label"] for s in ran["normed"]["segments"] for t in s["outputs"]]
    assert {"update of input 2", "update of input 3"} <= set(updated)


START = """import ctypes, os, torch
from nvfuser_direct import FusionDefinition, DataType

def negate(fd, dtype=DataType.Float):
    fd.add_output(fd.ops.neg(fd.define_tensor([-1], True, dtype)))

def silu(fd):
    fd.add_output(fd.ops.silu(fd.define_tensor([-1], True, DataType.BFloat16)))

def go(define, *inputs, **options):
    with FusionDefinition() as fd:
        define(fd)
    return fd.execute(inputs, **options)[0]

x = torch.randn(64, device="cuda")
"""
AFTER_START = START.count("\n") + 1


# As a segfault inside nvFuser would, this kills the script's process during the execution.
DEADLY = """
Frontend = __import__("sys").modules["fusionlab.worker.nvfuser.frontend"].Frontend
def deadly(self, fd, given, program, execute=Frontend.execute):
    return ctypes.string_at(0) if len(given[0]) == 64 else execute(self, fd, given, program)
Frontend.execute = deadly
go(negate, go(negate, x)[:32])
"""
SUBCLASS = """
class Named(FusionDefinition):
    def __init__(self):
        super().__init__()
        self._name = self._state = "mine"
    def definition(self):
        negate(self)
Named().execute([x])
"""
ENDINGS = {
    "subclass.py": SUBCLASS,
    "loop.py": "for n in (64, 32, 64): go(negate, x[:n]); print('hello'); os.system('echo hi')",
    "fails.py": "go(negate, go(silu, x.bfloat16()).float())",
    "dies.py": DEADLY,
    "child.py": "go(negate, x)\nif not os.fork(): os._exit(0)",
    "saves.py": "go(negate, x)\n__import__('nvfuser').FusionCache.get().serialize('saved.bin')",
    "idle.py": "go(negate, x)\nwith FusionDefinition() as fd: silu(fd)",
    "mismatched.py": "go(negate, x.half())\ngo(negate, x, x)\ngo(negate, x.view(8, 8))",
}


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    """One run of all the scripts of ENDINGS, which saves starting a worker for each."""
    folder = tmp_path_factory.mktemp("together")
    for name, ending in ENDINGS.items():
        (folder / name).write_text(f"{START}{ending}\n")
    return run(folder, *ENDINGS)


def of_file(ran, name):
    return [result for result in ran.results if result["file"] == name]


def test_distinct_inputs_are_variants_and_prints_stay_out_of_the_json(together):
    assert [(r["case"], r["params"], r["calls"]) for r in of_file(together, "loop.py")] == [
        ("negate", {}, 2),
        ("negate", {"call": 2}, 1),
    ]
    assert "hello" in together.err


def test_a_subclass_may_have_private_attributes_of_its_own(together):
    assert [(r["case"], r["status"]) for r in of_file(together, "subclass.py")] == [("Named", "ok")]


def test_a_failing_fusion_does_not_hide_the_later_ones(together):
    results = of_file(together, "fails.py")
    assert [(r["case"], r["status"]) for r in results] == [("silu", "error"), ("negate", "ok")]


def test_a_fusion_that_kills_the_process_does_not_hide_the_later_ones(together):
    results = of_file(together, "dies.py")
    assert [result["segments"][0]["inputs"][0]["shape"] for result in results] == [[64], [32]]


def test_inputs_that_do_not_match_are_rows(together):
    assert [result["error"] for result in of_file(together, "mismatched.py")] == [
        "input 0 does not match its definition on line 5: it is half, not float",
        "the fusion defines 1 input, but is given 2",
        "input 0 does not match its definition on line 5: it has 2 dimensions, not 1",
    ]


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("child.py", f"starts a child process at line {AFTER_START + 1}, which fusionlab cannot"),
        ("saves.py", "saves or loads nvFuser's cache, which was skipped"),
        ("idle.py", "never executes what it defines at line 7"),
    ],
)
def test_what_is_skipped_is_told_in_the_terminal_and_the_report(together, name, note):
    assert [result["status"] for result in of_file(together, name)] == ["ok"]
    assert f"`{name}` {note}" in together.report
    assert f"`{name}` {note}" in " ".join(together.err.split())


def test_a_script_that_fails_later_is_reported_with_where_it_stopped(tmp_path):
    ran = script(tmp_path, START + "go(negate, x)\nraise KeyError('oops')\n")
    assert (ran.status, [result["status"] for result in ran.results]) == (1, ["ok"])
    assert f"stopped at line {AFTER_START + 1}" in ran.report
    assert "KeyError: 'oops'" in ran.err


def test_options_take_effect_and_are_reported(tmp_path):
    text = """
def joined(fd):
    t = fd.define_tensor([-1], True)
    fd.add_output(fd.ops.neg(fd.ops.pad(fd.ops.exp(t), [1, 1])))
go(joined, x)
os.environ["NVFUSER_DISABLE"] = "fma,resize_scheduler"
go(joined, x)
"""
    outside, inside = script(tmp_path, START + text, env={"NVFUSER_DISABLE": "fma"}).results
    assert "resize" in schedulers(outside)
    assert "resize" not in schedulers(inside)
    assert outside["notes"] == ["Run with `NVFUSER_DISABLE=fma`."]
    assert "'fma,resize_scheduler'" in inside["script"]


SYMBOLIC = """
def scaled(fd):
    x = fd.define_tensor(shape=[-1, 8, -1], contiguity=True, stride_order=[0, 1, 2])
    n = fd.define_scalar(None, DataType.Int)
    fd.add_output(fd.ops.mul(x, n))
"""


def test_symbolic_sizes_are_asked_for_by_input(tmp_path):
    ran = script(tmp_path, SYMBOLIC)
    assert ran.status == 2
    assert ran.err.startswith("error: s.py:3: ")
    assert ran.err.endswith("--input 0=Nx8xN --input 1=N\n")
    (given,) = script(tmp_path, SYMBOLIC, "--input", "0=4x8x16", "--input", "1=3").results
    assert given["program"]["inputs"][0]["strides"] == [1, 4, 32]
    assert "inputs were made" in given["notes"][0]


REFUSED = {
    "pass": "no fusion found",
    "go(lambda fd: fd.ops.reshap(1))": "unknown op 'reshap'; did you mean 'reshape'?",
    "DataType.Float16": "unknown dtype 'Float16'",
    "import numpy": "--with numpy",
    "import helpers.shapes": "It may be a local file of the script's author",
    "go(lambda fd: fd.from_pytorch(x).set_device_mesh(0))": "multi-GPU fusion",
    "go(negate, *(torch.ones(4, device=f'cuda:{n}') for n in (0, 1)))": "multi-GPU fusion",
    "class S(FusionDefinition): multidevice_schedule = lambda _: 0\nS().execute([x])": "multi-GPU",
}


def test_bad_input_gets_one_message_with_its_place(tmp_path):
    for number, line in enumerate(REFUSED):
        (tmp_path / f"{number}.py").write_text(f"{START}{line}\n" if number else "import torch\n")
    ran = run(tmp_path, *(f"{number}.py" for number in range(len(REFUSED))))
    messages = ran.err.removeprefix("error: ").splitlines()
    assert (ran.status, len(messages)) == (2, len(REFUSED)), ran.err
    for number, (message, expected) in enumerate(zip(messages, REFUSED.values(), strict=True)):
        place = {0: "", 6: ":13"}.get(number, f":{AFTER_START}")  # 13 is the line that executes
        assert message.startswith(f"{number}.py{place}: ")
        assert expected in message


def test_too_many_ops_or_variants_are_refused(tmp_path):
    endless = "with FusionDefinition() as fd:\n    while True:\n        fd.define_scalar(1.0)\n"
    assert "s.py:3: the fusion has more than 50,000 ops" in script(tmp_path, endless).err
    sweep = "from fusionlab import case\n@case(a=[0] * 99, b=[0] * 99)\ndef f(fd, a, b): ..."
    assert "more than the limit of 5,000 variants" in script(tmp_path, sweep).err


def test_a_functions_body_and_a_script_without_imports_run(tmp_path):
    body = """```
    A = fd.define_tensor(shape=[48, 80], contiguity=[True, True], dtype=DataType.Float)
    fd.add_output(fd.ops.tanh(A))
```"""
    bare = """```python
data = torch.ones(640, device="cuda")
with FusionDefinition() as fd:
    t = fd.define_tensor([-1], [True], torch_dtype_to_nvfuser_dtype(data.dtype))
    fd.add_output(fd.ops.mul(t, math.pi))
fd.execute([data])
```"""
    (tmp_path / "bare.md").write_text(bare)
    ran = script(tmp_path, body, "bare.md", name="body.md")
    assert [(schedulers(each), each["outputs"][0]["shape"]) for each in ran.results] == [
        (["pointwise"], [48, 80]),
        (["pointwise"], [640]),
    ]


def test_standard_input(tmp_path):
    ran = run(tmp_path, "-", stdin=f"It is slow:\n```python\n{START}go(negate, x)\n```\n")
    assert [result["file"] for result in ran.results] == ["stdin"]
    assert (tmp_path / "reports" / "stdin-h100-no-values.md").exists()


def test_a_scripts_own_timing_shows_no_number_and_does_not_stop_it(tmp_path):
    timing = """
start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
start.record()
go(negate, x)
end.record()
print("GB/s:", 1 / start.elapsed_time(end))
"""
    ran = script(tmp_path, START + timing, "--input", "0=4")
    assert (ran.status, "GB/s: nan" in ran.err) == (0, True)
    assert "`--input` was not used" in ran.results[0]["notes"][0]


def test_sizes_go_to_the_definitions_that_lack_them_and_wrong_ones_are_refused(tmp_path):
    fixed = "def fixed(fd):\n    fd.add_output(fd.ops.neg(fd.define_tensor([8], [True])))\n"
    (tmp_path / "two.py").write_text(fixed.replace("fixed", "free").replace("8", "-1") + fixed)
    assert [r["case"] for r in run(tmp_path, "two.py").results] == ["fixed"]
    (tmp_path / "one.py").write_text(fixed)
    ran = run(tmp_path, "two.py", "one.py", "--input", "0=4", "--input", "3=1")
    assert [(r["case"], r["segments"][0]["bytes"]) for r in ran.results] == [
        ("free", 32),
        ("fixed", 64),
    ]
    assert "one.py: --input 3: the fusion has 1 input" in ran.err


WITH_ARGUMENTS = """
import argparse, torch
from nvfuser import FusionDefinition

parser = argparse.ArgumentParser()
parser.add_argument("step", type=int)
parser.add_argument("--token")
x = torch.ones(64, device="cuda")[:: parser.parse_args().step]
with FusionDefinition() as fd:
    fd.add_output(fd.ops.neg(fd.from_pytorch(x)))
fd.execute([x])
"""


def test_a_script_takes_its_arguments_after_two_dashes(tmp_path):
    assert "give the script its arguments after --" in script(tmp_path, WITH_ARGUMENTS).err
    options = ["--gpu", "h100", "--no-values", "--json", "-"]
    ran = fusionlab(tmp_path, "run", "s.py", *options, "--", "2", "--token", "hunter2hunter2")
    (result,) = ran.results
    assert result["program"]["inputs"][0]["strides"] == [2]
    assert result["selected_by"][-4:] == ["--", "2", "--token", "ARGUMENT"]
    assert "hunter2" not in ran.out


def test_a_repro_in_cpp_is_named_as_one_and_stops_no_other_file(tmp_path):
    cpp = "Slow:\n\n```cpp\nFusionGuard fg(&fusion);\nfusion.addOutput(sum(x, {1}));\n```\n"
    (tmp_path / "issue.md").write_text(cpp)
    ran = script(tmp_path, START + "go(negate, x)", "issue.md")
    assert (ran.status, len(ran.results)) == (2, 1)
    assert "error: issue.md:4: this repro is in C++" in ran.err
