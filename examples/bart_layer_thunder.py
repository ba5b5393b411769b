"""A whole model as a script: a Bart encoder layer under Thunder, with random weights.

fusionlab run examples/bart_layer_thunder.py --with lightning-thunder==0.2.6 --with 'transformers==4.55.*'
"""  # noqa: E501

import thunder
import torch
from transformers import BartConfig
from transformers.models.bart.modeling_bart import BartEncoderLayer

config = BartConfig(attn_implementation="eager")
with torch.device("cuda"):
    layer = BartEncoderLayer(config).half().eval().requires_grad_(False)
compiled = thunder.jit(layer)

hidden = torch.randn(8, 1024, config.d_model, dtype=torch.half, device="cuda")
mask = torch.zeros(8, 1, 1024, 1024, dtype=torch.half, device="cuda")
for _ in range(2):
    (hidden,) = compiled(hidden, mask, None)
