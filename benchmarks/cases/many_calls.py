"""One definition, executed as a server with varying batch sizes would."""

import torch
from nvfuser_direct import FusionDefinition

with FusionDefinition() as fd:
    x = fd.define_tensor([-1, -1], contiguity=True)
    fd.add_output(fd.ops.div(x, fd.ops.sum(x, [1], keepdim=True)))

for call in range(20_000):
    fd.execute([torch.empty(1024 + call % 300, 1024, device="cuda")])
