"""Rotary position embeddings, as in Llama 3 8B: 4096 tokens, 32 query heads and 8 key heads."""

import torch

from fusionlab import case, expect

BATCH, HEADS, TOKENS, HEAD = 1, (32, 8), 4096, 128
SWEEP = {"dtype": ["float", "half", "bfloat16"], "static": [False, True]}


def rotate_both(fd, dtype, static, rotate):
    shapes = [(BATCH, heads, TOKENS, HEAD) for heads in HEADS] + [(TOKENS, HEAD)] * 2
    inputs = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
    query, key, cos, sin = (fd.from_pytorch(each, static_sizes=static) for each in inputs)
    for x, heads in zip((query, key), HEADS, strict=True):
        wide = rotate(x, cos, sin, [BATCH, heads, TOKENS])
        fd.add_output(wide if dtype == torch.float else fd.ops.cast(wide, dtype))
    return inputs


def quarter_turn(fd, x, outer):
    """The halves (a, b) of each head become (-b, a)."""
    x = fd.ops.cast(x, torch.float)
    first = fd.ops.slice(x, [0, 0, 0, 0], [*outer, HEAD // 2])
    second = fd.ops.slice(x, [0, 0, 0, HEAD // 2], [*outer, HEAD])
    return fd.ops.cat([fd.ops.neg(second), first], 3)


@case(**SWEEP)
@expect(miss=True)
def forward(fd, dtype, static):
    """Query and key are rotated by the same cosines and sines. Is that one kernel?"""

    def rotate(x, cos, sin, outer):
        return fd.ops.add(fd.ops.mul(x, cos), fd.ops.mul(quarter_turn(fd, x, outer), sin))

    return rotate_both(fd, dtype, static, rotate)


@case(**SWEEP)
@expect(miss=True)
def backward(fd, dtype, static):
    """Their gradients are rotated back. Here the slices come after a product."""

    def rotate(x, cos, sin, outer):
        return fd.ops.sub(fd.ops.mul(x, cos), quarter_turn(fd, fd.ops.mul(x, sin), outer))

    return rotate_both(fd, dtype, static, rotate)
