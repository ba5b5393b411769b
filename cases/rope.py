"""Rotary position embeddings, as in Llama 3 8B: 4096 tokens, 32 query heads and 8 key heads."""

import torch

from fusionlab import case, expect

TOKENS, HEAD = 4096, 128
SWEEP = {"dtype": ["float", "half", "bfloat16"], "key_heads": [8, 32]}


def rotate_both(fd, dtype, key_heads, rotate):
    shapes = [(1, 32, TOKENS, HEAD), (1, key_heads, TOKENS, HEAD), (TOKENS, HEAD), (TOKENS, HEAD)]
    inputs = [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]
    query, key, cos, sin = map(fd.from_pytorch, inputs)
    for x, heads in ((query, 32), (key, key_heads)):
        fd.add_output(fd.ops.cast(rotate(x, cos, sin, heads), dtype))
    return inputs


def quarter_turn(fd, x, heads):
    """The halves (a, b) of each head become (-b, a)."""
    x = fd.ops.cast(x, torch.float)
    first = fd.ops.slice(x, [0, 0, 0, 0], [1, heads, TOKENS, HEAD // 2])
    second = fd.ops.slice(x, [0, 0, 0, HEAD // 2], [1, heads, TOKENS, HEAD])
    return fd.ops.cat([fd.ops.neg(second), first], 3)


@case(**SWEEP)
@expect(miss=True)
def forward(fd, dtype, key_heads):
    """Query and key are rotated by the same cosines and sines. Is that one kernel?"""

    def rotate(x, cos, sin, heads):
        return fd.ops.add(fd.ops.mul(x, cos), fd.ops.mul(quarter_turn(fd, x, heads), sin))

    return rotate_both(fd, dtype, key_heads, rotate)


@case(**SWEEP)
@expect(miss=True)
def backward(fd, dtype, key_heads):
    """Their gradients are rotated back. Here the slices come after a product."""

    def rotate(x, cos, sin, heads):
        return fd.ops.sub(fd.ops.mul(x, cos), quarter_turn(fd, fd.ops.mul(x, sin), heads))

    return rotate_both(fd, dtype, key_heads, rotate)
