"""Attention on the CPU, from its definition: PyTorch's fused versions exist only for CUDA."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import torch

from fusionlab.virtual_gpu.ptx.parser import Unsupported
from fusionlab.worker.execution.aten import name_of

Dropout = Callable[[Any], Any]  # gives the factors for the weights of the next head


def is_fused(op: Any) -> bool:
    name = name_of(op)
    return name.startswith("_scaled_dot_product") and not name.endswith(("math", "cpu"))


def fill(op: Any, args: Any, kwargs: dict[str, Any], results: Any, seed: int | None = None) -> None:
    """Compute attention into the results that its CUDA version has laid out. All are on the CPU.

    Dropout needs a seed. Its mask is not the one that a GPU would draw.
    """
    names = (each.name.rstrip("_") for each in op._schema.arguments)
    given = dict(zip(names, args, strict=False)) | kwargs
    query, key, value = (given[name] for name in ("query", "key", "value"))
    bias, scale = given.get("attn_bias"), given.get("scale")
    is_causal = bool(given.get("is_causal"))
    dropout = _dropout(op, given, results, seed)
    if is_causal and "flash" in name_of(op) and query.shape[-2] != key.shape[-2]:
        raise Unsupported("causal flash attention with more or fewer keys than queries")
    if "grad_out" in given:
        tensors = given["grad_out"], query, key, value, given["out"], given["logsumexp"]
        of_bias = results[3] if given.get("grad_input_mask", [False])[-1] else None
        computed = backward(*tensors, bias, is_causal, scale, of_bias, dropout)
        for result, values in zip(results, computed, strict=False):
            if result is not None:
                result.copy_(values)
        return
    output, log_sum = forward(query, key, value, bias, is_causal, scale, dropout)
    results[0].copy_(output)
    if results[1] is not None and results[1].numel():
        results[1].flatten(2)[..., : log_sum.shape[-1]] = log_sum


def _dropout(op: Any, given: dict[str, Any], results: Any, seed: int | None) -> Dropout:
    """Both directions draw from the state that the forward one returns, and so get one mask."""
    if not (rate := given.get("dropout_p")):
        return _keep_all
    if seed is None or "cudnn" in name_of(op):
        raise Unsupported("attention with dropout")
    if "grad_out" in given:
        state = [given["philox_seed"], given["philox_offset"]]
    elif "flash" in name_of(op):  # whose kernel writes the state
        state = [each.view(torch.int64).fill_(seed) for each in results[6:8]]
    else:
        state = results[2:4]
    numbers = tuple(
        number for each in state for number in each.view(torch.int64).flatten().tolist()
    )
    generator = torch.Generator().manual_seed(hash(numbers))
    return lambda like: (
        torch.empty_like(like).bernoulli_(1 - rate, generator=generator) / (1 - rate)
    )


def _keep_all(weights: Any) -> Any:
    return 1


def forward(
    query: Any,
    key: Any,
    value: Any,
    bias: Any,
    is_causal: bool,
    scale: float | None,
    dropout: Dropout = _keep_all,
) -> tuple[Any, Any]:
    """Return the output and the log-sum-exp of each row of scores, in float at least."""
    output = _zeros(query, (*query.shape[:-1], value.shape[-1]))
    log_sum = _zeros(query, query.shape[:-1])
    for head, shared in _heads(query, key):
        scores = _scores(query, key, bias, is_causal, scale, head, shared)
        log_sum[head] = scores.logsumexp(-1)
        weights = _weights(scores, log_sum[head]) * dropout(scores)
        output[head] = weights @ value[shared].to(scores.dtype)
    return output, log_sum


def backward(
    gradient: Any,
    query: Any,
    key: Any,
    value: Any,
    output: Any,
    log_sum: Any,
    bias: Any,
    is_causal: bool,
    scale: float | None,
    of_bias: Any = None,
    dropout: Dropout = _keep_all,
) -> tuple[Any, Any, Any]:
    """Return the gradients of the query, the key and the value, and fill in that of the bias."""
    of_query, of_key, of_value = (_zeros(query, each.shape) for each in (query, key, value))
    for head, shared in _heads(query, key):
        scores = _scores(query, key, bias, is_causal, scale, head, shared)
        weights = _weights(scores, log_sum[head].flatten()[: len(scores)])  # it may be padded
        given = (gradient[head], query[head], key[shared], value[shared], output[head])
        g, q, k, v, o = (each.to(scores.dtype) for each in given)
        kept = dropout(scores)
        of_scores = weights * (g @ v.T * kept - (g * o).sum(-1, keepdim=True))
        if of_bias is not None:
            of_bias[head] = of_scores
        of_scores *= _scale(query, scale)
        of_query[head] = of_scores @ k
        of_key[shared] += of_scores.T @ q
        of_value[shared] += (weights * kept).T @ g
    return of_query, of_key, of_value


_Index = tuple[int, ...]


def _heads(query: Any, key: Any) -> Iterator[tuple[_Index, _Index]]:
    """Yield the index of each head, with that of its key, which a group of heads may share."""
    for *batch, head in product(*map(range, query.shape[:-2])):
        yield (*batch, head), (*batch, head * key.shape[-3] // query.shape[-3])


def _zeros(query: Any, shape: Any) -> Any:
    return query.new_zeros(shape, dtype=torch.promote_types(query.dtype, torch.float32))


def _scale(query: Any, scale: float | None) -> float:
    return float(query.shape[-1] ** -0.5 if scale is None else scale)


def _scores(
    query: Any,
    key: Any,
    bias: Any,
    is_causal: bool,
    scale: float | None,
    head: _Index,
    shared: _Index,
) -> Any:
    wide = torch.promote_types(query.dtype, torch.float32)
    scores = query[head].to(wide) @ key[shared].to(wide).T * _scale(query, scale)
    if bias is not None:
        scores += bias.expand(*query.shape[:-1], key.shape[-2])[head]
    if is_causal:
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    return scores


def _weights(scores: Any, log_sum: Any) -> Any:
    """Return the softmax. As in PyTorch, a row that is all masked gets zeros."""
    return (scores - log_sum.masked_fill(log_sum.isneginf(), 0)[:, None]).exp()
