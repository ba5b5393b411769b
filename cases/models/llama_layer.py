"""A decoder layer in Llama's style, with 32 query heads that share 8 key heads."""

import torch
from torch import nn
from torch.nn import functional

from fusionlab import expect, torch_case

TOKENS, HEADS, KEY_HEADS, HEAD, INNER = 1024, 32, 8, 64, 8192
WIDTH = HEADS * HEAD


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_scale = nn.Parameter(torch.ones(WIDTH))
        self.feed_forward_scale = nn.Parameter(torch.ones(WIDTH))
        self.query, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(WIDTH, KEY_HEADS * HEAD, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, INNER, bias=False) for _ in range(2))
        self.down = nn.Linear(INNER, WIDTH, bias=False)

    def forward(self, hidden, cos, sin):
        hidden = hidden + self.attend(rms_norm(hidden, self.attention_scale), cos, sin)
        normal = rms_norm(hidden, self.feed_forward_scale)
        gate, up = self.gate(normal), self.up(normal)
        return hidden + self.down(functional.silu(gate) * up)

    def attend(self, normal, cos, sin):
        query, key, value = self.query(normal), self.key(normal), self.value(normal)
        query = rotated(by_head(query), cos, sin)
        key = for_each_query(rotated(by_head(key), cos, sin))
        value = for_each_query(by_head(value))
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.out(mixed.transpose(1, 2).reshape(1, TOKENS, WIDTH))


def rms_norm(hidden, scale):
    wide = hidden.float()
    normal = wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + 1e-5)
    return scale * normal.to(hidden.dtype)


def by_head(projected):
    return projected.view(1, TOKENS, -1, HEAD).transpose(1, 2)


def rotated(heads, cos, sin):
    turned = torch.cat([-heads[..., HEAD // 2 :], heads[..., : HEAD // 2]], -1)
    return heads * cos + turned * sin


def for_each_query(heads):
    groups = heads.unsqueeze(2).expand(1, KEY_HEADS, HEADS // KEY_HEADS, TOKENS, HEAD)
    return groups.reshape(1, HEADS, TOKENS, HEAD)


@torch_case(dtype="bfloat16", backward=True)
@expect(miss=True)
def layer(dtype):
    """Two RMS norms, rotary embeddings, grouped-query attention and a gated feed-forward block."""
    with torch.device("cuda"):
        hidden = torch.randn(1, TOKENS, WIDTH, dtype=dtype, requires_grad=True)
        angles = torch.rand(TOKENS, HEAD, dtype=dtype)
        return Layer().to(dtype), [hidden, angles.cos(), angles.sin()]
