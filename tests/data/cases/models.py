"""A small module with repeated regions and a miss, and a function that only thunderfx can trace."""

import torch
from torch import nn

from fusionlab import expect, torch_case


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(64, 64, bias=False)

    def forward(self, x, y):
        for _ in range(2):
            x = x.tanh()
            x = self.dense(x)
        return x.exp(), y.sin()


@torch_case(dtype=["half"], backward=True)
@expect(miss=True)
def block(dtype):
    x, y = (torch.randn(32, 64, dtype=dtype, device="cuda") for _ in range(2))
    return Block().to("cuda", dtype), [x.requires_grad_(), y]


@torch_case
def branch():
    def positive(x):
        if x.sum() > 0:
            return x.exp()
        return -x

    return positive, torch.randn(8, device="cuda")
