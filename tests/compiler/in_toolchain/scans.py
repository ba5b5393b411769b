"""What the value check makes of scans whose partial results have 16 bits, and of wrong ones."""

import json
from functools import partial
from itertools import accumulate, cycle, product

import torch

from fusionlab.worker.record.recorder import Recorder
from fusionlab.worker.values import reference
from fusionlab.worker.values.comparison import compare

COMBINE = {"cumsum": torch.add, "cumprod": torch.mul}


def serial(x, combine):
    """ATen's tensor_kernel_scan_outer_dim."""
    return torch.stack(list(accumulate(x, combine)))


def sklansky(x, combine, threads):
    """ATen's tensor_kernel_scan_innermost_dim, with its own indices."""
    thread, chunks = torch.arange(threads), []
    for chunk in x.clone().split(2 * threads):
        if chunks:
            chunk[0] = combine(chunk[0], chunks[-1][-1])
        for m in range(threads.bit_length()):
            a = (thread >> m) << (m + 1) | 1 << m
            target = a + thread % (1 << m)
            chunk[target] = combine(chunk[target], chunk[a - 1])
        chunks.append(chunk)
    return torch.cat(chunks)


def like_cub(x, combine):
    """Each thread scans 16 elements, a warp scans its threads' totals, and warps go in turn."""
    own = serial(x.view(-1, 32, 16).movedim(2, 0), combine)
    totals = own[-1].clone()
    for step in (1, 2, 4, 8, 16):
        totals[:, step:] = combine(totals[:, step:], totals[:, :-step])
    warps = serial(totals[:, -1], combine)
    before = combine(totals[1:], warps[:-1, None])
    before = torch.cat([totals[0], before.flatten()])[:-1]
    own = own.flatten(1).T.clone()
    own[1:] = combine(own[1:], before[:, None])
    return own.flatten()


# Each has a shape, a dimension, and the kernel that scans such a tensor along its first dimension.
KERNELS = {
    "outer": ((256, 16), 0, serial),
    "inner": ((64, 64), 1, partial(sklansky, threads=16)),
    "long rows": ((2, 2048), -1, partial(sklansky, threads=512)),
    "one row": ((2048,), 0, like_cub),
}
TERMS = {
    ("cumsum", "mixed signs"): torch.randn,
    ("cumsum", "one sign"): torch.rand,
    ("cumprod", "near 1"): lambda shape: (torch.randn(shape) / 16).exp(),
}
FAULTS = {
    "shifted by one": lambda right: torch.cat([right[:1], right[:-1]]),
    "lost carry": lambda right: torch.cat([right[: len(right) // 2]] * 2),
    "zeroed tail": lambda right: torch.cat([right[:-16], right[-16:] * 0]),
}
CASES = [
    *product([("cumsum", "mixed signs"), ("cumsum", "one sign")], KERNELS, [torch.bfloat16]),
    *product([("cumsum", "mixed signs"), ("cumprod", "near 1")], KERNELS, [torch.half]),
    *product([("cumprod", "near 1")], ["outer", "inner"], [torch.bfloat16]),
]


def outcome(program, x, found):
    return compare(program, [found], partial(reference.run, program, [x], "cpu")).check.outcome


torch.manual_seed(0)
torch.set_num_threads(1)
answers = {"right but not equal": [], "wrong but passed": []}
for ((op, terms), kernel, dtype), fault in zip(CASES, cycle(FAULTS)):
    (shape, dim, function), name = KERNELS[kernel], f"{op}, {terms}, {kernel}, {dtype}"
    x = TERMS[op, terms](shape).to(dtype)
    with Recorder() as fd:
        fd.add_output(getattr(fd.ops, op)(fd.from_pytorch(x.cuda()), dim))
    program = fd._recording(fd._program([x.cuda()])).program
    right = function(x.movedim(dim, 0), COMBINE[op])
    if (found := outcome(program, x, right.movedim(0, dim))) != "equal":
        answers["right but not equal"].append(f"{name}: {found}")
    if outcome(program, x, FAULTS[fault](right).movedim(0, dim)) != "differs":
        answers["wrong but passed"].append(f"{name}: {fault}")
print(json.dumps(answers))
