"""The dry run of a convolution. The virtual GPU has no cuDNN, so this notes the calls of it."""

from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.utils._pytree import tree_map

from fusionlab.worker.execution.aten import name_of
from fusionlab.worker.gpu import driver


def is_one(op: Any) -> bool:
    return name_of(op) in ("convolution", "convolution_backward")


def dry_run(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Lay out the results as cuDNN's are, and launch what ATen does around it for the bias."""
    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    x, weight = given["input"], given["weight"]
    if (x.dtype, x.device) != (weight.dtype, weight.device):
        raise RuntimeError(f"Input type ({x.type()}) and weight type ({weight.type()}) differ")
    formats = {suggest_memory_format(each) for each in (x, weight)} - {torch.contiguous_format}
    layout = next(iter(formats), torch.contiguous_format)

    def to_meta(value: Any) -> Any:
        return torch.empty_like(value, device="meta") if torch.is_tensor(value) else value

    def computed(like: Any, call: str) -> Any:
        driver.record_library_call(f"cudnnConvolution{call}")
        return torch.empty_like(like, device=x.device, memory_format=layout)

    shaped = op(*tree_map(to_meta, args), **tree_map(to_meta, kwargs))
    if name_of(op) == "convolution":
        result, bias = computed(shaped, "Forward"), given["bias"]
        return result if bias is None else result.add_(bias.view(-1, *[1] * (x.dim() - 2)))
    of_input, of_weight, of_bias = given["output_mask"]
    return (
        computed(shaped[0], "BackwardData") if of_input else None,
        computed(shaped[1], "BackwardFilter") if of_weight else None,
        given["grad_output"].sum([0, *range(2, x.dim())]) if of_bias else None,
    )
