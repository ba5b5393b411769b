"""Small versions of real work on which fusion is missed, or bytes are wasted."""

import torch

from fusionlab import case

BF16 = torch.bfloat16


def cuda(*shape, dtype=torch.float):
    return torch.rand(shape, device="cuda", dtype=dtype)


@case
def qk_norm(fd):
    """The norms of 32 query heads and 8 key heads, each with its own weight."""
    o, inputs = fd.ops, [cuda(32, 128), cuda(128), cuda(8, 128), cuda(128)]
    q, q_weight, k, k_weight = map(fd.from_pytorch, inputs)
    for x, weight in ((q, q_weight), (k, k_weight)):
        fd.add_output(o.mul(o.mul(x, o.rsqrt(o.sum(o.mul(x, x), [1], keepdim=True))), weight))
    return inputs


@case
def bias_grad(fd):
    inputs = [cuda(4096, 4096, dtype=BF16) for _ in range(3)]
    for x in map(fd.from_pytorch, inputs):
        fd.add_output(fd.ops.cast(fd.ops.sum(fd.ops.cast(x, torch.float), [0]), BF16))
    return inputs


@case
def optimizer(fd):
    o, inputs = fd.ops, []
    for shape in [(64, 32), (16, 32), (32,), (8, 4, 4)]:
        inputs += [cuda(*shape) for _ in range(3)]
        weight, grad, square = map(fd.from_pytorch, inputs[-3:])
        new_square = o.add(o.mul(square, 0.95), o.mul(o.mul(grad, grad), 0.05))
        fd.add_output(new_square, square)
        fd.add_output(o.sub(weight, o.div(grad, o.add(o.sqrt(new_square), 1e-8))), weight)
    return inputs


@case
def clip(fd):
    o, inputs = fd.ops, [cuda(2048, 2048), cuda(512, 2048)]
    grads = list(map(fd.from_pytorch, inputs))
    scale = o.rsqrt(o.add(*(o.sum(o.mul(grad, grad)) for grad in grads)))
    for grad in grads:
        fd.add_output(o.mul(grad, scale), grad)
    return inputs


def rotated(fd, x, cos, sin, rows):
    o = fd.ops
    first, second = o.slice(x, [0, 0, 0], [*rows, 64]), o.slice(x, [0, 0, 64], [*rows, 128])
    return o.cast(o.add(o.mul(x, cos), o.mul(o.cat([o.neg(second), first], 2), sin)), BF16)


@case
def norm_then_rope(fd):
    o, inputs = fd.ops, [cuda(16, 1024, 128, dtype=BF16), *(cuda(1024, 128, dtype=BF16) for _ in "cs")]
    x, cos, sin = (fd.from_pytorch(each, static_sizes=True) for each in inputs)
    x = o.cast(x, torch.float)
    normed = o.mul(x, o.rsqrt(o.sum(o.mul(x, x), [2], keepdim=True)))
    fd.add_output(rotated(fd, normed, cos, sin, [16, 1024]))
    return inputs


@case
def symbolic_rope(fd):
    inputs = [cuda(8, 512, 128, dtype=BF16), *(cuda(512, 128, dtype=BF16) for _ in "cs")]
    x, cos, sin = map(fd.from_pytorch, inputs)
    fd.add_output(rotated(fd, fd.ops.cast(x, torch.float), cos, sin, [8, 512]))
    return inputs
