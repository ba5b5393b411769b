"""Bart's self-attention as a PyTorch module: batch 8, 1024 tokens, 16 heads."""

import torch
from torch import nn

from fusionlab import torch_case

BATCH, TOKENS, HEADS, HEAD = 8, 1024, 16, 64
WIDTH = HEADS * HEAD


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, hidden, mask):
        query = by_head(self.query(hidden) * HEAD**-0.5)
        key = by_head(self.key(hidden))
        value = by_head(self.value(hidden))
        scores = torch.bmm(query, key.transpose(1, 2))
        masked = scores.view(BATCH, HEADS, TOKENS, TOKENS) + mask
        weights = masked.view(BATCH * HEADS, TOKENS, TOKENS).softmax(-1)
        mixed = torch.bmm(weights, value).view(BATCH, HEADS, TOKENS, HEAD)
        return self.out(mixed.transpose(1, 2).reshape(BATCH, TOKENS, WIDTH))


def by_head(projected):
    split = projected.view(BATCH, TOKENS, HEADS, HEAD).transpose(1, 2)
    return split.reshape(BATCH * HEADS, TOKENS, HEAD)


@torch_case(dtype="half", backward=True)
def attention(dtype):
    """The projections, the views for the batched products, and the masked softmax."""
    hidden = torch.randn(BATCH, TOKENS, WIDTH, dtype=dtype, device="cuda", requires_grad=True)
    mask = torch.zeros(BATCH, 1, 1, TOKENS, dtype=dtype, device="cuda")
    return Attention().to("cuda", dtype), [hidden, mask]
