"""A wrong result of nvFuser 0.2.36 (NVIDIA/Fuser issue 5356)."""

import torch

from fusionlab import case

HEADS, TOKENS, WINDOW, STEP = 12, 1024, 512, 256


@case
def masked_corner(fd):
    """A corner of Longformer's scores is scaled and masked in place, through its strided view."""
    scores = torch.randn(HEADS, TOKENS, WINDOW + 1, device="cuda")
    mask = torch.randint(0, 2, (1, STEP, STEP + 1), dtype=torch.bool, device="cuda")
    view = scores[:, :STEP, : STEP + 1]
    corner = fd.from_pytorch(view)
    scaled = fd.ops.mul(corner, 0.125)
    fd.add_output(fd.ops.where(fd.from_pytorch(mask), float("-inf"), scaled), corner)
    return [view, mask]
