"""What the value check makes of outputs that are right but for rounding, and of wrong ones."""

import json

import torch

from fusionlab.model.program import DType, Op, Program, Ref, Value
from fusionlab.worker.baselines.comparison import compare
from fusionlab.worker.baselines.torch_ops import TABLE

FLOAT = Program((), (Value(True, "float"),), (), ())
CAST = Op("cast", (Ref(0), DType("int32")), results=(1,))
TO_INTEGER = Program((CAST,), (Value(True, "float"), Value(True, "int32")), (), ())


def outcome(found, expected, exact=None, program=FLOAT):
    return compare(program, [found], [expected], [expected if exact is None else exact]).outcome


def normalized(x, order=slice(None)):
    return x / x[:, order].sum(1, keepdim=True)


def reordered_sum(seed):
    x = torch.randn(4096, 256, generator=torch.Generator().manual_seed(seed))
    return outcome(normalized(x, torch.arange(255, -1, -1)), normalized(x), normalized(x.double()))


masked = torch.ones(1000)
masked[0] = torch.finfo(torch.float32).min
ones = torch.ones(100_000)
one_off = torch.cat([ones[:1] + 1, ones[1:]])
answers = {
    "reordered sums": sorted({reordered_sum(seed) for seed in range(20)}),
    "wrong beside a mask": outcome(masked + 100, masked),
    "one wrong element": outcome(one_off, ones),
    "all a little wrong": outcome(ones * 1.002, ones),
    "one flip in a cast": outcome(one_off.int(), ones.int(), program=TO_INTEGER),
    "overflow of 8 bits": TABLE["cast"](ones[:1] * 500, torch.float8_e4m3fn).float().item(),
}
print(json.dumps(answers))
