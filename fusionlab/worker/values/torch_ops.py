"""The torch function for each of nvFuser's ops. The functions take nvFuser's own parameters."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from fusionlab.ir.program import memory_order
from fusionlab.worker.execution import aten, attention
from fusionlab.worker.values import sorting

Function = Callable[..., Any]

_SAME_NAME = """
    abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc erfinv exp exp2 expm1 floor frac
    lgamma log log10 log1p log2 neg reciprocal relu round rsqrt sigmoid sign signbit sin sinh sqrt
    tan tanh trunc isfinite isinf isnan isneginf isposinf isreal real imag bitwise_not logical_not
"""
_SAME_NAME_BINARY = """
    add sub mul atan2 fmod remainder pow nextafter gcd maximum minimum complex eq ne lt le gt ge
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift logical_and logical_or
"""
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# The binary functions of torch that take a Python number as their first or their second operand.
_TAKE_NUMBER_FIRST = {"add", "sub", "mul", "pow", "remainder"}
_TAKE_NUMBER_SECOND = {*_TAKE_NUMBER_FIRST, "fmod", *COMPARISONS}


def _as_tensors(*operands: Any) -> list[Any]:
    """Turn numbers into tensors of no dimension, which do not take part in promotion."""
    tensor = next(each for each in operands if isinstance(each, torch.Tensor))
    return [
        each
        if isinstance(each, torch.Tensor)
        else torch.full((), each, dtype=torch.result_type(tensor, each), device=tensor.device)
        for each in operands
    ]


def _binary(name: str) -> Function:
    function = getattr(torch, name)

    def apply(left: Any, right: Any) -> Any:
        if name in (_TAKE_NUMBER_SECOND if isinstance(left, torch.Tensor) else _TAKE_NUMBER_FIRST):
            return function(left, right)
        return function(*_as_tensors(left, right))

    return apply


def _div(left: Any, right: Any) -> Any:
    """Divide; integers as in C."""
    is_integer = not any(
        torch.as_tensor(x, device="meta").is_floating_point() for x in (left, right)
    )
    is_complex = torch.result_type(left, right).is_complex
    return torch.div(left, right, rounding_mode="trunc" if is_integer and not is_complex else None)


def _where(condition: Any, left: Any, right: Any) -> Any:
    if isinstance(condition, torch.Tensor):
        return torch.where(condition.bool(), left, right)
    left, right = torch.broadcast_tensors(*_as_tensors(left, right))
    return left if condition else right


def _clamp(arg: Any, min: Any = None, max: Any = None) -> Any:
    return arg if min is None and max is None else torch.clamp(arg, min, max)


def _logical_right_shift(left: Any, right: Any) -> Any:
    """Shift zeros in, by clearing the bits that an arithmetic shift has set."""
    left, right = _as_tensors(left, right)
    width = 8 * left.element_size()
    shifted_in = torch.where(right > 0, torch.full_like(left, -1) << (width - right).clamp(0), 0)
    return (left >> right) & ~shifted_in


POINTWISE: dict[str, Function] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    **{name: _binary(name) for name in _SAME_NAME_BINARY.split()},
    "div": _div,
    "truediv": torch.true_divide,
    "mod": _binary("fmod"),
    "logical_right_shift": _logical_right_shift,
    "silu": F.silu,
    "erfcinv": lambda arg: -torch.special.ndtri(arg / 2) / math.sqrt(2),
    "where": _where,
    "clamp": _clamp,
    "threshold": lambda arg, threshold, value: torch.where(arg <= threshold, value, arg),
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "addcmul": lambda arg, left, right, value: arg + value * left * right,
}


def _reduction(function: Function) -> Function:
    def reduce(
        arg: Any, dims: Any = None, keepdim: bool = False, dtype: Any = None, dim: Any = None
    ) -> Any:
        dims = dim if dims is None else dims
        if isinstance(dims, torch.dtype):
            dims, dtype = None, dims
        arg = arg.to(dtype) if dtype else arg
        if dims is None:
            dims = list(range(arg.dim()))
        elif isinstance(dims, int):
            dims = [dims]
        return function(arg, dims, keepdim) if dims else arg

    return reduce


def _product(arg: Any, dims: list[int], keepdim: bool) -> Any:
    for dim in sorted((dim % arg.dim() for dim in dims), reverse=True):
        arg = arg.prod(dim, keepdim)
    return arg


def _var_mean(arg: Any, dims: list[int], correction: int = 1, keepdim: bool = False) -> Any:
    return torch.var_mean(arg, dims, correction=correction, keepdim=keepdim)


def _welford(arg: Any, dims: list[int]) -> Any:
    variance, mean = _var_mean(arg, dims, 0)
    count = math.prod(arg.shape[dim] for dim in dims)
    return mean, variance * count, torch.full(mean.shape, count)


def _sizes(shape: list[Any]) -> list[int]:
    return [int(size) for size in shape]


def _broadcast(arg: Any, is_broadcast_dim: list[bool]) -> Any:
    return arg[tuple(None if is_new else slice(None) for is_new in is_broadcast_dim)]


def _broadcast_in_dim(arg: Any, shape: list[Any], broadcast_dims: list[int]) -> Any:
    kept = {dim % len(shape) for dim in broadcast_dims}
    return _broadcast(arg, [dim not in kept for dim in range(len(shape))]).expand(_sizes(shape))


def _squeeze(arg: Any, dims: list[int], squeeze_expanded: bool = False) -> Any:
    dropped = {dim % arg.dim() for dim in dims}
    return arg[tuple(0 if dim in dropped else slice(None) for dim in range(arg.dim()))]


def _slice(
    arg: Any,
    start_indices: list[Any],
    end_indices: list[Any],
    strides: list[Any] | None = None,
    manual_normalization: bool = False,
) -> Any:
    steps = strides or [1] * len(start_indices)
    return arg[tuple(map(slice, _sizes(start_indices), _sizes(end_indices), _sizes(steps)))]


def _stride_order(arg: Any, stride_order: list[int]) -> Any:
    order = memory_order(arg.dim(), stride_order)
    return arg.permute(order).contiguous().permute([order.index(d) for d in range(arg.dim())])


def _cat(tensors: list[Any], dim: int = 0, manual_padding: bool = False) -> Any:
    return sum(tensors) if manual_padding else torch.cat(tensors, dim)


def _cast(arg: Any, dtype: Any) -> Any:
    if isinstance(arg, torch.Tensor):
        if dtype is not None and dtype.is_floating_point and dtype.itemsize == 1:
            largest = torch.finfo(dtype).max  # nvFuser's casts to 8 bits saturate
            arg = arg.float().clamp(-largest, largest)
        if aten.saturates(arg, dtype):
            return aten.to_integer(arg, dtype)
        return arg.to(dtype)
    if dtype is None:
        return arg
    exact = torch.tensor(arg, dtype=torch.float64 if type(arg) is float else None, device="cpu")
    return exact.to(dtype).item()


def _iota(length: Any, start: Any = None, step: Any = None, dtype: Any = torch.int64) -> Any:
    steps = torch.arange(int(length), dtype=dtype)
    steps = steps if step in (None, 1) else steps * step
    return steps + start if start else steps


def _scan(function: Function) -> Function:
    def scan(arg: Any, dim: int, init: Any = None) -> Any:
        result = function(arg, dim)
        return result if isinstance(result, torch.Tensor) else result.values

    return scan


def _embedding(
    input: Any,
    weight: Any,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: Any = None,
    *_: Any,
    **__: Any,
) -> Any:
    return F.embedding(
        input, weight.clone() if max_norm else weight, padding_idx, max_norm, norm_type or 2.0
    )


def _attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    dropout_p: Any = None,
    is_causal: Any = None,
    scale: Any = None,
) -> Any:
    """Return the output and the log-sum-exp. nvFuser defines that only without bias or mask."""
    if mask is not None:
        bias = torch.where(mask, 0.0 if bias is None else bias, -math.inf).to(query.dtype)
    if query.is_cuda and bias is None:
        flash = torch.ops.aten._scaled_dot_product_flash_attention
        results = flash(query, key, value, dropout_p or 0.0, bool(is_causal), scale=scale)
        return *results[:2], *results[6:8]
    if dropout_p:
        raise ValueError("attention with dropout is random")
    if query.is_cuda:
        output = F.scaled_dot_product_attention(query, key, value, bias, scale=scale)
        return output, None, None, None
    output, log_sum = attention.forward(query, key, value, bias, bool(is_causal), scale)
    return output, log_sum if bias is None else None, None, None


def _attention_backward(
    grad_output: Any,
    query: Any,
    key: Any,
    value: Any,
    output: Any,
    logsumexp: Any,
    dropout_p: Any,
    is_causal: Any,
    philox_seed: Any,
    philox_offset: Any,
    scale: Any = None,
) -> Any:
    tensors = grad_output, query, key, value, output, logsumexp
    if query.is_cuda:
        lengths = None, None, query.shape[-2], key.shape[-2]
        options = dropout_p or 0.0, bool(is_causal), philox_seed, philox_offset
        flash = torch.ops.aten._scaled_dot_product_flash_attention_backward
        return flash(*tensors, *lengths, *options, scale=scale)
    if dropout_p:
        raise ValueError("attention with dropout is random")
    return attention.backward(*tensors, None, bool(is_causal), scale)


TABLE: dict[str, Function] = {
    **POINTWISE,
    "define_scalar": lambda value, dtype=None: _cast(value, dtype),
    "cast": _cast,
    "set": lambda arg: arg,
    "segment_set": lambda arg: arg,
    # Reductions and scans
    "sum": _reduction(torch.sum),
    "prod": _reduction(_product),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "var": lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
    "var_mean": _var_mean,
    "welford": _welford,
    **{name: _scan(getattr(torch, name)) for name in ("cumsum", "cumprod", "cummax", "cummin")},
    "topk": sorting.topk,
    "argsort": sorting.argsort,
    # Shapes
    "size": lambda arg, dim: arg.shape[dim],
    "reshape": lambda arg, new_shape: arg.reshape(_sizes(new_shape)),
    "permute": lambda arg, dims: arg.permute(dims),
    "broadcast": _broadcast,
    "broadcast_in_dim": _broadcast_in_dim,
    "expand": lambda arg, shape: arg.expand(_sizes(shape)),
    "squeeze": _squeeze,
    "slice": _slice,
    "pad": lambda arg, pad_widths, value=None: F.pad(arg, _sizes(pad_widths), value=value or 0),
    "cat": _cat,
    "stride_order": _stride_order,
    "triu": lambda arg, diagonal=0: arg.triu(diagonal),
    "full": lambda shape, fill_value, dtype: torch.full(_sizes(shape), fill_value, dtype=dtype),
    "iota": _iota,
    # Indexing
    "gather": lambda arg, index, dim: arg.gather(dim, index.long()),
    "take_along_axis": lambda arg, index, dim: arg.take_along_dim(index.long(), dim),
    "index_select": lambda arg, index, dim: arg.index_select(dim, index.flatten()),
    "select": lambda arg, index, dim: arg.select(dim, int(index)),
    "scatter": lambda arg, index, src, dim: arg.scatter(dim, index.long(), src),
    "embedding_fwd": _embedding,
    # Matrix products
    "matmul": lambda arg1, arg2: arg1 @ arg2,
    "linear": lambda arg1, arg2, bias=None: F.linear(arg1, arg2, bias),
    "sdpfa_fwd": _attention,
    "sdpfa_bwd": _attention_backward,
    # Random: these have launches to count, but no values to compare.
    "rand_like": torch.rand_like,
    "randn_like": torch.randn_like,
    "uniform": lambda minval, maxval, shape, dtype=torch.float32, **_: torch.empty(
        _sizes(shape), dtype=dtype
    ).uniform_(minval, maxval),
    "normal": lambda mean, std, shape, dtype=torch.float32, **_: torch.empty(
        _sizes(shape), dtype=dtype
    ).normal_(mean, std),
}


def _in_double(name: str) -> Function:
    """torch's remainders of floats are NaN on a CPU where the quotient overflows."""

    def apply(left: Any, right: Any) -> Any:
        dtype = torch.result_type(left, right)
        if dtype != torch.float:
            return TABLE[name](left, right)
        return TABLE[name](*(each.to(dtype).double() for each in _as_tensors(left, right))).to(
            dtype
        )

    return apply


