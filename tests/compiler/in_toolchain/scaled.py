"""Generated programs at smaller sizes: nvFuser must infer the shapes that the scaling predicts."""

import json
from collections import Counter

from generated import programs

from fusionlab.transforms import scaling
from fusionlab.worker.gpu.tensors import make_inputs
from fusionlab.worker.nvfuser.replay import infer_types
from fusionlab.worker.values import reference

shrunk, different = Counter(), []
for seed, _, program in programs(400):
    for sizes in list(scaling.halvings(program, scaling.axes(program), {}))[-1:]:
        smaller = scaling.scaled(program, sizes)
        (output,) = reference.run(smaller, make_inputs(smaller, "cpu"), "cpu")
        predicted = smaller.values[smaller.outputs[0].value].shape
        if infer_types(smaller).values != smaller.values or output.shape != predicted:
            different.append(seed)
        changed = {i for i, each in enumerate(smaller.values) if each != program.values[i]}
        shrunk.update(op.name for op in program.ops if changed & set(op.defines))
print(json.dumps({"shrunk": shrunk, "different": different}))
