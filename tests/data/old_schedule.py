"""A hand schedule in the spelling of the old `nvfuser` module. It uses one thread."""

import torch
from nvfuser import FusionDefinition

inputs = [torch.randn(64, 128, device="cuda")]


class Double(FusionDefinition):
    def definition(self):
        self.y = self.ops.add(*[self.from_pytorch(inputs[0])] * 2)
        self.add_output(self.y)

    def schedule(self):
        self.sched.merge(self.y, 0)


Double().execute(inputs)
