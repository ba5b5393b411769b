"""Models that need more than a plain thunder.jit."""

import thunder
import torch
from torch import nn
from torch.nn import functional as F

from fusionlab import torch_case


def cuda(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


@torch_case()
def training():
    net = nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 64)).cuda().bfloat16()
    optimizer = torch.optim.AdamW(net.parameters())

    def step(x, labels):
        loss = F.cross_entropy(net(x).float(), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step, [cuda(8192, 256).bfloat16(), torch.randint(0, 64, (8192,), device="cuda")]


@torch_case()
def in_place():
    def sgd(weights, gradients):
        for weight, gradient in zip(weights, gradients):
            weight.sub_(gradient, alpha=0.1)

    shapes = [(64, 32), (100,), (8, 8, 8)]
    return sgd, [[cuda(*shape) for shape in shapes] for _ in range(2)]


@torch_case(fusion_type=["consecutive", "dataflow"])
def around_products(fusion_type):
    def heads(a, b, weight):
        return F.linear(a.tanh(), weight), F.linear(b.sin(), weight)

    return thunder.jit(heads, fusion_type=fusion_type), [cuda(8, 64), cuda(24, 64), cuda(16, 64)]


@torch_case(backward=True)
def convolution():
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh()).cuda().half()
    return net, [cuda(2, 3, 16, 16).half().requires_grad_()]


@torch_case()
def dotted_key():
    return (lambda given: given["0.weight"] * 2 + 1), [{"0.weight": cuda(8)}]


@torch_case()
def own_error():
    return (lambda x: x.view(3, 5)), [cuda(8)]


@torch_case()
def thunders_error():
    def windows(x):
        doubled = x * 2
        return doubled.unfold(0, 2, 1)

    return windows, [cuda(8, 8)]


@torch_case()
def failing_region():
    """nvFuser 0.2.36 fails on this scatter."""

    def scattered(x, index, rows, weight):
        return F.linear(x.scatter(0, index, rows).tanh(), weight).exp()

    index = torch.randint(0, 64, (1, 32), device="cuda")
    inputs = [cuda(64, 32).half(), index, cuda(1, 32).half(), cuda(8, 32).half()]
    return thunder.jit(scattered, nv_enable_scatter=True), inputs
