"""Prints how far the virtual GPU's attention and convolution are from plain formulas."""

import json

import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

RATE, TOKENS = 0.25, 32


def error(ours, theirs):
    return float((ours.cpu().float() - theirs).norm() / theirs.norm())


def leaves(*tensors):
    on_gpu = [each.half().cuda().requires_grad_() for each in tensors]
    return on_gpu, [each.detach().cpu().float().requires_grad_() for each in on_gpu]


def errors(output, given, wanted, on_cpu):
    gradient = torch.randn(wanted.shape).half()
    ours = torch.autograd.grad(output, given, gradient.cuda())
    theirs = torch.autograd.grad(wanted, on_cpu, gradient.float())
    return max(map(error, [output.detach(), *ours], [wanted.detach(), *theirs]))


def attention(backend, has_bias):
    """The values are an identity, so that the output shows the mask."""
    query, key, bias = torch.randn(3, 1, 2, TOKENS, TOKENS)
    value = torch.eye(TOKENS).repeat(1, 2, 1, 1)
    given, on_cpu = leaves(query, key, value, *[bias] * has_bias)
    with sdpa_kernel(backend):
        output = F.scaled_dot_product_attention(*given, dropout_p=RATE)
    kept = output.detach().cpu() != 0
    query, key, value, *bias = on_cpu
    weights = (query @ key.mT / TOKENS**0.5 + sum(bias)).softmax(-1) * kept / (1 - RATE)
    return errors(output, given, weights @ value, on_cpu), float(kept.float().mean())


def convolution():
    given, on_cpu = leaves(torch.randn(2, 4, 9, 9), torch.randn(6, 2, 3, 3), torch.randn(6))
    options = {"stride": 2, "padding": 1, "groups": 2}
    return errors(F.conv2d(*given, **options), given, F.conv2d(*on_cpu, **options), on_cpu)


flash, efficient = SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION
seen = {"attention": [attention(flash, False), attention(efficient, True)]}
print(json.dumps(seen | {"convolution": convolution()}))
