"""`fusionlab merge`: what it merges, what it declines, and what it writes."""

import re
import shutil

import pytest
from support import ROOT
from support.command import FIRST, found, fusionlab, launches, run, run_cases, write_cases

from fusionlab.analysis import occupancy
from fusionlab.merging import cuda
from fusionlab.results import saved

MERGES = ROOT / "benchmarks" / "cases" / "merges.py"
BODY = """
def apart(fd, *chains):
    inputs = [cuda(*shape) for shape, _ in chains]
    for x, (_, chain) in zip(inputs, chains):
        fd.add_output(chain(fd.from_pytorch(x)))
    return inputs

def norm(fd, x):
    variance, mean = fd.ops.var_mean(x, [1], 0, keepdim=True)
    return fd.ops.mul(fd.ops.sub(x, mean), fd.ops.rsqrt(fd.ops.add(variance, 1e-5)))

@case
def pair(fd):
    return apart(fd, ((100, 33), fd.ops.tanh), ((7, 300), lambda x: fd.ops.sum(x, [1])))

@case
def lopsided(fd):
    return apart(fd, ((2048, 2048), fd.ops.tanh), ((200, 20000), lambda x: norm(fd, x)))

@case
def beside_cooperative(fd):
    inputs = [cuda(512, 2048), cuda(512, 2048)]
    gradient, x = map(fd.from_pytorch, inputs)
    both = fd.ops.mul(gradient, x)
    fd.add_output(fd.ops.sub(gradient, fd.ops.mul(x, fd.ops.sum(both, [1], keepdim=True))))
    fd.add_output(fd.ops.sum(both, [0]))
    sums = [(shape, lambda x: fd.ops.sum(x, [0])) for shape in ((4096, 96), (3000, 200))]
    return inputs + apart(fd, *sums)

@case
def with_empty(fd):
    chains = ((0, 5), fd.ops.exp), ((100, 33), fd.ops.tanh), ((0, 9), lambda x: fd.ops.sum(x, [0]))
    return apart(fd, *chains)

@case(rate=[0.0])
def attention(fd, rate):
    inputs = [cuda(1, 2, 16, 32).half() for _ in range(3)]
    rate = fd.define_scalar(rate)
    for each in fd.ops.sdpfa_fwd(*map(fd.from_pytorch, inputs), dropout_p=rate):
        fd.add_output(each)
    return inputs + apart(fd, ((100, 33), fd.ops.tanh), ((64,), fd.ops.exp))

@case
def interleaved(fd):
    inputs = list(cuda(64, 8).chunk(2, 1))
    left, right = map(fd.from_pytorch, inputs)
    fd.add_output(fd.ops.neg(left), alias_input=left)
    fd.add_output(fd.ops.sum(right, [0]))
    return inputs

@case
def dropout(fd):
    noisy = lambda x: fd.ops.mul(x, fd.ops.rand_like(x))
    return apart(fd, ((100, 33), fd.ops.tanh), ((64,), noisy))
"""


def merge(folder, *arguments, output="merged.py"):
    return fusionlab(folder, "merge", *arguments, "--gpu", "h100", "--output", output)


def merge_case(folder, name, *options, **output):
    return merge(folder, write_cases(folder, BODY + FIRST).name, "-k", name, *options, **output)


def kernels(ran):
    assert ran.status == 0, ran.out + ran.err
    return tuple(re.split(r"\s\s+", re.search(r"^Kernels +(.*)", ran.out, re.M)[1]))


