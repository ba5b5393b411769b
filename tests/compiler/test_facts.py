"""Vector widths, bytes and the places of ops, where they are easy to get wrong."""

import pytest
from support.command import found, line_of, run_cases

BODY = """
from fusionlab import expect

@case
def every_other(fd):
    x = cuda(2048, 4096)[:, ::2]
    fd.add_output(fd.ops.neg(fd.from_pytorch(x)))
    return [x]

@case
def cropped(fd):
    x = cuda(1024, 1024)
    fd.add_output(fd.ops.exp(fd.ops.pad(fd.from_pytorch(x), [0, -768])))
    return [x]

@case
def twice(fd):
    x = cuda(1024, 1024)
    first, second = fd.from_pytorch(x), fd.from_pytorch(x)
    fd.add_output(fd.ops.exp(first))
    fd.add_output(fd.ops.sin(second))
    return [x, x]

@case
def total_at_a_cut(fd):
    x = cuda(256, 512)
    t = fd.from_pytorch(x)
    total = fd.ops.sum(t, [0, 1])
    spread = fd.ops.broadcast_in_dim(total, [1, 1], [])
    fd.add_output(fd.ops.div(fd.ops.permute(t, [1, 0]), spread))
    return [x]

@case(rows=64)
@expect(kernels=9, when={"rows": "64"})
@expect(kernels=9, when={"rows": 65})
def unchecked(fd, rows):
    x = cuda(rows)
    fd.add_output(fd.ops.exp(fd.from_pytorch(x)))
    return [x]
"""


@pytest.fixture(scope="module")
def ran(folder):
    return run_cases(folder, BODY)


def test_a_kernel_may_store_vectors_and_load_scalars(ran):
    (segment,) = ran["every_other"]["segments"]
    assert [t["vector_width"] for t in segment["inputs"] + segment["outputs"]] == [1, 4]
    (finding,) = found(ran["every_other"], "not-vectorized")
    assert finding["summary"].endswith("16.8 MB one element at a time: input 0")


def test_a_cropping_pad_reads_only_what_it_keeps(ran):
    assert sum(segment["bytes"] for segment in ran["cropped"]["segments"]) == 2 * 2**20


def test_one_tensor_as_two_inputs_is_not_said_to_be_unshared(ran):
    (miss,) = found(ran["twice"])
    assert (miss["relation"], miss["bytes_saved"]) == ("siblings", 4 * 2**20)
    assert "passed twice" in miss["reason"]["text"]
    assert "share no tensor" not in ran.report


def test_every_op_is_in_one_segment(ran):
    ops = [op for segment in ran["total_at_a_cut"]["segments"] for op in segment["ops"]]
    assert len(ran["total_at_a_cut"]["segments"]) > 1
    assert sorted(op["op"] for op in ops) == ["broadcast_in_dim", "div", "permute", "sum"]
    assert line_of(BODY, "broadcast_in_dim") in [op["line"] for op in ops]


def test_an_expectation_that_matches_no_variant_is_told(ran):
    (missed,) = ran["unchecked"]["missed"]
    assert (ran.status, "rows='64' can never match" in missed) == (1, True)
    assert "No variant has `rows=65`" in ran.report