def _power(base: Any, exponent: Any) -> Any:
    """torch takes a root for these numbers, which differs from C's `pow` at -inf and -0."""
    is_root = type(exponent) is float and abs(exponent) == 0.5
    return TABLE["pow"](*(_as_tensors(base, exponent) if is_root else (base, exponent)))


def _lerp_from_nearer_end(start: Any, end: Any, weight: Any) -> Any:
    difference = end - start
    return _where(weight < 0.5, start + weight * difference, end - difference * (1 - weight))


def _exact_pad(arg: Any, pad_widths: list[Any], value: Any = None) -> Any:
    """torch takes the value as a double, which loses a large integer's last bits."""
    if type(value) is not int or arg.is_floating_point():
        return TABLE["pad"](arg, pad_widths, value)
    is_inside = F.pad(torch.ones_like(arg, dtype=torch.bool), _sizes(pad_widths))
    return F.pad(arg, _sizes(pad_widths)).masked_fill(~is_inside, value)


# What the check computes in place of the functions above, which are what a PyTorch user would call.
FOR_CHECK: dict[str, Function] = {
    **{name: _in_double(name) for name in ("fmod", "mod", "remainder")},
    "pow": _power,
    "lerp": _lerp_from_nearer_end,
    "pad": _exact_pad,
    "full": lambda shape, fill_value, dtype: TABLE["full"]([], fill_value, dtype).expand(
        _sizes(shape)
    ),
}