def test_barts_views_become_one_kernel_with_a_write_up(tmp_path):
    ran = merge(
        tmp_path, ROOT / "cases" / "bart_attn.py", "--dtype", "half", "--against", "compile"
    )
    assert kernels(ran) == ("2", "1")
    assert "bit for bit, on your inputs" in ran.out
    write_up = (tmp_path / "merged.md").read_text()
    assert "**From 2 kernels in ~27 µs to 1 kernel in ~25 µs.**" in write_up
    assert "| segment 1, `pointwise` | 23–25 | 8192 | 128 | 14 | 0 | 100% | 100% |" in write_up
    assert 'extern "C" __global__ void merged_0(' in write_up
    assert "with its combo kernels" in write_up
    assert "It has not run on a real GPU" in write_up
    module, headers = ((tmp_path / f"merged.{each}").read_text() for each in ("py", "cuh"))
    assert len(module) < 40_000 < len(headers)
    assert not re.search(r"^\s*(from|import) fusionlab|^(from|import) nvfuser", module, re.M)
    assert "Redistribution and use" in headers
    assert "Version 2.0, January 2004" in headers
    assert "/root" not in module + headers + write_up
    assert str(ROOT) not in module + headers + write_up


def test_a_large_fusion_is_checked_at_smaller_sizes_and_says_so(tmp_path):
    options = "--dtype", "half", "-k", "forward", "--param", "static=True"
    ran = merge(tmp_path, ROOT / "cases" / "rope.py", *options)
    assert kernels(ran) == ("2", "1")
    assert "at smaller sizes: 1×32×256×128" in ran.out
    assert "(1, 32, 4096, 128)" in (tmp_path / "merged.py").read_text()


@pytest.mark.parametrize("seed", [0, 5, 13])
def test_random_branches_become_one_kernel(tmp_path, seed):
    ran = merge(tmp_path, MERGES, "-k", "branches", "--param", f"seed={seed}")
    assert kernels(ran)[1] == "1"


def test_it_merges_the_part_that_pays_and_fills_no_semaphore(tmp_path):
    ran = merge_case(tmp_path, "beside_cooperative")
    assert kernels(ran) == ("6", "2")
    assert re.search(r"stay apart: segment \d is a cooperative launch", ran.out)


def test_a_kernel_for_empty_outputs_is_never_launched_and_does_no_harm(tmp_path):
    assert kernels(merge_case(tmp_path, "with_empty")) == ("2", "1")


def test_a_merge_that_loses_is_neither_written_nor_a_miss(tmp_path):
    ran = merge_case(tmp_path, "lopsided")
    assert ran.status == 1
    assert "would lose occupancy, from 64 warps on an SM to 32" in ran.out
    assert list(tmp_path.glob("merged*")) == []
    assert found(run(tmp_path, "cases.py", "-k", "lopsided")["lopsided"]) == []


def test_random_ops_are_named(tmp_path):
    ran = merge_case(tmp_path, "dropout")
    assert ran.status == 1
    assert re.search(r"Nothing was written.*random ops, `rand_like` \(line \d+\)", ran.out)


def test_attentions_seeds_are_not_compared_and_its_dropout_is_named(tmp_path):
    assert kernels(merge_case(tmp_path, "attention")) == ("3", "2")
    assert "unset=[2, 3]," in (tmp_path / "merged.py").read_text()
    refused = merge_case(tmp_path, "attention", "--param", "rate=0.1")
    assert "random ops, `sdpfa_fwd`" in refused.out


def test_an_update_between_another_inputs_elements_is_named(tmp_path):
    ran = merge_case(tmp_path, "interleaved")
    assert "input 0 is updated, and input 1 lies in the same memory" in ran.out


@pytest.mark.parametrize("name", ["my-module.py", "logging.py", "torch.py", "class.py"])
def test_a_name_that_cannot_be_imported_is_refused(tmp_path, name):
    ran = merge_case(tmp_path, "pair", output=name)
    assert (ran.status, "could not import it" in ran.err) == (2, True)


