"""200 ops, a few of which make nvFuser 0.2.36 assert: a gather by an expanded index, then a sum."""

import torch

from fusionlab import case


@case
def buried_fault(fd):
    inputs = [torch.randn(64, 128, 512, device="cuda") for _ in range(2)]
    inputs.append(torch.randint(128, (64, 20), device="cuda"))
    x, y, positions = map(fd.from_pytorch, inputs)

    def noise(t, length, other=1.5):
        steps = [fd.ops.tanh, fd.ops.sin, fd.ops.abs, lambda t: fd.ops.add(t, other)]
        for step in range(length):
            t = steps[step % 4](t)
        return t

    fd.add_output(noise(y, 30))
    column = fd.ops.broadcast(positions, [False, False, True])
    index = fd.ops.expand(column, [64, 20, 512])
    rows = noise(fd.ops.gather(noise(x, 70, y), index, 1), 50)
    fd.add_output(noise(fd.ops.sum(fd.ops.exp(rows), [2]), 45))
    return inputs
