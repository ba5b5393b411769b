"""Defining a program on the real nvFuser, and applying a schedule to it."""

from dataclasses import replace
from typing import Any

from fusionlab.ir.program import Program
from fusionlab.ir.schedule import Schedule, value_name
from fusionlab.worker.gpu.tensors import make_inputs
from fusionlab.worker.nvfuser.loading import load_frontend


def apply(schedule: Schedule, program: Program, inputs: list[Any]) -> dict[str, Any]:
    """Run a schedule's steps on a new definition. Return the names that its call needs."""
    frontend = load_frontend()
    definition = frontend.define(program)
    names = vars(frontend.module) | {"fd": definition.fd, "inputs": inputs}
    names |= {value_name(program, value): real for value, real in definition.values.items()}
    if schedule.made_for is not None:
        names["inputs"] = make_inputs(replace(program, inputs=schedule.made_for))
    with frontend.scheduling(definition.fd):
        exec("\n".join(schedule.steps), names)
    return names | {"inputs": inputs}
