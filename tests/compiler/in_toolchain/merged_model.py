"""Uses the module of towers.py as a user does, with the real Thunder and nvFuser and no shims."""

import json
import sys

import merged
import torch
from towers import towers

had_old_module = "nvfuser" in sys.modules
transform = merged.transform()
import thunder  # noqa: E402
from thunder.dynamo import thunderfx  # noqa: E402

launches = []
for fusion in (each for fusions in merged._REGIONS.values() for each in fusions):
    fusion.launch = lambda *given, launch=fusion.launch: launches.append(1) or launch(*given)


def step(compiler, transforms, rows=32):
    torch.manual_seed(0)
    model, inputs = towers(rows)
    outputs = compiler(model, transforms=transforms)(*inputs)
    torch.autograd.backward(outputs, [torch.randn_like(each) for each in outputs])
    return [*outputs, *(each.grad for each in inputs)]


def compared(compiler, **changes):
    launches.clear()
    pairs = zip(step(compiler, [], **changes), step(compiler, [transform], **changes), strict=True)
    return all(torch.equal(*pair) for pair in pairs), len(launches)


seen = {
    "had the old module": had_old_module,
    "jit": compared(thunder.jit),
    "thunderfx": compared(thunderfx),
    "other sizes": compared(thunder.jit, rows=40),
}
merged._fusion_0.gpu = (0, 0, 0)
merged._fusion_0._verdicts.clear()
seen["a guard fails"] = compared(thunder.jit)
print(json.dumps(seen))
