"""A model with independent kernels in both directions."""

import torch
from torch import nn

from fusionlab import torch_case


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.text, self.image = (nn.LayerNorm(n, elementwise_affine=False) for n in (64, 96))

    def forward(self, text, image):
        return self.text(text).tanh(), self.image(image).sin()


@torch_case(backward=True)
def towers(rows=32):
    shapes = (rows, 64), (4, 9, 96)
    return Towers().cuda(), [torch.randn(s, device="cuda", requires_grad=True) for s in shapes]
