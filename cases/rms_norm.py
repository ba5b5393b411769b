"""RMS norm over 8192 tokens, at the widths of Llama 3's 1B, 8B and 70B models."""

import torch

from fusionlab import case, expect

TOKENS = 8192
SWEEP = {"dtype": ["float", "half", "bfloat16"], "width": [2048, 4096, 8192]}


def random(dtype, *shapes):
    return [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]


def narrowed(fd, x, dtype):
    """nvFuser would take a cast from float to float for a view, and cut the fusion there."""
    return x if dtype == torch.float else fd.ops.cast(x, dtype)


@case(**SWEEP)
@expect(schedulers=["inner_persistent"])
def forward(fd, dtype, width):
    """The normalized rows, and each row's scale for the backward."""
    inputs = random(dtype, (TOKENS, width), (width,))
    x, weight = map(fd.from_pytorch, inputs)
    squares = fd.ops.sum(fd.ops.mul(x, x), [1], keepdim=True)
    scale = fd.ops.rsqrt(fd.ops.add(fd.ops.div(squares, width), 1e-5))
    fd.add_output(narrowed(fd, fd.ops.mul(fd.ops.mul(x, scale), weight), dtype))
    fd.add_output(scale)
    return inputs


@case(**SWEEP)
@expect(schedulers=["inner_outer_persistent"])
def backward(fd, dtype, width):
    """The input's gradient sums along rows, and the weight's along columns, in one segment."""
    inputs = random(dtype, (TOKENS, width), (TOKENS, width), (width,))
    inputs += random(torch.float, (TOKENS, 1))
    gradient, x, weight, scale = map(fd.from_pytorch, inputs)
    normal, weighted = fd.ops.mul(x, scale), fd.ops.mul(gradient, weight)
    along = fd.ops.div(fd.ops.sum(fd.ops.mul(weighted, normal), [1], keepdim=True), width)
    across = fd.ops.sub(weighted, fd.ops.mul(normal, along))
    fd.add_output(narrowed(fd, fd.ops.mul(across, scale), dtype))
    fd.add_output(narrowed(fd, fd.ops.sum(fd.ops.mul(gradient, normal), [0]), dtype))
    return inputs