def test_one_kernel_is_nothing_to_merge(tmp_path):
    ran = merge_case(tmp_path, "first")
    assert (ran.status, list(tmp_path.glob("merged*"))) == (0, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tanhf(", "no_such_function(", "NVRTC failed on merged_0"),
        ("tanhf(", "sinf(", "output 0 is not bit for bit as in nvFuser"),
        ("(blockIdx.x - M::first(job())) * M::PACK", "0", "merged_0 of segment 0"),
    ],
    ids=["no CUDA", "other values", "a fault"],
)
def test_a_wrong_module_is_not_written(tmp_path, monkeypatch, old, new, message):
    right = cuda.merged

    def wrong(*arguments):
        source = right(*arguments)
        text = source.text.replace(old, new)
        assert text != source.text
        return cuda.Source(**vars(source) | {"text": text})

    monkeypatch.setattr(cuda, "merged", wrong)
    ran = merge_case(tmp_path, "pair")
    assert (ran.status, list(tmp_path.glob("merged*"))) == (1, [])
    assert message in ran.out


def test_a_fusion_that_nvfuser_gets_wrong_is_not_merged(tmp_path):
    script = (ROOT / "examples" / "strided_update.py").read_text()
    more = "    inputs += [torch.randn(64, device='cuda')]\n"
    more += "    fd.add_output(fd.ops.neg(fd.from_pytorch(inputs[-1])))\n    return inputs\n"
    (tmp_path / "wrong.py").write_text(
        re.sub(r"    return (.*)\n", rf"    inputs = \1\n{more}", script)
    )
    ran = merge(tmp_path, "wrong.py")
    assert (ran.status, list(tmp_path.glob("merged*"))) == (1, [])
    assert "nvFuser's own kernels fail" in ran.out


def test_files_of_the_users_beside_the_module_are_kept(tmp_path):
    for suffix in ("cuh", "md"):
        (tmp_path / f"merged.{suffix}").write_text("mine")
    for _ in range(2):
        assert merge_case(tmp_path, "pair").status == 0
    names = sorted(each.name for each in tmp_path.glob("merged*"))
    assert names == ["merged-merge.cuh", "merged-merge.md", "merged.cuh", "merged.md", "merged.py"]
    assert (tmp_path / "merged.cuh").read_text() == (tmp_path / "merged.md").read_text() == "mine"
    assert "with_name('merged-merge.cuh')" in (tmp_path / "merged.py").read_text()


def test_run_names_merge_and_reckons_what_it_gives(tmp_path):
    ran = run_cases(tmp_path, BODY, "-k", "pair")
    (miss,) = found(ran["pair"])
    assert "fusionlab merge cases.py -k pair --gpu h100 --output pair_merged.py" in ran.report
    assert merge_case(tmp_path, "pair").status == 0
    (tmp_path / "use.py").write_text(
        "import torch, merged\n"
        "merged.fused(torch.randn(100, 33, device='cuda'), torch.randn(7, 300, device='cuda'))\n"
    )
    shutil.rmtree(tmp_path / "reports")
    after = run(tmp_path, "use.py")["merged"]
    assert ran["pair"]["time"]["us"] - after["time"]["us"] == pytest.approx(miss["stake_us"], 0.05)
    # The merged kernel moves what its members did.
    sectors = [sum(k["work"]["sectors"] for k in launches(each)) for each in (ran["pair"], after)]
    assert sectors[1] == pytest.approx(sectors[0], 0.05)


def test_fix_points_to_merge(tmp_path):
    ran = fusionlab(
        tmp_path, "fix", write_cases(tmp_path, BODY).name, "-k", "pair", "--output", "fixed.py"
    )
    assert ran.status == 1
    assert "Try: fusionlab merge cases.py -k pair" in ran.out


@pytest.mark.parametrize("gpu", ["h100", "t4"])
def test_the_reckoned_occupancy_is_that_of_nvidias_calculator(tmp_path, gpu):
    ran = run_cases(tmp_path, BODY, gpu=gpu)
    for result in saved.from_json(ran.out, "run").results:
        hardware = result.gpu.hardware
        for each in (each for each in result.launches if each.work):
            assert occupancy.blocks_of(each, hardware) * hardware.sms == each.work.resident_blocks
