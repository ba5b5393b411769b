"""A user's code never sees a value that was not computed, and pays only for those that it reads."""

import pytest
from support.command import line_of, run, run_cases

from fusionlab.targets import resources

START = """\
import threading
import torch
import torch.nn.functional as F
from nvfuser_direct import FusionDefinition

def ones(*shape):
    return torch.ones(shape, device="cuda")

def doubled(x, in_place=False, **options):
    with FusionDefinition() as fd:
        t = fd.from_pytorch(x)
        fd.add_output(fd.ops.mul(t, 2.0), *([t] if in_place else []))
    outputs = fd.execute([x], **options)
    doubled.last = fd
    return x if in_place else outputs[0]

"""
AS_ON_A_GPU = """
open("runs.txt", "a").write("once")
print("it starts")

# What is written later does not reach what was launched earlier.
x, on_cpu = torch.arange(4.0, device="cuda"), torch.ones(4)
early, fused, moved = x + 1, doubled(x), on_cpu.cuda()
x.add_(10), doubled(x, in_place=True), on_cpu.zero_()
assert x.tolist() == [20, 22, 24, 26]
assert (early.tolist(), fused.tolist(), moved.tolist()) == ([1, 2, 3, 4], [0, 2, 4, 6], [1] * 4)

# Sizes that depend on values.
labels = torch.tensor([3, 1, 1, 2], device="cuda")
labels[labels > 2] = 7
assert (labels.unique().tolist(), F.one_hot(labels).shape) == ([1, 2, 7], (4, 8))

# A random tensor is the same tensor, however it is reached.
noise = torch.randn(1 << 19, device="cuda")
assert torch.equal(noise * 2, doubled(noise)) and 0.99 < noise.std() < 1.01
assert not torch.equal(noise, torch.randn_like(noise))

@torch.library.custom_op("user::rising", mutates_args=())
def rising(x: torch.Tensor) -> torch.Tensor:
    assert x.sum() == 3
    return doubled(x.cumsum(0))

rising.register_fake(lambda x: torch.empty_like(x))

@torch.compile
def branching(x):
    y = rising(x)
    return y + 1 if y.sum() > 0 else -y

assert rising(ones(3)).tolist() == [2, 4, 6] and branching(ones(3)).tolist() == [3, 5, 7]
assert torch.cond(ones(3).sum() > 0, lambda x: x.cumsum(0), torch.neg, [ones(3)])[2] == 3

traced = torch.jit.trace(lambda x: x.cumsum(0) * 2 + 1, ones(3))
assert [traced(ones(3))[2].item() for _ in range(4)] == [7] * 4

with torch.inference_mode():
    assert ones(2, 3).cumsum(1).t().reshape(-1).half().tolist() == [1, 1, 2, 2, 3, 3]

def peeking(graph, inputs):
    assert inputs[0].max().item() == 3
    return graph.forward

assert torch.compile(torch.neg, backend=peeking)(ones(3).cumsum(0))[2] == -3

found = []
thread = threading.Thread(target=lambda: found.append(ones(3).cumsum(0)))
thread.start(), thread.join()
assert found[0][2] == 3

layer, data = torch.nn.Linear(4, 1).cuda(), torch.randn(16, 4, device="cuda")
optimizer, losses = torch.optim.AdamW(layer.parameters(), 0.1), []
for _ in range(30):
    optimizer.zero_grad()
    losses.append(F.mse_loss(layer(data), data[:, :1]))
    losses[-1].backward()
    optimizer.step()
assert losses[-1] < losses[0] / 5

# Together these are far more than the GPU has, and each alone more than this machine has.
for _ in range(20):
    unread = doubled(torch.randn(1 << 33, device="cuda").cumsum(0)[: 1 << 20]).sum()
print("it ends")
"""
SIZED_BY_DATA = """
@case
def ragged(fd):
    x = cuda(int(torch.full((8,), 512, device="cuda").sum()), 16)
    x = x[torch.arange(len(x), device="cuda") % 2 == 0]
    fd.add_output(fd.ops.sum(fd.from_pytorch(x), [1]))
    return [x]

@case
def unknowable(fd):
    x = cuda(int((torch.ones(1, dtype=torch.long, device="cuda") // 0).sum()))
"""


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(resources, "usable_bytes", lambda: 3 << 30)


