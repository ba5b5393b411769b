"""What the value check makes of outputs that are right except for rounding, and of wrong ones."""

import json
import os
from functools import partial
from pathlib import Path

import torch

from fusionlab.jobs import ListCases
from fusionlab.worker.gpu.tensors import make_inputs
from fusionlab.worker.probes import values
from fusionlab.worker.record import case_file
from fusionlab.worker.record.recorder import Recorder
from fusionlab.worker.values import reference, torch_ops
from fusionlab.worker.values.comparison import compare

BERT = Path(__file__).parents[3] / "cases" / "bert_layer.py"


def check(program, given, found):
    return compare(program, [found], partial(reference.run, program, given, "cpu")).check


def outcome(define, x, found):
    """Judge what stands in for a kernel's output."""
    with Recorder() as fd:
        fd.add_output(define(fd.ops, fd.from_pytorch(x.cuda())))
    return check(fd._recording(fd._program([x.cuda()])).program, [x], found).outcome


def normalized(ops, x):
    return ops.div(x, ops.sum(x, [1], keepdim=True))


def serial_sum(x):
    total = torch.zeros(len(x))
    for column in x.T:
        total += column
    return total


def reordered_sum(seed):
    x = torch.randn(4096, 256, generator=torch.Generator().manual_seed(seed))
    return outcome(normalized, x, x / serial_sum(x)[:, None])


def like_tensor_cores(left, right):
    """Multiply 16 columns at a time, and add each result to the sum so far, towards zero."""
    total = 0
    for start in range(0, left.shape[-1], 16):
        exact = (
            total
            + left[..., start : start + 16].double() @ right[..., start : start + 16, :].double()
        )
        total = (exact.view(torch.int64) & -(1 << 29)).view(torch.double)
    return total.float()


def bert(dtype, deviation):
    """Return the outcomes of five seeds on emulated tensor cores, and those with a zeroed row."""
    source = BERT.read_text().replace("8, 128, 12, 768", "1, 32, 4, 256")
    case = case_file.load_cases(ListCases(str(BERT), source, None))[-1]
    program, right, wrong = (
        case_file.record_case(case, {"dtype": getattr(torch, dtype)}).program,
        set(),
        set(),
    )
    for seed in range(5):
        given = make_inputs(program, "cpu")
        torch.manual_seed(seed)
        given = [x.normal_(0, deviation if x.dim() == 2 else 1) for x in given]
        exact = dict(torch_ops.TABLE)
        torch_ops.TABLE["matmul"] = like_tensor_cores
        torch_ops.TABLE["linear"] = lambda x, weight: like_tensor_cores(x, weight.T)
        (found,) = reference.run(program, given, "cpu")
        torch_ops.TABLE.update(exact)
        right.add(check(program, given, found).outcome)
        found[0, 7] = 0
        wrong.add(check(program, given, found).outcome)
    return sorted(right), sorted(wrong)


def uses_tf32():
    assert os.environ["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] == "1"
    before = torch.backends.cuda.matmul.allow_tf32
    values._use_exact_products()
    return before, torch.backends.cuda.matmul.allow_tf32


def changed(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def same(ops, x):
    return ops.mul(x, 1.0)


def truncated(ops, x):
    return ops.cast(ops.mul(x, 10.0), torch.int32)


def total(ops, x):
    return ops.sum(x, [0])


def strided_sum(x):
    """Each of 8,192 threads adds its terms in turn, and then they are added in pairs."""
    sums = serial_sum(x.view(-1, 8192).T)
    while len(sums) > 1:
        sums = sums[::2] + sums[1::2]
    return sums[0]


torch.manual_seed(0)
noise = torch.randn(1 << 20)
patterned = [noise.sort().values, noise + 100 * (-1) ** torch.arange(1 << 20), noise.abs()]
ones, tenths = torch.ones(100_000), torch.full((8, 4096), 0.1)
masked = changed(ones, slice(90_000), -1e9)
squares = torch.randn(1 << 22).square()
narrow = torch.randn(8192, 1024).bfloat16()
borders = changed(ones * 0.35, 0, 0.5)
answers = {
    "reordered sums": sorted({reordered_sum(seed) for seed in range(10)}),
    "a drifting sum": outcome(
        lambda ops, x: ops.sum(x, [1]), tenths, serial_sum(tenths.view(-1, 64)).view(8, 64).sum(1)
    ),
    "a long sum without a warp's terms": outcome(
        lambda ops, x: ops.sum(x, [0]), squares, squares[512:].sum()
    ),
    "long sums that are off by 0.03": sorted(
        {outcome(total, x, x.sum() + 0.03) for x in torch.randn(8, 1 << 20)}
    ),
    "long sums of mixed signs in a GPU's order": sorted(
        {outcome(total, x, strided_sum(x)) for x in [*torch.randn(8, 1 << 20), *patterned]}
    ),
    "a sum without its last term": outcome(
        lambda ops, x: ops.sum(x, [1]), tenths, tenths[:, 1:].sum(1)
    ),
    "wrong beside a mask": outcome(same, masked, masked + 0.01),
    "one wrong element": outcome(same, ones, changed(ones, 5, 1.001)),
    "a NaN for a number": outcome(same, ones, changed(ones, 5, torch.nan)),
    "a number for an infinity": outcome(same, changed(ones, 5, torch.inf), ones),
    "all a little wrong": outcome(same, ones, ones * 1.0002),
    "all NaN": outcome(lambda ops, x: ops.log(x), -ones, ones * torch.nan),
    "a flip at a border": outcome(truncated, borders, changed((borders * 10).int(), 0, 4)),
    "a flip elsewhere": outcome(truncated, borders, changed((borders * 10).int(), 1, 4)),
    "a zeroed column of 16 bits": outcome(
        lambda ops, x: ops.cast(ops.neg(x), torch.bfloat16), narrow, changed(-narrow, (..., 3), 0)
    ),
    "overflow of 8 bits": torch_ops.TABLE["cast"](ones[:1] * 500, torch.float8_e4m3fn).item(),
    "BERT": [bert(dtype, 0.02) for dtype in ("half", "bfloat16", "float")],
    "BERT with large weights": bert("half", 1)[0],
    "TF32": uses_tf32(),
}
print(json.dumps(answers))
