"""Seeded random fusions, recorded on the real nvFuser. This runs in a toolchain's Python."""

import contextlib
import itertools
import random

import torch

from fusionlab.worker.record.recorder import Recorder

UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc erfinv exp exp2 expm1 floor
frac lgamma log log10 log1p log2 neg reciprocal relu round rsqrt sigmoid sign silu sin sinh sqrt tan
tanh trunc set segment_set""".split()  # noqa: SIM905
BINARY = "add sub mul div truediv atan2 fmod remainder pow maximum minimum".split()  # noqa: SIM905
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


class Generator:
    """Each step takes a tensor and its shape, and returns the next."""

    def __init__(self, seed, fd):
        self.random, self.fd, self.ops, self.inputs = random.Random(seed), fd, fd.ops, []

    def tensor(self, shape, high=None):
        if high:
            made = torch.randint(high, shape, device="cuda")
        else:
            order = self.random.sample(range(len(shape)), len(shape))
            made = torch.randn([shape[dim] for dim in order], device="cuda")
            made = made.permute([order.index(dim) for dim in range(len(shape))])
        self.inputs.append(made)
        return self.fd.from_pytorch(made, static_sizes=self.random.random() < 0.5)

    def dim(self, shape):
        return self.random.randrange(len(shape))

    def unary(self, t, shape):
        return getattr(self.ops, self.random.choice(UNARY))(t), shape

    def binary(self, t, shape):
        other = self.random.choice(
            [lambda: 1.5, lambda: self.tensor(shape), lambda: self.tensor(shape[-1:])]
        )()
        pair = self.random.sample([t, other], 2)
        return getattr(self.ops, self.random.choice(BINARY))(*pair), shape

    def scalar_input(self, t, shape):
        self.inputs.append(self.random.choice([0.25, -3.0]))
        return self.ops.mul(t, self.ops.add(self.fd.define_scalar(), self.ops.size(t, 0))), shape

    def choose(self, t, shape):
        test = getattr(self.ops, self.random.choice(COMPARISONS))(t, self.tensor(shape))
        return self.ops.where(
            test, t, self.random.choice([-1.0, float("-inf"), self.ops.neg(t), self.ops.abs(t)])
        ), shape

    def ternary(self, t, shape):
        name = self.random.choice(["clamp", "threshold", "lerp"])
        others = [self.tensor(shape), self.tensor(shape)] if name == "lerp" else [-0.5, 0.75]
        return getattr(self.ops, name)(t, *others), shape

    def narrow(self, t, shape):
        narrow = self.ops.cast(
            self.ops.tanh(t), dtype=self.random.choice([torch.half, torch.bfloat16])
        )
        return self.ops.add(narrow, narrow), shape

    def reduce(self, t, shape):
        if len(shape) < 2:
            return t, shape
        dim, name = (
            self.dim(shape),
            self.random.choice(["sum", "max", "min", "prod", "var", "var_mean"]),
        )
        made = getattr(self.ops, name)(t, [dim])
        return made[1] if name == "var_mean" else made, shape[:dim] + shape[dim + 1 :]

    def scan(self, t, shape):
        return self.ops.cumsum(self.ops.add(t, self.tensor(shape)), self.dim(shape)), shape

    def permute(self, t, shape):
        order = self.random.sample(range(len(shape)), len(shape))
        return self.ops.permute(t, dims=order), [shape[dim] for dim in order]

    def reshape(self, t, shape):
        merged = [shape[0] * shape[1], *shape[2:]] if len(shape) > 1 else shape
        with_one = self.ops.reshape(t, [1, -1, *merged[1:]])
        return self.ops.squeeze(with_one, [0]), merged

    def broadcast(self, t, shape):
        wide = [*shape[:1], 3, *shape[1:]]
        if self.random.random() < 0.5:
            return self.ops.broadcast_in_dim(t, wide, [0, *range(2, len(wide))]), wide
        return self.ops.expand(
            self.ops.broadcast(t, [d == 1 for d in range(len(wide))]), wide
        ), wide

    def slice(self, t, shape):
        starts = [int(size > 2) for size in shape]
        return self.ops.slice(t, starts, shape), [n - s for n, s in zip(shape, starts, strict=True)]

    def pad(self, t, shape):
        return self.ops.pad(t, [1, 2], 0.5), [*shape[:-1], shape[-1] + 3]

    def cat(self, t, shape):
        dim = self.dim(shape)
        return self.ops.cat([t, self.tensor(shape)], dim), [
            n * (1 + (d == dim)) for d, n in enumerate(shape)
        ]

    def index(self, t, shape):
        dim, name = (
            self.dim(shape),
            self.random.choice(["gather", "take_along_axis", "index_select"]),
        )
        picked = [4 if d == dim else size for d, size in enumerate(shape)]
        indices = self.tensor([4] if name == "index_select" else picked, high=shape[dim])
        return getattr(self.ops, name)(t, indices, dim), picked

    def factory(self, t, shape):
        steps = self.ops.iota(shape[-1], 2, 3, torch.int64)
        return self.ops.add(self.ops.add(t, steps), self.ops.full(shape, 2.5, torch.float32)), shape

    def product(self, t, shape):
        if self.random.random() < 0.5:
            return self.ops.matmul(t, self.tensor([shape[-1], 3])), [*shape[:-1], 3]
        return self.ops.linear(t, self.tensor([3, shape[-1]]), self.tensor([3])), [*shape[:-1], 3]

    def triangle(self, t, shape):
        return (self.ops.triu(t, 1) if len(shape) > 1 else t), shape


STEPS = [name for name in vars(Generator) if name not in ("tensor", "dim") and name[0] != "_"]


def programs(count):
    """Each with its seed and its recorder. Seeds that nvFuser refuses to define are passed over."""
    for seed in itertools.count():
        with contextlib.suppress(RuntimeError):
            made = _generated(seed)
            count -= 1
            yield seed, *made
        if not count:
            return


def _generated(seed):
    with Recorder() as fd:
        make = Generator(seed, fd)
        shape = [make.random.randint(2, 6) for _ in range(make.random.randint(1, 3))]
        t = make.tensor(shape)
        for _ in range(make.random.randint(1, 5)):
            t, shape = getattr(make, make.random.choice([*STEPS, "unary", "unary", "binary"]))(
                t, shape
            )
        fd.add_output(t)
    return fd, fd._recording(fd._program(make.inputs)).program
