"""Two fusions from the self-attention of Hugging Face's Bart: batch 8, 1024 tokens, 16 heads."""

import torch

from fusionlab import case, expect

BATCH, TOKENS, HEADS, HEAD = 8, 1024, 16, 64
DTYPES = ["float", "half", "bfloat16"]


@case(dtype=DTYPES)
@expect(kernels=2, miss=True, unless={"toolchain": "cu121-torch21"})
def qkv_views(fd, dtype):
    """Query, key and value are reshaped for the batched matrix products. Can that be one kernel?"""
    inputs = [
        torch.randn(BATCH, TOKENS, HEADS * HEAD, dtype=dtype, device="cuda"),
        torch.randn(BATCH, TOKENS, HEADS, HEAD, dtype=dtype, device="cuda"),
        torch.randn(BATCH, TOKENS, HEADS * HEAD, dtype=dtype, device="cuda"),
    ]
    query, key, value = (fd.from_pytorch(tensor) for tensor in inputs)
    split, merged = [BATCH, TOKENS, HEADS, HEAD], [BATCH * HEADS, TOKENS, HEAD]

    value = fd.ops.reshape(value, split)
    value = fd.ops.permute(value, [0, 2, 1, 3])
    fd.add_output(fd.ops.reshape(value, merged))

    query = fd.ops.reshape(query, split)
    query = fd.ops.permute(query, [0, 2, 1, 3])
    fd.add_output(fd.ops.reshape(query, merged))

    key = fd.ops.reshape(key, merged)
    fd.add_output(fd.ops.permute(key, [0, 2, 1]))
    return inputs


@case(dtype=DTYPES)
@expect(kernels=1, miss=False)
def softmax_bias(fd, dtype):
    """The attention mask is added to the scores, between two reshapes, and a softmax follows."""
    per_head, merged = [BATCH, HEADS, TOKENS, TOKENS], [BATCH * HEADS, TOKENS, TOKENS]
    inputs = [
        torch.randn(merged, dtype=dtype, device="cuda"),
        torch.randn(BATCH, 1, 1, TOKENS, dtype=dtype, device="cuda"),
    ]
    scores, mask = (fd.from_pytorch(tensor) for tensor in inputs)

    def along_rows(reduced):
        column = fd.ops.broadcast_in_dim(reduced, [*merged[:2], 1], [0, 1])
        return fd.ops.broadcast_in_dim(column, merged, [0, 1, 2])

    mask = fd.ops.broadcast_in_dim(mask, per_head, [0, 1, 2, 3])
    masked = fd.ops.reshape(fd.ops.add(fd.ops.reshape(scores, per_head), mask), merged)
    weights = fd.ops.exp(fd.ops.sub(masked, along_rows(fd.ops.max(masked, [2]))))
    fd.add_output(fd.ops.div(weights, along_rows(fd.ops.sum(weights, [2]))))
    return inputs
