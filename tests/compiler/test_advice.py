"""Each remedy fits the facts, and following it removes the finding."""

import pytest
from support.command import found, run_cases

CASES = """
ROWS = 1024

def scaled(fd, x):
    bias = cuda(x.shape[1])
    rows = fd.from_pytorch(x)
    fd.add_output(fd.ops.mul(rows, fd.ops.broadcast(fd.from_pytorch(bias), [True, False])))
    return [x, bias]

@case(mended=[False, True])
def stride(fd, mended):
    x = cuda(ROWS, 1024)[:, ::2]
    return scaled(fd, x.contiguous() if mended else x)

@case(mended=[False, True])
def offset(fd, mended):
    start = 4 if mended else 1
    return scaled(fd, cuda(ROWS * 512 + start)[start:].view(-1, 512))

@case(mended=[False, True])
def size(fd, mended):
    return scaled(fd, cuda(ROWS, 516 if mended else 513))

@case(mended=[False, True])
def rows(fd, mended):
    return scaled(fd, cuda(ROWS, 516 if mended else 513)[:, :512])

@case(mended=[False, True])
def declared(fd, mended):
    rows = fd.define_tensor([-1, -1], contiguity=mended)
    fd.add_output(fd.ops.exp(rows))
    return [cuda(ROWS, 512)]

@case(mended=[False, True])
def transpose(fd, mended):
    x, w = cuda(16, 128, 256, dtype=torch.half), cuda(16, 128, 128, dtype=torch.half)
    heads = fd.ops.cast(fd.ops.exp(fd.from_pytorch(x)), torch.half)
    heads = fd.ops.reshape(heads, [16, 128, 4, 64])
    heads = fd.ops.permute(heads, [0, 2, 1, 3])
    turned = fd.ops.permute(fd.ops.segment_set(heads) if mended else heads, [0, 1, 3, 2])
    other = fd.ops.broadcast(fd.from_pytorch(w), [False, True, False, False])
    fd.add_output(fd.ops.matmul(turned, other))
    return [x, w]

@case(mended=[False, True])
def two_faults(fd, mended):
    x, start = cuda(ROWS, 516 if mended else 513), 4 if mended else 1
    rows = fd.from_pytorch(x)
    fd.add_output(fd.ops.neg(fd.ops.slice(rows, [0, start], [ROWS, start + 512])))
    return [x]

@case
def gathered(fd):
    x, index = cuda(4096, 2048), torch.randint(0, 2048, (4096, 1024), device="cuda")
    picked = fd.ops.take_along_axis(fd.from_pytorch(x), fd.from_pytorch(index), 1)
    fd.add_output(fd.ops.neg(picked))
    return [x, index]

@case(mended=[False, True])
def cut(fd, mended):
    x = cuda(256, 1024)
    rows = fd.ops.exp(fd.from_pytorch(x))
    fd.add_output(fd.ops.neg(rows if mended else fd.ops.segment_set(rows)))
    return [x]

@case(mended=[False, True])
def sort(fd, mended):
    x = cuda(2048, 256)
    fd.add_output(fd.ops.add(fd.ops.argsort(fd.from_pytorch(x, static_sizes=mended), 1), 1))
    return [x]

@case
def lone_scan(fd):
    x = cuda(2048, 256)
    fd.add_output(fd.ops.cumsum(fd.from_pytorch(x), 1))
    return [x]

@case
def rows_and_columns(fd):
    x = cuda(4096, 2048)
    rows = fd.from_pytorch(x)
    fd.add_output(fd.ops.sum(rows, [0]))
    fd.add_output(fd.ops.max(rows, [1]))
    return [x]

@case
def scheduler(fd):
    x = cuda(1 << 22, 8)
    fd.add_output(fd.ops.max(fd.from_pytorch(x), [0]))
    return [x]

@case
def with_scale(fd):
    x, scale = cuda(ROWS, 512, dtype=torch.bfloat16), cuda()
    fd.add_output(fd.ops.mul(fd.from_pytorch(x), fd.from_pytorch(scale)))
    return [x, scale]
"""
REMEDIES = {
    "stride": "make `rows` contiguous: its innermost stride is 2",
    "offset": "align `rows` to 16 bytes: it starts at element 1",
    "size": "pad the innermost size of `rows` from 513 to a multiple of 4",
    "rows": "pad the rows of `rows`: their stride of 513 is no multiple of 4",
    "declared": "declare `rows` with `contiguity=True`: its innermost stride is 1",
    "two_faults": "start the `slice` at a multiple of 16 bytes, not at element 1; and pad the",
    "transpose": "put a `segment_set` before the permute, so that this kernel does not transpose",
}


@pytest.fixture(scope="module")
def ran(folder):
    return run_cases(folder, CASES)


@pytest.mark.parametrize("cause", REMEDIES)
def test_following_the_remedy_brings_the_vectors(ran, cause):
    before, after = (each for each in ran.results if each["case"] == cause)
    (finding,) = found(before, "not-vectorized")
    assert finding["remedy"].startswith(REMEDIES[cause])
    assert (after["status"], found(after, "not-vectorized")) == ("ok", [])


def test_a_contiguous_and_aligned_tensor_is_not_blamed(ran):
    (finding,) = found(ran["scheduler"], "not-vectorized")
    assert finding["remedy"].startswith("the layout is not at fault, as the `reduction` scheduler")


def test_a_float_scale_does_not_hide_a_wide_output(ran):
    (finding,) = found(ran["with_scale"], "wide-output")
    assert finding["remedy"] == "cast it to bfloat16"


def test_a_gather_is_not_told_to_use_vectors(ran):
    (finding,) = found(ran["gathered"], "not-vectorized")
    assert finding["remedy"].startswith("nothing, as each index of `take_along_axis`")


def test_removing_a_cut_saves_no_more_than_its_finding_says(ran):
    before, after = (each for each in ran.results if each["case"] == "cut")
    (finding,) = found(before, "large-intermediate")
    assert finding["stake_us"] >= before["time"]["us"] - after["time"]["us"] > 2


def test_static_sizes_take_a_sort_from_aten(ran):
    before, after = (each for each in ran.results if each["case"] == "sort")
    (finding,) = found(before, "aten-fallback")
    assert finding["remedy"].startswith("declare static sizes")
    assert (after["status"], after["findings"]) == ("ok", [])


def test_a_lone_op_of_atens_has_nothing_to_fuse_with(ran):
    assert (ran["lone_scan"]["status"], ran["lone_scan"]["findings"]) == ("ok", [])


def test_independent_kernels_that_are_no_miss_have_their_reasons(ran):
    (finding,) = found(ran["rows_and_columns"], "repeated-read")
    assert finding["reason"]["text"] == "their reductions are over different axes"
    assert f"nvFuser refused to merge them: {finding['reason']['text']}" in ran.report
    assert "**Why there is no miss.** Segments 0 and 1 stay apart: segment" in ran.report
