"""The baseline: the torch reference, run op by op on the GPU."""

import contextlib
from collections import Counter
from typing import Any

import torch

from fusionlab.dumps.launches import origin
from fusionlab.model.messages import EagerOp, EagerRun
from fusionlab.model.ops import LOOKUPS
from fusionlab.model.program import Op, Program, span
from fusionlab.model.words import listed
from fusionlab.worker import device, inputs, reference, timing
from fusionlab.worker.cupti import Cupti, Unavailable
from fusionlab.worker.failures import Refusal
from fusionlab.worker.replay import set_options


def run_eager(program: Program) -> EagerRun:
    set_options(program)
    if lacking := reference.unsupported(program, allow_random=True):
        raise Refusal(f"the torch reference has no {listed(lacking)}")
    given = inputs.make(program)
    positions = [op.defines[0] for op in program.input_ops]
    moved: list[tuple[str, int]] = []

    def note(op: Op, operands: list[Any], results: list[Any]) -> None:
        read = results if op.name in LOOKUPS else operands  # these read what they return
        moved.append((op.name, sum(map(_bytes, [*read, *results]))))

    def execute(on_op: reference.OnOp | None = None) -> None:
        outputs = reference.run(program, given, "cuda", on_op=on_op)
        for output, made in zip(program.outputs, outputs, strict=True):
            if output.alias is not None:
                given[positions.index(output.alias)].copy_(made)

    execute()
    samples = None if device.is_virtual() else timing.sample(execute)  # before CUPTI is on
    with contextlib.suppress(Unavailable):
        activities = Cupti(lambda: len(moved)).watch(lambda: execute(note))
        launched = Counter((activity.place, origin(activity.name)) for activity in activities)
        moved.append(
            (
                "copy",
                sum(
                    2 * _bytes(given[positions.index(o.alias)])
                    for o in program.outputs
                    if o.alias is not None
                ),
            )
        )
        ops = [
            EagerOp(name, size, launched[index, "aten"], launched[index, "library"])
            for index, (name, size) in enumerate(moved)
        ]
        return EagerRun(tuple(op for op in ops if op.kernels or op.library_calls), samples)
    return EagerRun(None, samples)


def _bytes(value: Any) -> int:
    if not isinstance(value, torch.Tensor):
        return 0
    return int(min(value.numel(), span(tuple(value.shape), value.stride())) * value.element_size())
