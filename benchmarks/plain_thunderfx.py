"""One call of the Llama of cases/models/hugging_face.py under thunderfx: plain_thunderfx.py LAYERS.

It runs in the toolchain. Inductor writes its kernels but builds none, as under fusionlab.
"""

import runpy
import sys
from pathlib import Path

import torch

from fusionlab.merging.transform import help_thunder
from fusionlab.worker.pytorch import inductor

help_thunder()
from thunder.dynamo import thunderfx  # noqa: E402

cases = runpy.run_path(str(Path(__file__).parents[1] / "cases" / "models" / "hugging_face.py"))
model, inputs = cases["llama"](torch.half, int(sys.argv[1]))
with inductor.usable(), torch.no_grad():
    thunderfx(model)(**inputs)