def script(folder, text, *arguments, **options):
    (folder / "s.py").write_text(START + text)
    return run(folder, "s.py", *arguments, **options)


def last_line(text):
    return (START + text).count("\n")


def test_a_script_behaves_as_on_a_gpu_and_runs_once(tmp_path):
    ran = script(tmp_path, AS_ON_A_GPU)
    assert (ran.status, ran.err.count("it starts"), ran.err.count("it ends")) == (0, 1, 1), ran.err
    assert (tmp_path / "runs.txt").read_text() == "once"


@pytest.mark.parametrize("checks", [False, True])
def test_a_cases_sizes_come_from_computed_values_or_it_fails_at_the_read(tmp_path, checks):
    ran = run_cases(tmp_path, SIZED_BY_DATA, checks=checks)
    assert ran["ragged"]["program"]["inputs"][0]["shape"] == [2048, 16]
    assert ran["unknowable"]["error_line"] == line_of(SIZED_BY_DATA, "// 0")
    assert "cannot compute, as the CPU cannot run ATen's floor_divide" in ran["unknowable"]["error"]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("y = ones(1 << 30).cumsum(0)\ny[-1].item()\n", "it needs more than the"),
        (
            "fd = doubled.last\n(y,) = fd.execute([ones(3).half()])\ny.tolist()\n",
            f"the fusion at line {last_line('') + 3} failed",
        ),
        (
            "w = ones(4, 2).requires_grad_()\n"
            "F.embedding_bag(ones(2, 2).long(), w, mode='sum').sum().backward()\nw.grad.tolist()\n",
            "the CPU's _embedding_bag lacks one of CUDA's results",
        ),
    ],
    ids=["too large", "after a failed fusion", "a result that only CUDA gives"],
)
def test_a_script_stops_where_it_reads_what_cannot_be_computed(tmp_path, text, why):
    text = f"doubled(ones(3))\n{text}"
    ran = script(tmp_path, text)
    assert ran.status == 1
    assert f"stopped at line {last_line(text)}, " in ran.err
    assert f"cannot compute, as {why}" in ran.err


def test_a_script_cannot_hide_that_by_catching_it(tmp_path):
    ran = script(tmp_path, "try: doubled(ones(1 << 30)).sum().item()\nexcept: pass\n")
    assert (ran.status, "went on after a refusal: it reads values" in ran.err) == (1, True)


@pytest.mark.parametrize("checks", [False, True])
def test_a_failed_assertion_is_set_against_the_check(tmp_path, checks):
    text = "assert doubled(ones(3)).sum() == 5\n"
    ran = script(tmp_path, text, checks=checks)
    assert (ran.status, f"stopped at line {last_line(text)}" in ran.err) == (1, True)
    assert ("The assertion may be stricter than rounding allows" in ran.report) == checks


def test_thunderfx_takes_the_branch_that_a_gpu_would(tmp_path):
    text = """from thunder.dynamo import thunderfx
def branching(x):
    y = x.exp()
    return y * 2 if y.sum() > 0 else -y
x = torch.zeros(8, 64, device="cuda", requires_grad=True)
thunderfx(branching)(x).sum().backward()
assert x.grad.eq(2).all()
"""
    ran = script(tmp_path, text, "--with", "lightning-thunder==0.2.6")
    assert (ran.status, len(ran.results) > 1) == (0, True), ran.err


def test_an_assertion_on_the_device_counts(tmp_path):
    text = "torch._assert_async((doubled(ones(3)) > 5).all())\n"
    ran = script(tmp_path, text)
    assert (ran.status, f"stopped at line {last_line(text)}" in ran.err) == (1, True)


def test_a_profiler_gives_no_time_of_0(tmp_path):
    text = """doubled(ones(3), profile=True)
print("nvFuser:", doubled.last.profile().kernel_profiles[0].time_ms)
"""
    ran = script(tmp_path, text)
    assert "nvFuser: nan" in ran.err
    assert "reads GPU times, which are not real" in ran.err
