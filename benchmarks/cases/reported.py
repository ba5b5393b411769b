"""The fusions for which nvFuser's users have reported times."""

import torch
from nvfuser_direct import DataType

from fusionlab import case


def floats(fd, inputs):
    return [fd.ops.cast(fd.from_pytorch(each), DataType.Float) for each in inputs]


def empty(*shape, dtype=torch.float):
    return torch.empty(*shape, device="cuda", dtype=dtype)


def normalized(fd, x, dims):
    o = fd.ops
    variance, mean = o.var_mean(x, dims, correction=0, keepdim=True)
    return o.mul(o.sub(x, mean), o.rsqrt(o.add(variance, 1e-5)))


def row_mean(fd, x, columns):
    return fd.ops.div(fd.ops.sum(x, [1], keepdim=True), float(columns))


@case(shape=["8192x768", "8192x1024"])
def biases_and_layer_norm(fd, shape):
    """nvFuser's benchmark LayerNormFusedOp, which reduces for its mean and its variance apart."""
    o, (rows, columns) = fd.ops, map(int, shape.split("x"))
    inputs = [empty(*each, dtype=torch.half) for each in ((rows, columns), *[(columns,)] * 4)]
    x, first, second, gain, bias = floats(fd, inputs)
    for each in (first, second):
        x = o.cast(o.cast(o.add(x, each), DataType.Half), DataType.Float)
    scale = o.rsqrt(o.add(o.var(x, [1], correction=0, keepdim=True), 1e-5))
    unit = o.mul(o.sub(x, row_mean(fd, x, columns)), scale)
    fd.add_output(o.cast(o.add(o.mul(unit, gain), bias), DataType.Half))
    return inputs


@case(shape=["128x128", "128x256", "128x384", "8192x128", "8192x256", "16384x16384", "16384x20480"])
def layer_norm_backward(fd, shape):
    o, (rows, columns) = fd.ops, map(int, shape.split("x"))
    shapes = (rows, columns), (rows, columns), (columns,)
    inputs = [*(empty(*each, dtype=torch.half) for each in shapes), empty(rows, 1), empty(rows, 1)]
    dy, x, gain, mean, scale = floats(fd, inputs)
    unit, g = o.mul(o.sub(x, mean), scale), o.mul(dy, gain)
    projected = o.mul(unit, row_mean(fd, o.mul(g, unit), columns))
    dx = o.mul(scale, o.sub(g, o.add(row_mean(fd, g, columns), projected)))
    for output in (dx, o.sum(o.mul(dy, unit), [0]), o.sum(dy, [0])):
        fd.add_output(o.cast(output, DataType.Half))
    return inputs


@case(shape=["16384x4096"])
def dropout_and_rms_norm_backward(fd, shape):
    o, (rows, columns) = fd.ops, map(int, shape.split("x"))
    shapes = *[(rows, columns)] * 3, (columns,)
    inputs = [*(empty(*each, dtype=torch.bfloat16) for each in shapes), empty(rows, 1)]
    inputs.append(empty(rows, columns, dtype=torch.bool))
    dy, x, residual, gain, rms, kept = floats(fd, inputs)
    mask = o.mul(kept, 1.25)
    unit, g = o.div(o.add(residual, o.mul(x, mask)), rms), o.mul(dy, gain)
    dz = o.div(o.sub(g, o.mul(unit, row_mean(fd, o.mul(g, unit), columns))), rms)
    for output in (o.mul(dz, mask), dz, o.sum(o.mul(dy, unit), [0])):
        fd.add_output(o.cast(output, DataType.BFloat16))
    return inputs


@case(shape=["256x128x28x28"])
def instance_norm_nchw(fd, shape):
    inputs = [empty(*map(int, shape.split("x")))]
    fd.add_output(normalized(fd, *floats(fd, inputs), [2, 3]))
    return inputs


@case(shape=["8192x3072"])
def column_sum(fd, shape):
    inputs = [empty(*map(int, shape.split("x")), dtype=torch.half)]
    fd.add_output(fd.ops.cast(fd.ops.sum(*floats(fd, inputs), [0]), DataType.Half))
    return inputs
