"""Fusions for `merge`: seeded random branches, and an optimizer's step."""

import random

import torch

from fusionlab import case

DTYPES = [torch.float, torch.half, torch.bfloat16, torch.double]
SIZES = [3, 7, 8, 16, 24, 33, 64, 100, 128, 250, 512, 1000]
MAX_ELEMENTS = 600_000


def pointwise(ops, x, shape, rng):
    for _ in range(rng.randint(1, 3)):
        x = rng.choice([ops.tanh, ops.sigmoid, ops.sin, ops.relu, ops.erf, ops.abs])(x)
    return ops.add(ops.mul(x, x), 0.5)


def reduction(ops, x, shape, rng):
    dims = sorted(rng.sample(range(len(shape)), rng.randint(1, len(shape))))
    return rng.choice([ops.sum, ops.max])(ops.abs(x), dims)


def softmax(ops, x, shape, rng):
    last = [len(shape) - 1]
    weights = ops.exp(ops.sub(x, ops.max(x, last, keepdim=True)))
    return ops.div(weights, ops.sum(weights, last, keepdim=True))


def norm(ops, x, shape, rng):
    variance, mean = ops.var_mean(x, [rng.choice([0, -1]) % len(shape)], 0, keepdim=True)
    return ops.mul(ops.sub(x, mean), ops.rsqrt(ops.add(variance, 1e-5)))


def transpose(ops, x, shape, rng):
    order = list(reversed(range(len(shape))))
    return ops.stride_order(ops.exp(ops.permute(x, order)), order)


def flattened(ops, x, shape, rng):
    return ops.neg(ops.reshape(ops.cos(x), [-1]))


def padded(ops, x, shape, rng):
    part = ops.slice(x, [0] * len(shape), [*shape[:-1], shape[-1] // 2 + 1])
    return ops.pad(ops.tanh(part), [1, 2])


BRANCHES = [pointwise, reduction, softmax, norm, transpose, flattened, padded]


@case(seed=[0])
def branches(fd, seed):
    """Two to four branches of unlike ops, shapes, ranks and dtypes."""
    rng, inputs = random.Random(seed), []
    for branch in rng.sample(BRANCHES, rng.randint(2, 4)):
        shape = [rng.choice(SIZES) for _ in range(rng.randint(1, 4))]
        while torch.Size(shape).numel() > MAX_ELEMENTS:
            shape[shape.index(max(shape))] //= 4
        dtype = rng.choice(DTYPES)
        inputs.append(torch.randn(shape, dtype=dtype, device="cuda"))
        x = fd.ops.cast(fd.from_pytorch(inputs[-1]), torch.promote_types(dtype, torch.float))
        fd.add_output(fd.ops.cast(branch(fd.ops, x, shape, rng), dtype))
    return inputs


@case(count=[200], static=[True])
def adamw(fd, count, static):
    """In place, on tensors of ranks 1 to 3 that all differ in shape."""
    inputs, ops = [1e-3, 0.1, 0.001], fd.ops
    rate, first, second = (fd.define_scalar(None, torch.double) for _ in inputs)
    for i in range(count):
        shape = [(64 + 8 * i, 96), (100 + 4 * i,), (8, 3 + i, 12), (77 + 2 * i,)][i % 4]
        inputs += [torch.randn(shape, device="cuda") for _ in range(3)]
        inputs.append(torch.rand(shape, device="cuda"))
        p, g, m, v = (fd.from_pytorch(x, static_sizes=static) for x in inputs[-4:])
        new_m = ops.add(ops.mul(m, 0.9), ops.mul(g, 0.1))
        new_v = ops.add(ops.mul(v, 0.999), ops.mul(ops.mul(g, g), 0.001))
        step = ops.div(ops.div(new_m, first), ops.add(ops.sqrt(ops.div(new_v, second)), 1e-8))
        new_p = ops.sub(p, ops.mul(ops.add(step, ops.mul(p, 0.01)), rate))
        for new, old in ((new_p, p), (new_m, m), (new_v, v)):
            fd.add_output(new, alias_input=old)
    return inputs
